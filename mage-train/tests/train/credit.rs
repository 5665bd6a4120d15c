use mage_train::{Config, Credit, Group, Kind, MetaEpisode, Turn, credit};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn config(overrides: &[&str]) -> Config {
    let paper = [
        "credit.gamma_traj=0.6",
        "advantage.episode=1",
        "advantage.anchor_by_episode=false",
        "advantage.causal=false",
    ];
    Config::preset("kuhn", &paper).unwrap().with(overrides).unwrap()
}

/// Episodes of (anchor, reward), with a reflection between each two.
fn member(episodes: &[Vec<(u8, f64)>]) -> MetaEpisode {
    let mut member = MetaEpisode::default();
    let mut push = |episode, kind, anchor: String, reward| {
        let mut turn = Turn::default();
        turn.episode = episode;
        turn.kind = kind;
        turn.anchor = anchor;
        turn.reward = reward;
        turn.valid = true;
        member.turns.push(turn);
    };
    for (episode, steps) in (1..).zip(episodes) {
        steps
            .iter()
            .for_each(|&(anchor, reward)| push(episode, Kind::Act, format!("s{anchor}"), reward));
        if (episode as usize) < episodes.len() {
            push(episode, Kind::Reflect, String::new(), 0.0);
        }
    }
    member
}

fn group(members: impl IntoIterator<Item = MetaEpisode>) -> Group {
    let mut group = Group::default();
    group.members.extend(members);
    group
}

fn column(overrides: &[&str], group: &Group, field: fn(&Credit) -> f64) -> Vec<f64> {
    credit(&config(overrides), group).unwrap().iter().map(field).collect()
}

fn advantages(overrides: &[&str], group: &Group) -> Vec<f64> {
    column(overrides, group, |credit| credit.advantage)
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?} is not {expected:?}"
    );
}

/// The figures are those that the paper's released code gives for this group.
#[test]
fn the_worked_example() {
    let a = member(&[
        vec![(0, 0.0), (1, -10.0)],
        vec![(0, 0.0), (2, 0.0)],
        vec![(0, 0.0), (2, 0.0), (3, 10.0)],
    ]);
    let mut b = member(&[vec![(0, 0.0), (0, 0.0), (2, 0.0)], vec![(0, 0.0), (1, 10.0)]]);
    b.turns[0].valid = false;
    let expected = [
        [-10.0, -1.1528, -21.5487, -3.3857],
        [-10.0, -1.2135, -18.9067, -2.5403],
        [0.0, 14.6442, 0.2878, 0.6965],
        [10.0, 14.6442, 14.2483, 2.3441],
        [10.0, 15.4150, 11.9100, 1.9877],
        [0.0, 9.0250, -5.3314, -1.1067],
        [10.0, 9.0250, 8.6290, 1.2866],
        [10.0, 9.5000, 5.9950, 0.7795],
        [10.0, 10.0000, 6.7000, 0.9235],
        [-0.5, 5.1442, -5.7517, -0.8911],
        [0.0, 5.4150, -4.9810, -0.7712],
        [0.0, 5.7000, -7.8050, -1.3750],
        [0.0, 9.5000, -4.8564, -0.9543],
        [10.0, 9.5000, 9.1040, 1.3760],
        [10.0, 10.0000, 12.3067, 1.6306],
    ];
    let group = group([a, b]);
    assert_close(&column(&[], &group, |credit| credit.score), &expected.map(|row| row[0]));
    assert_close(&column(&[], &group, |credit| credit.returns), &expected.map(|row| row[1]));
    assert_close(&advantages(&[], &group), &expected.map(|row| row[2]));
    assert_close(&advantages(&["advantage.normalise=true"], &group), &expected.map(|row| row[3]));
}

#[test]
fn cumulative_credit_carries_across_episodes_and_single_credit_does_not() {
    let group = group([member(&[vec![(0, 1.0), (1, 2.0)], vec![(0, 4.0)]])]);
    let returns = |method| column(&[method], &group, |credit| credit.returns);
    assert_close(&returns("train.method=lamer"), &[5.18, 4.4, 4.0, 4.0]);
    assert_close(&returns("credit.kind=single"), &[2.9, 2.0, 4.0, 4.0]);
    assert_close(
        &column(&["train.method=lamer"], &group, |credit| credit.score),
        &[3.0, 3.0, 0.0, 4.0],
    );
}

#[test]
fn grpo_has_no_step_advantage() {
    let group = group([1.0, 3.0].map(|reward| member(&[vec![(0, reward)]])));
    assert_eq!(advantages(&["train.method=gigpo"], &group), [-2.0, 2.0]);
    assert_eq!(advantages(&["train.method=grpo"], &group), [-1.0, 1.0]);
    assert_eq!(advantages(&["train.method=grpo", "advantage.episode=0"], &group), [-1.0, 1.0]);
}

