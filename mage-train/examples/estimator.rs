//! Trains with an advantage estimator of your own, RLOO's, through the three public steps.

use mage_policy::{Device, Model, Policy};
use mage_train::{Config, Credit, Error, Estimator, Group, MetaEpisode, Trainer, World, credit};

/// Every turn gets its member's last reward, less the mean of the other members'.
struct LeaveOneOut;

impl Estimator for LeaveOneOut {
    fn advantages(&self, group: &Group, _: &[Credit]) -> Vec<f64> {
        let last = |member: &MetaEpisode| member.episodes.last().map_or(0.0, |last| last.reward());
        let total: f64 = group.members.iter().map(last).sum();
        let others = (group.members.len() - 1).max(1) as f64;
        let advantage = |member| last(member) - (total - last(member)) / others;
        group
            .members
            .iter()
            .flat_map(|member| vec![advantage(member); member.turns.len()])
            .collect()
    }
}

/// The last update's groups, and their credits.
fn train(updates: u32) -> Result<Vec<(Group, Vec<Credit>)>, Error> {
    let config = Config::preset("kuhn", &["train.group=2"])?.with_estimator("rloo", LeaveOneOut)?;
    let world = World::of(&config)?;
    let mut trainer = Trainer::new(&config, &world);
    let mut model = Model::load(trainer.blueprint(&mut ())?, &config.settings(Device::cpu()))?;
    model.freeze_reference();

    let mut latest = Vec::new();
    for update in 1..=updates {
        let batch = trainer.collect(&mut model, update)?;
        let credits = batch.groups.iter().map(|group| credit(&config, group));
        let credits = credits.collect::<Result<Vec<_>, _>>()?;
        let metrics = trainer.learn(&mut model, update, &batch, &credits)?;
        println!("update {update}: rewards {:.2?}", metrics.rewards);
        latest = batch.groups.into_iter().zip(credits).collect();
    }
    Ok(latest)
}

fn main() -> Result<(), Error> {
    train(100).map(drop)
}

#[test]
fn in_a_pair_the_advantage_is_the_difference() {
    let groups = train(2).unwrap();
    for (group, credits) in &groups {
        let [own, other] = [0, 1].map(|member| group.members[member].episodes[2].reward());
        assert_eq!(credits[0].advantage, own - other);
    }
    assert!(groups.iter().any(|(_, credits)| credits[0].advantage != 0.0));
}
