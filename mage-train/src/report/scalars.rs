//! Figures as flat lists of named numbers, for trackers and data frames.

use super::{Metrics, Report};

impl Metrics {
    /// Its figures, and those of any validation, under the names that TensorBoard shows.
    pub fn scalars(&self) -> Vec<(String, f64)> {
        let mut all = Vec::new();
        let mut add = |tag: String, value: f64| all.push((tag, value));
        // Every plain number, so that a new one needs no line here.
        for (name, value) in serde_json::json!(self).as_object().into_iter().flatten() {
            value
                .as_f64()
                .filter(|_| name != "update")
                .into_iter()
                .for_each(|value| add(format!("train/{name}"), value));
        }
        (1..)
            .zip(&self.rewards)
            .for_each(|(episode, &reward)| add(format!("train/reward_{episode}"), reward));
        self.metrics.iter().for_each(|(name, &value)| add(format!("env/{name}"), value));
        for (name, own) in &self.by_environment {
            add(format!("{name}/train/share"), own.share);
            add(format!("{name}/train/faults"), own.faults.into());
            for (episode, &reward) in (1..).zip(&own.rewards) {
                add(format!("{name}/train/reward_{episode}"), reward);
            }
            own.metrics
                .iter()
                .for_each(|(metric, &value)| add(format!("{name}/env/{metric}"), value));
        }
        all.extend(self.validation.iter().flat_map(Report::scalars));
        all
    }
}

impl Report {
    /// Its figures as a validation, under the names that TensorBoard shows.
    pub fn scalars(&self) -> Vec<(String, f64)> {
        let mut all = Vec::new();
        let mut add = |tag: String, value: f64| all.push((tag, value));
        for figures in &self.all.episodes {
            add(format!("validation/reward_{}", figures.episode), figures.reward);
            add(format!("validation/pass_{}", figures.episode), figures.pass);
        }
        for (name, means) in &self.metrics {
            let known = (1..).zip(means).filter_map(|(episode, mean)| Some((episode, (*mean)?)));
            known.for_each(|(episode, mean)| add(format!("validation/env/{name}_{episode}"), mean));
        }
        all.extend(self.room.map(|room| ("validation/room".into(), room)));
        for (name, report) in &self.by_environment {
            all.extend(
                report.scalars().into_iter().map(|(tag, value)| (format!("{name}/{tag}"), value)),
            );
        }
        all
    }
}
