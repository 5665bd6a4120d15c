//! An experiment's table: means over seeds with Student's 95% intervals, in four formats.

use mage_train::{Bounds, Control, Error, Estimate, Interval, Report, Row};
use serde_json::json;

use crate::output::inert;
use crate::{Result, tables};

/// Shares that get a column wherever one is above 0.
const LOSSES: [(&str, ShareOf); 6] = [
    ("forfeited", |report| report.forfeits),
    ("opponent forfeited", |report| report.opponent_forfeits),
    ("episodes cut", |report| report.truncated),
    ("prompts cut", |report| report.trimmed),
    ("notes cut", |report| report.cut_notes),
    ("actions cut", |report| report.cut_actions),
];
const CONTROLS: [Option<Control>; 2] = [Some(Control::Shuffled), Some(Control::Blank)];
/// Of more episodes than this, a table for reading has only the first two and the last.
const LISTED: usize = 5;

type ShareOf = fn(&Report) -> f64;

pub struct Table(pub Vec<Row>);

/// What a reward can be in any of a row's tests.
fn bounds(row: &Row) -> Bounds {
    let reports = row
        .runs
        .iter()
        .flat_map(|run| [&run.report].into_iter().chain(&run.shuffled).chain(&run.blank));
    reports.map(|report| report.all.bounds).fold(Bounds::SHARE, Bounds::or)
}

fn cell(estimate: Option<Estimate>, bounds: Bounds) -> String {
    match estimate {
        Some(Estimate { mean, ci95: Some(ci95), .. }) => {
            Interval { mean, ci95 }.within(bounds).unsigned()
        }
        Some(Estimate { mean, .. }) => format!("{mean:.3}"),
        None => "-".into(),
    }
}

fn mean(row: &Row, of: ShareOf) -> f64 {
    row.runs.iter().map(|run| of(&run.report)).sum::<f64>() / row.runs.len() as f64
}

fn episodes(row: &Row) -> usize {
    row.runs[0].report.all.episodes.len()
}

impl Table {
    /// A row's lead over the first variant under the same test, unless it is that one or took another.
    fn lead(&self, row: &Row) -> Option<Estimate> {
        let first = self.0.iter().find(|first| first.test == row.test)?;
        row.lead_over(first).filter(|_| first.variant != row.variant)
    }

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
        let most = self.0.iter().map(episodes).max().unwrap_or(0);
        let is_last = |index: usize| self.0.iter().any(|row| episodes(row) == index + 1);
        for index in (0..most).filter(|&index| most <= LISTED || index < 2 || is_last(index)) {
            columns.push(column(format!("episode {}", index + 1), &|row| {
                cell(row.reward(index, None), bounds(row))
            }));
        }
        let known = |estimate: Option<Estimate>, bounds| {
            estimate.map(|_| cell(estimate, bounds)).unwrap_or_default()
        };
        let all = self.0.iter().map(bounds).fold(Bounds::SHARE, Bounds::or);
        let lead =
            |row: &Row| if row.runs[0].report.stop_on_win { Bounds::SHARE } else { all }.of_lead();
        columns.push(column("lead over the first row".into(), &|row| {
            known(self.lead(row), lead(row))
        }));
        columns.push(column("total".into(), &|row| {
            known(row.total(), bounds(row).of_sum(episodes(row)))
        }));
        let last = |row: &Row| episodes(row) - 1;
        for (title, control) in ["last, shuffled", "last, blank"].into_iter().zip(CONTROLS) {
            columns.push(column(title.into(), &|row| {
                known(row.reward(last(row), control), bounds(row))
            }));
        }
        columns.push(column("ever won".into(), &|row| {
            known(row.pass(last(row), None), Bounds::SHARE)
        }));
        let names = self.0.iter().flat_map(|row| row.runs[0].report.metrics.keys());
        for name in names.collect::<std::collections::BTreeSet<_>>() {
            let metric = |row: &Row| {
                let values =
                    row.runs.iter().filter_map(|run| *run.report.metrics.get(name)?.last()?);
                // Seeds that agree exactly say nothing of the luck of the tasks, so they get no interval.
                match Estimate::of(&values.collect::<Vec<_>>()) {
                    Some(Estimate { mean, ci95: Some(0.0), .. }) => format!("{mean:.3}"),
                    estimate => cell(estimate, Bounds::NONE),
                }
            };
            columns
                .push(column(format!("last, {}", inert(name).replace(['\n', '\t'], " ")), &metric));
        }
        for (title, share) in LOSSES {
            let percent =
                |row: &Row| Some(100.0 * mean(row, share)).filter(|&percent| percent > 0.0);
            columns.push(column(title.into(), &|row| {
                percent(row).map(|x| format!("{x:.1}%")).unwrap_or_default()
            }));
        }
        let best =
            |row: &Row| exact(row.runs[0].report.reference.and_then(|exact| exact.best_adaptive));
        columns.push(column("best possible".into(), &best));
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
            let heading = "variant test seeds episode reward reward_ci95 pass pass_ci95 shuffled \
                shuffled_ci95 blank blank_ci95 forfeits opponent_forfeits";
            csv.write_record(heading.split(' '))?;
            for row in &self.0 {
                for index in 0..episodes(row) {
                    let [shuffled, blank] = CONTROLS.map(|control| row.reward(index, control));
                    let figures = [row.reward(index, None), row.pass(index, None), shuffled, blank]
                        .map(|estimate| (estimate.map(|e| e.mean), estimate.and_then(|e| e.ci95)));
                    let variant = text(&row.variant);
                    let test = text(&row.test);
                    let forfeits = [LOSSES[0].1, LOSSES[1].1].map(|share| mean(row, share));
                    csv.serialize((variant, test, row.runs.len(), index + 1, figures, forfeits))?;
                }
            }
            Ok(csv.into_inner().map_err(|error| error.into_error())?)
        };
        let bytes = write().map_err(|error| Error::Failed(format!("cannot write CSV: {error}")))?;
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn json(&self) -> String {
        let row = |row: &Row| {
            let episode = |n| {
                let [shuffled, blank] = CONTROLS.map(|control| row.reward(n, control));
                let reward = row.reward(n, None);
                let pass = row.pass(n, None);
                json!({"episode": n + 1, "reward": reward, "pass": pass, "shuffled": shuffled, "blank": blank})
            };
            let episodes: Vec<_> = (0..episodes(row)).map(episode).collect();
            let Row { variant, test, runs, .. } = row;
            json!({"variant": variant, "test": test, "episodes": episodes, "runs": runs, "total": row.total(), "lead": self.lead(row)})
        };
        json!({ "rows": self.0.iter().map(row).collect::<Vec<_>>() }).to_string()
    }
}
