//! One prompt under each kind of memory, then trimmed: `cargo run --example memory`.

use mage_context::{EpisodeRecord, Error, Layout, Memory};
use mage_env::{Observation, Opening, Outcome, Step};

fn main() -> Result<(), Error> {
    let doors = Observation::new("You see two doors.").with_actions(["left", "right"]);
    let current = EpisodeRecord::new(Opening::new("One door hides a prize.", doors));

    let mut earlier = current.clone();
    earlier.push("left", Step::new(Observation::new("It is empty."), 0.0).finish(Outcome::Loss));
    earlier.note = Some("The left room is empty.".into());
    let memory = [earlier];

    let words = |text: &str| text.split_whitespace().count();
    let mut layout = Layout::default();
    for kind in [Memory::None, Memory::Reflection, Memory::History, Memory::Both] {
        layout.memory = kind;
        let prompt = layout.action_prompt(&memory, &current, words)?;
        println!("--- {kind:?}, {} words\n{}\n", prompt.tokens, prompt.text);
    }

    layout.max_tokens = 55;
    let prompt = layout.action_prompt(&memory, &current, words)?;
    println!("--- Both, trimmed to {} words\n{}", prompt.tokens, prompt.text);
    Ok(())
}
