//! The cost of a search, and of an episode through an arena.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use mage_env::tictactoe::TicTacToe;
use mage_env::{Reset, Split, seed};
use mage_population::{GameKind, Mcts, Opponent, Pool, Seats, arena, kuhn_reference};

fn mcts(c: &mut Criterion) {
    for simulations in [100, 1000] {
        let mut player = Mcts::new(simulations).unwrap();
        let mut rng = seed::rng("bench", &[]);
        c.bench_function(&format!("mcts-{simulations}, first move"), |b| {
            b.iter(|| player.choose(black_box(&TicTacToe::default()), &mut rng).unwrap());
        });
    }
}

fn episodes(c: &mut Criterion) {
    for (game, kind, opponent) in [
        ("kuhn", GameKind::Kuhn { same_deal: false }, "aggressive"),
        ("tictactoe", GameKind::TicTacToe, "random"),
        ("tictactoe", GameKind::TicTacToe, "mcts-100"),
    ] {
        let mut request = Reset::new(Split::Train, 0);
        request.opponent = Some(opponent.into());
        c.bench_function(&format!("{game} episode against {opponent}"), |b| {
            b.iter(|| {
                request.episode += 1;
                let mut env = arena(kind);
                let mut seen = env.reset(&request).unwrap().observation;
                while let Some(action) = seen.actions.as_ref().and_then(|all| all.first()) {
                    seen = env.step(action).unwrap().observation;
                }
                seen
            });
        });
    }
}

fn reference(c: &mut Criterion) {
    let pool = Pool::new([("family", 1.0)], Seats::First).unwrap();
    c.bench_function("kuhn reference, family, 3 hands", |b| {
        b.iter(|| kuhn_reference(black_box(&pool), 3).unwrap());
    });
}

criterion_group!(benches, mcts, episodes, reference);
criterion_main!(benches);
