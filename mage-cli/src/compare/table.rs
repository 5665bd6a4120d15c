//! An experiment's table: means over seeds with Student's 95% intervals, in four formats.

use std::path::Path;

use mage_train::{EpisodeFigures, Error, Reference, Report};
use serde::Serialize;
use serde_json::json;
use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::output::inert;
use crate::{Result, tables};

pub struct Table(pub Vec<Row>);

/// One variant under one test.
pub struct Row {
    variant: String,
    test: String,
    runs: Vec<Tested>,
}

#[derive(Serialize)]
struct Tested {
    seed: u64,
    folder: String,
    report: Report,
}

#[derive(Clone, Copy, Serialize)]
struct Estimate {
    mean: f64,
    /// Half the interval's width. One seed gives none.
    ci95: Option<f64>,
}

impl Estimate {
    fn of(values: &[f64]) -> Option<Self> {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let variance =
            values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let t = StudentsT::new(0.0, 1.0, count - 1.0).ok().map(|t| t.inverse_cdf(0.975));
        (count > 0.0).then(|| Self { mean, ci95: t.map(|t| t * (variance / count).sqrt()) })
    }
}

fn cell(estimate: Option<Estimate>) -> String {
    match estimate {
        Some(Estimate { mean, ci95: Some(ci95) }) => format!("{mean:.3} ± {ci95:.3}"),
        Some(Estimate { mean, ci95: None }) => format!("{mean:.3}"),
        None => "-".into(),
    }
}

impl Row {
    pub fn new(variant: &str, test: &str) -> Self {
        Self { variant: variant.into(), test: test.into(), runs: Vec::new() }
    }

    pub fn add(&mut self, seed: u64, folder: &Path, report: Report) {
        self.runs.push(Tested { seed, folder: folder.display().to_string(), report });
    }

    fn episodes(&self) -> usize {
        self.runs[0].report.all.episodes.len()
    }

    fn reference(&self) -> Reference {
        self.runs[0].report.reference.unwrap_or_default()
    }

    fn over_seeds(&self, index: usize, of: fn(&EpisodeFigures) -> Option<f64>) -> Option<Estimate> {
        let values = self.runs.iter().filter_map(|run| of(run.report.all.episodes.get(index)?));
        Estimate::of(&values.collect::<Vec<_>>())
    }

    fn reward(&self, index: usize) -> Option<Estimate> {
        self.over_seeds(index, |figures| (figures.played > 0).then_some(figures.reward))
    }

    fn pass(&self, index: usize) -> Option<Estimate> {
        self.over_seeds(index, |figures| Some(figures.pass))
    }
}

impl Table {
    /// A heading, then a line for each row.
    pub fn cells(&self) -> Vec<Vec<String>> {
        let column = |title: String, value: &dyn Fn(&Row) -> String| -> Vec<String> {
            let one_line = |row| inert(&value(row)).replace(['\n', '\t'], " ");
            [title].into_iter().chain(self.0.iter().map(one_line)).collect()
        };
        let exact = |value: Option<f64>| value.map(|x| format!("{x:.3}")).unwrap_or_default();
        let mut columns = vec![
            column("variant".into(), &|row| row.variant.clone()),
            column("test".into(), &|row| row.test.clone()),
            column("seeds".into(), &|row| row.runs.len().to_string()),
        ];
        for index in 0..self.0.iter().map(Row::episodes).max().unwrap_or(0) {
            columns.push(column(format!("episode {}", index + 1), &|row| cell(row.reward(index))));
        }
        columns.extend([
            column("ever won".into(), &|row| cell(row.pass(row.episodes().saturating_sub(1)))),
            column("best possible".into(), &|row| exact(row.reference().best_adaptive)),
        ]);
        columns.retain(|column| column[1..].iter().any(|cell| !cell.is_empty()));
        let line = |index: usize| columns.iter().map(|column| column[index].clone()).collect();
        (0..=self.0.len()).map(line).collect()
    }

    pub fn text(&self) -> String {
        let table = tables::table(&self.cells());
        format!("Reward on test tasks: means over seeds, with 95% intervals.\n\n{table}")
    }

    pub fn markdown(&self) -> String {
        let escape = |cell: &String| -> String {
            let marked = |c| "\\`*_[]<>|&~$".contains(c).then_some('\\').into_iter().chain([c]);
            cell.chars().flat_map(marked).collect()
        };
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let cells = self.cells();
        let mut lines: Vec<_> =
            cells.iter().map(|row| line(row.iter().map(escape).collect())).collect();
        lines.insert(1, format!("|{}\n", "---|".repeat(cells[0].len())));
        lines.concat()
    }

    /// A line for each row and episode.
    pub fn csv(&self) -> Result<String> {
        // A spreadsheet would run a name that starts like a formula.
        let text = |name: &str| {
            let formula = name.starts_with(['=', '+', '-', '@', '\t', '\r']);
            format!("{}{name}", if formula { "'" } else { "" })
        };
        let write = || -> csv::Result<Vec<u8>> {
            let mut csv = csv::Writer::from_writer(Vec::new());
            let heading = "variant test seeds episode reward reward_ci95 pass pass_ci95";
            csv.write_record(heading.split(' '))?;
            for row in &self.0 {
                for index in 0..row.episodes() {
                    let [reward, pass] = [row.reward(index), row.pass(index)]
                        .map(|estimate| (estimate.map(|e| e.mean), estimate.and_then(|e| e.ci95)));
                    let (variant, test) = (text(&row.variant), text(&row.test));
                    csv.serialize((variant, test, row.runs.len(), index + 1, reward, pass))?;
                }
            }
            Ok(csv.into_inner().map_err(|error| error.into_error())?)
        };
        let bytes = write().map_err(|error| Error::Failed(format!("cannot write CSV: {error}")))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn json(&self) -> String {
        let row = |row: &Row| {
            let episode =
                |n| json!({"episode": n + 1, "reward": row.reward(n), "pass": row.pass(n)});
            let episodes: Vec<_> = (0..row.episodes()).map(episode).collect();
            let Row { variant, test, runs } = row;
            json!({"variant": variant, "test": test, "episodes": episodes, "runs": runs})
        };
        json!({ "rows": self.0.iter().map(row).collect::<Vec<_>>() }).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_students() {
        // t is 4.303 with two degrees of freedom, and the standard error here is 1 / √3.
        assert_eq!(cell(Estimate::of(&[1.0, 2.0, 3.0])), "2.000 ± 2.484");
        assert_eq!(cell(Estimate::of(&[1.0])), "1.000");
        assert_eq!(cell(Estimate::of(&[])), "-");
    }
}
