//! One prompt under each kind of memory, then trimmed: `cargo run --example memory`.

use mage_context::{Ask, EpisodeRecord, Error, Layout, Memory, MemoryKind};
use mage_env::{Observation, Opening, Outcome, Step};

fn main() -> Result<(), Error> {
    let doors = Observation::new("You see two doors.").with_actions(["left", "right"]);
    let current = EpisodeRecord::new(Opening::new("One door hides a prize.", doors));

    let mut earlier = current.clone();
    earlier.push("left", Step::new(Observation::new("It is empty."), 0.0).finish(Outcome::Loss));
    earlier.note = Some("The left room is empty.".into());
    let earlier = [earlier];

    let words = |text: &str| text.split_whitespace().count();
    let mut layout = Layout::default();
    for kind in [Memory::None, Memory::Reflection, Memory::History, Memory::Both] {
        let memory = kind.recall(&earlier, &layout);
        let prompt = layout.prompt(&memory, &current, &[], Ask::Action, words)?;
        println!("--- {kind:?}, {} words\n{}\n", prompt.tokens, prompt.text);
    }

    layout.max_tokens = 55;
    let memory = Memory::Both.recall(&earlier, &layout);
    let prompt = layout.prompt(&memory, &current, &[], Ask::Action, words)?;
    println!("--- Both, trimmed to {} words\n{}", prompt.tokens, prompt.text);
    Ok(())
}