#[test]
fn a_causal_advantage_leaves_out_the_episode_before_and_counts_penalties() {
    let mut group = group([1.0, 3.0].map(|first| member(&[vec![(0, first)], vec![(0, 2.0)]])));
    let plain = ["advantage.episode=0", "advantage.anchor_by_episode=true"];
    let causal = [plain[0], plain[1], "advantage.causal=true"];
    assert_close(&advantages(&plain, &group), &[-0.4, 1.0, 1.0, 0.4, -1.0, -1.0]);
    assert_close(&advantages(&causal, &group), &[-0.4, 0.0, 0.0, 0.4, 0.0, 0.0]);
    group.members[0].turns[2].valid = false;
    assert_close(&advantages(&causal, &group), &[-0.4, 0.0, -0.25, 0.4, 0.0, 0.25]);
}

#[test]
fn a_turn_alone_at_its_anchor_can_fall_back_on_its_episode() {
    let group = group([(0, 1.0), (0, 2.0), (1, 6.0)].map(|step| member(&[vec![step]])));
    let settings = ["advantage.episode=0", "advantage.fallback=true"];
    assert_eq!(advantages(&settings[..1], &group), [-0.5, 0.5, 0.0]);
    assert_eq!(advantages(&settings, &group), [-0.5, 0.5, 3.0]);
}

#[test]
fn anchors_keep_opponents_apart_unless_told_not_to() {
    let mut group = group([1.0, 3.0].map(|reward| member(&[vec![(0, reward)]])));
    group.members[0].opponent = Some("maniac".into());
    group.members[1].opponent = Some("folder".into());
    assert_eq!(advantages(&["advantage.episode=0"], &group), [0.0, 0.0]);
    assert_eq!(
        advantages(&["advantage.episode=0", "advantage.anchor_by_opponent=false"], &group),
        [-1.0, 1.0]
    );
}

#[test]
fn anchors_span_episodes_unless_told_not_to() {
    let group = group([member(&[vec![(0, 1.0)], vec![(0, 3.0)]])]);
    let settings =
        ["credit.kind=single", "advantage.episode=0", "advantage.anchor_by_episode=true"];
    assert_eq!(advantages(&settings[..2], &group), [-1.0, 0.0, 1.0]);
    assert_eq!(advantages(&settings, &group), [0.0; 3]);
}

#[test]
fn the_length_penalty_rises_over_the_second_half_of_the_limit() {
    let long = |tokens| {
        let mut member = member(&[vec![(0, 0.0)]]);
        member.turns[0].response.tokens = vec![0; tokens];
        member
    };
    let group = group([8, 12, 16].map(long));
    let settings = ["credit.length_penalty=2", "policy.decoding=free"];
    assert_eq!(column(&settings, &group, |credit| credit.score), [0.0, -1.0, -2.0]);
    assert_eq!(column(&settings, &group, |credit| credit.returns), [0.0; 3]);
}

#[test]
fn a_reward_that_is_not_finite_is_an_error() {
    for reward in [f64::NAN, f64::INFINITY] {
        assert!(credit(&config(&[]), &group([member(&[vec![(0, reward)]])])).is_err());
    }
}

fn episodes() -> impl Strategy<Value = Vec<Vec<(u8, f64)>>> {
    prop::collection::vec(prop::collection::vec((0..4_u8, -10.0..10.0), 1..4), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn undiscounted_differential_credit_is_the_last_episodes_reward(episodes in episodes()) {
        let last: f64 = episodes.last().unwrap().iter().map(|step| step.1).sum();
        let returns = column(&["credit.gamma_step=1", "credit.gamma_traj=1"], &group([member(&episodes)]), |c| c.returns);
        prop_assert!((returns[0] - last).abs() < 1e-9);
    }

    #[test]
    fn a_groups_advantages_add_up_to_nothing(members in prop::collection::vec(episodes(), 1..5)) {
        let total: f64 = advantages(&[], &group(members.iter().map(|episodes| member(episodes)))).iter().sum();
        prop_assert!(total.abs() < 1e-9);
    }

    #[test]
    fn equal_rewards_and_lone_members_give_exactly_zero(reward in -10.0..10.0, size in 1..8_usize) {
        let group = group(vec![member(&[vec![(0, reward)]]); size]);
        prop_assert_eq!(advantages(&["advantage.normalise=true"], &group), vec![0.0; size]);
    }
}

#[test]
fn a_rewrite_gets_the_total_of_all_later_episodes_however_far_the_reward_is() {
    let paid =
        |last: f64| member(&Vec::from_iter((1..=41).map(|n| vec![(0, last * f64::from(n / 41))])));
    let both = group([paid(8.0), paid(0.0)]);
    let credits = |memory: &str| {
        credit(&Config::preset("kuhn", &[format!("meta.memory={memory}")]).unwrap(), &both).unwrap()
    };
    let [rewrite, reflection] = ["rewrite", "reflection"].map(credits);
    // Turns 1, 41 and 79 are the notes on episodes 1, 21 and 40.
    assert_close(&[1, 41, 79].map(|turn| rewrite[turn].returns), &[8.0; 3]);
    assert_close(&[rewrite[1].advantage, reflection[1].advantage], &[4.0, 0.0]);
    assert!(rewrite.iter().zip(&reflection).step_by(2).take(41).all(|(a, b)| a == b));
}
