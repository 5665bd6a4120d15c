//! The cost of the puzzles' levels, steps and teachers.

use criterion::{Criterion, criterion_group, criterion_main};
use mage_env::{Env, Minesweeper, Reset, Sokoban, Split};

fn bench(criterion: &mut Criterion, name: &str, mut env: impl Env) {
    let mut group = criterion.benchmark_group(name);
    for (label, split) in [("new training task", Split::Train), ("new test task", Split::Test)] {
        let mut tasks = (0..1000).cycle().map(|task| Reset::new(split, task));
        group.bench_function(label, |b| b.iter(|| env.reset(&tasks.next().unwrap()).unwrap()));
    }

    let request = Reset::new(Split::Train, 0);
    env.reset(&request).unwrap();
    group.bench_function("teacher", |b| b.iter(|| env.teacher()));
    let action = env.teacher().unwrap();
    group.bench_function("retry and step", |b| {
        b.iter(|| env.reset(&request).and_then(|_| env.step(&action)).unwrap());
    });
    group.finish();
}

fn puzzles(criterion: &mut Criterion) {
    for boxes in 1..=3 {
        bench(criterion, &format!("sokoban {boxes}"), Sokoban::new(boxes).unwrap());
    }
    bench(criterion, "minesweeper", Minesweeper::new());
}

criterion_group!(benches, puzzles);
criterion_main!(benches);
