//! Returns and advantages of one update's groups.
#![allow(missing_docs, reason = "Criterion's macros define undocumented functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use mage_policy::{Device, Model};
use mage_train::{Config, Trainer, World, credit};

fn advantages(c: &mut Criterion) {
    let config = Config::preset("kuhn", &[""; 0]).unwrap();
    let world = World::of(&config).unwrap();
    let mut trainer = Trainer::new(&config, &world);
    let blueprint = trainer.blueprint(&mut ()).unwrap();
    let mut model = Model::load(blueprint, &config.settings(Device::cpu())).unwrap();
    let (_, groups) = trainer.update(&mut model, 1).unwrap();
    c.bench_function("advantages of 32 groups of 8", |b| {
        b.iter(|| groups.iter().map(|group| credit(&config, group).unwrap()).collect::<Vec<_>>());
    });
}

criterion_group!(benches, advantages);
criterion_main!(benches);
