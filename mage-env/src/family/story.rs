//! The words of one episode.

use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::names;
use super::structure::Structure;
use super::wording::{self, Lines, SETTINGS, Setting};
use crate::{Reset, seed, split};

/// The most people in a lookup.
const CROWD: usize = 4;
/// The person who may be a liar. The first is the story's own.
const HELPER: usize = 1;

/// A task's names and sentences. Options and people go by their places.
#[derive(Clone)]
pub(super) struct Story {
    setting: &'static Setting,
    pub options: Vec<&'static str>,
    pub people: Vec<&'static str>,
    /// The action that buys the answer.
    pub inquiry: &'static str,
    thing: &'static str,
    /// Chooses the sentences that stay the same through the task.
    manner: usize,
    /// Chooses the others. The members of a group share it, and so their prompts.
    rng: ChaCha8Rng,
}

impl Story {
    pub fn new(structure: Structure, options: usize, request: &Reset) -> Self {
        let mut rng = split::task_rng(&format!("story of {structure:?}"), request);
        let setting = &SETTINGS[rng.random_range(0..SETTINGS.len())];
        let crowd = if structure == Structure::Lookup { rng.random_range(2..=CROWD) } else { 2 };
        let mut draw = |list, count| names::draw(list, request.split, count, &mut rng);
        Self {
            setting,
            options: draw(setting.options, options),
            people: draw(names::PEOPLE, crowd),
            inquiry: draw(names::INQUIRIES, 1)[0],
            thing: draw(names::THINGS, 1)[0],
            manner: rng.random::<u32>() as usize,
            rng: seed::rng("sentences", &[rng.random(), request.episode.into()]),
        }
    }

    pub fn rules(&self, structure: Structure) -> String {
        let Setting { openings, crowds, .. } = self.setting;
        let openings = if structure == Structure::Lookup { crowds } else { openings };
        let mut parts = vec![self.fill(self.usual(openings), "", 0)];
        // A third of the tasks leave their structure unsaid.
        if !self.manner.is_multiple_of(3) {
            parts.push(self.usual(wording::rules(structure)).into());
        }
        if structure == Structure::Advice {
            parts.push(self.fill(self.usual(wording::OFFERS), self.inquiry, 0));
        }
        parts.join(" ")
    }

    /// The options, with the inquiry somewhere among them if there is one.
    pub fn actions(&self, structure: Structure) -> Vec<&'static str> {
        let mut actions = self.options.clone();
        if structure == Structure::Advice {
            actions.insert(self.manner / 3 % (actions.len() + 1), self.inquiry);
        }
        actions
    }

    pub fn question(&self) -> String {
        self.usual(self.setting.questions).into()
    }

    pub fn query(&self, person: usize) -> String {
        self.fill(self.usual(self.setting.queries), "", person)
    }

    /// That the helper says `option` is right.
    pub fn claim(&self, option: usize) -> String {
        self.fill(self.usual(wording::CLAIMS), self.options[option], HELPER)
    }

    /// Each person's option, in any order.
    pub fn facts(&mut self, options: &[usize]) -> String {
        let line = self.usual(self.setting.facts);
        let fact =
            |(person, &option): (usize, &usize)| self.fill(line, self.options[option], person);
        let mut facts: Vec<String> = options.iter().enumerate().map(fact).collect();
        facts.shuffle(&mut self.rng);
        facts.join(" ")
    }

    /// What comes before the facts: the result, or only where they are found.
    pub fn roll_call(&mut self, is_won: bool) -> String {
        if self.rng.random() { self.plain_result(is_won) } else { self.say(wording::LISTS, 0) }
    }

    /// What came of choosing `option`.
    pub fn result(&mut self, option: usize, is_won: bool) -> String {
        match (self.rng.random_bool(0.75), is_won) {
            (true, true) => self.say(self.setting.hits, option),
            (true, false) => self.say(self.setting.misses, option),
            (false, _) => self.plain_result(is_won),
        }
    }

    /// What came of a choice, in words that name no option.
    pub fn plain_result(&mut self, is_won: bool) -> String {
        self.say(if is_won { wording::HITS } else { wording::MISSES }, 0)
    }

    pub fn answer(&mut self, option: usize) -> String {
        self.say(self.setting.answers, option)
    }

    /// That `chosen` was wrong, and `answer` right.
    pub fn correction(&mut self, chosen: usize, answer: usize) -> String {
        match self.rng.random_range(0..8) {
            0 => self.say_both(wording::CORRECTIONS, chosen, answer),
            1 => self.answer(answer),
            _ => format!("{} {}", self.result(chosen, false), self.answer(answer)),
        }
    }

    /// That none of `options` is right.
    pub fn denial(&mut self, options: &[usize]) -> String {
        if let [one, other] = *options
            && self.rng.random()
        {
            return self.say_both(wording::TWO_DENIALS, one, other);
        }
        let each = options.iter().map(|&option| self.say(self.setting.denials, option));
        each.collect::<Vec<_>>().join(" ")
    }

    /// That the helper told the truth, or did not.
    pub fn exposure(&mut self, is_honest: bool) -> String {
        let lines = if is_honest { wording::TRUTHS } else { wording::LIES };
        let line = self.any(lines);
        self.fill(line, "", HELPER)
    }

    /// `text`, half the time with a sentence of no importance.
    pub fn with_aside(&mut self, text: String) -> String {
        let aside = format!("{} {}", self.any(wording::SUBJECTS), self.any(wording::PREDICATES));
        match self.rng.random_range(0..8) {
            0 => format!("{aside} {text}"),
            1..4 => format!("{text} {aside}"),
            _ => text,
        }
    }

    /// One of `lines`, about `option`.
    pub fn say(&mut self, lines: Lines, option: usize) -> String {
        let line = self.any(lines);
        self.fill(line, self.options[option], 0)
    }

    fn say_both(&mut self, lines: Lines, one: usize, other: usize) -> String {
        self.say(lines, one).replace("{y}", self.options[other])
    }

    fn any(&mut self, lines: Lines) -> &'static str {
        lines.choose(&mut self.rng).copied().unwrap_or_default()
    }

    /// The one of `lines` that this task keeps to. Different lists choose apart.
    fn usual(&self, lines: Lines) -> &'static str {
        let draw = seed::derive(lines[0], &[self.manner as u64]);
        lines[(draw % lines.len() as u64) as usize]
    }

    fn fill(&self, line: &str, option: &str, person: usize) -> String {
        let named = line.replace("{who}", self.people[person]);
        named.replace("{thing}", self.thing).replace("{x}", option)
    }
}
