//! The conformance check passes sound environments and catches each kind of broken one.

use mage_env::{
    Env, Error, NextCall, Observation, Opening, Outcome, Reset, SLOT, Split, Step, conformance,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quirk {
    None,
    Slot,
    FreeText,
    AcceptsAnyFreeText,
    CountsResets,
    DependsOnInstance,
    InfiniteReward,
    Endless,
    ListsAnInvalidAction,
    ListsNothing,
    ListsTwoSlots,
    AcceptsNonsense,
    NonsenseMoves,
    StepsAfterTheEnd,
    StepsBeforeReset,
    AnnouncingMoves,
    EarlyOutcome,
    FailsToReset,
}

/// Walks along a corridor for five turns.
struct Corridor {
    quirk: Quirk,
    instance: u32,
    resets: u32,
    position: u32,
    turns_left: u32,
}

impl Corridor {
    fn observation(&self) -> Observation {
        let seen = Observation::new(format!("You are at {}.", self.position));
        match self.quirk {
            Quirk::FreeText | Quirk::AcceptsAnyFreeText => seen,
            Quirk::Slot => seen.with_actions([format!("say[{SLOT}]")]),
            Quirk::ListsTwoSlots => seen.with_actions([format!("say[{SLOT}{SLOT}]")]),
            Quirk::ListsAnInvalidAction => seen.with_actions(["walk", "fly"]),
            Quirk::ListsNothing => seen.with_actions([""; 0]),
            _ => seen.with_actions(["walk"]),
        }
    }
}

impl Env for Corridor {
    fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
        self.resets += 1;
        self.turns_left = 5;
        self.position = match self.quirk {
            Quirk::FailsToReset => return Err(Error::Failed("no corridor".into())),
            Quirk::CountsResets => self.resets,
            Quirk::DependsOnInstance => self.instance,
            _ => request.task,
        };
        Ok(Opening::new("Walk.", self.observation()))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        let excuse =
            if self.resets == 0 { Quirk::StepsBeforeReset } else { Quirk::StepsAfterTheEnd };
        if self.turns_left == 0 && self.quirk != excuse {
            return Err(Error::NoEpisode);
        }
        let valid = match self.quirk {
            Quirk::AcceptsNonsense | Quirk::AcceptsAnyFreeText => true,
            Quirk::FreeText => action.chars().all(char::is_alphabetic),
            Quirk::Slot => action.starts_with("say[") && !action.contains(SLOT),
            _ => action == "walk",
        };
        self.position += u32::from(valid || self.quirk == Quirk::NonsenseMoves);
        self.turns_left = self.turns_left.saturating_sub(u32::from(self.quirk != Quirk::Endless));

        let reward = if self.quirk == Quirk::InfiniteReward { f64::INFINITY } else { 0.0 };
        let mut step = Step::new(self.observation(), reward);
        step.valid = valid;
        step.outcome = (self.quirk == Quirk::EarlyOutcome).then_some(Outcome::Win);
        Ok(if self.turns_left == 0 { step.finish(Outcome::Draw) } else { step })
    }

    fn announce(&mut self, _next: NextCall<'_>) -> Result<(), Error> {
        self.position += u32::from(self.quirk == Quirk::AnnouncingMoves);
        Ok(())
    }
}

fn check(quirk: Quirk) -> Result<(), conformance::Violation> {
    let mut instance = 0;
    let make = || -> Box<dyn Env> {
        instance += 1;
        Box::new(Corridor { quirk, instance, resets: 0, position: 0, turns_left: 0 })
    };
    conformance::check(make, (0..10).map(|task| Reset::new(Split::Test, task)))
}

#[test]
fn sound_environments_pass() {
    for quirk in [Quirk::None, Quirk::Slot, Quirk::FreeText, Quirk::AcceptsAnyFreeText] {
        check(quirk).unwrap_or_else(|violation| panic!("{quirk:?}: {violation}"));
    }
}

#[test]
fn each_fault_is_caught_and_named() {
    for (quirk, problem) in [
        (Quirk::CountsResets, "the same instance differs"),
        (Quirk::DependsOnInstance, "another instance differs"),
        (Quirk::InfiniteReward, "not finite"),
        (Quirk::Endless, "does not end"),
        (Quirk::ListsAnInvalidAction, "a listed action is invalid"),
        (Quirk::ListsNothing, "the list of actions is empty"),
        (Quirk::ListsTwoSlots, "more than one slot"),
        (Quirk::AcceptsNonsense, "nonsense is reported valid"),
        (Quirk::NonsenseMoves, "changes the state"),
        (Quirk::StepsAfterTheEnd, "after the end"),
        (Quirk::StepsBeforeReset, "before the first reset"),
        (Quirk::AnnouncingMoves, "announcing"),
        (Quirk::EarlyOutcome, "before the end"),
        (Quirk::FailsToReset, "no corridor"),
    ] {
        let violation = check(quirk).expect_err(problem);
        assert!(violation.problem.contains(problem), "{quirk:?}: {violation}");
    }
}

#[test]
fn a_violation_says_how_to_reproduce_it() {
    let violation = check(Quirk::ListsAnInvalidAction).unwrap_err();
    assert_eq!(violation.request.split, Split::Test);
    assert_eq!(violation.actions.last().map(String::as_str), Some("fly"));
}

#[test]
fn the_short_check_tells_shared_state_from_luck() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    /// Shows the task of the latest reset among those that share its cell.
    struct Echo(Arc<AtomicU32>);

    impl Env for Echo {
        fn reset(&mut self, request: &Reset) -> Result<Opening, Error> {
            self.0.store(request.task, SeqCst);
            Ok(Opening::new("Ask.", Observation::new("Well?").with_actions(["ask"])))
        }

        fn step(&mut self, _: &str) -> Result<Step, Error> {
            Ok(Step::new(Observation::new(self.0.load(SeqCst).to_string()), 0.0)
                .finish(Outcome::Draw))
        }
    }

    let requests = Vec::from_iter((0..4).map(|task| Reset::new(Split::Train, task)));
    let leak =
        |one: &mut dyn Env, other: &mut dyn Env| conformance::leak(one, other, &requests).unwrap();
    let cell = Arc::default();
    assert_eq!(leak(&mut Echo(Arc::default()), &mut Echo(Arc::default())), None);
    assert_eq!(
        leak(&mut Echo(Arc::clone(&cell)), &mut Echo(cell)),
        Some(conformance::Leak::Shared(0))
    );
    let counting = || Corridor {
        quirk: Quirk::CountsResets,
        instance: 0,
        resets: 0,
        position: 0,
        turns_left: 0,
    };
    assert_eq!(leak(&mut counting(), &mut counting()), Some(conformance::Leak::Unrepeatable(0)));
}
