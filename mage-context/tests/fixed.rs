//! Memories of fixed size.

use mage_context::{EpisodeRecord, KEEP, Layout, Memory, MemoryKind, Piece, rough_tokens};
use mage_env::{Observation, Opening, Step};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn layout(tokens: usize) -> Layout {
    let mut layout = Layout::default();
    layout.memory_tokens = tokens;
    layout
}

fn episode(seen: &str) -> EpisodeRecord {
    let mut episode = EpisodeRecord::new(Opening::new("Rules.", Observation::new("Go.")));
    episode.push("left", Step::new(Observation::new(seen), 0.0));
    episode
}

fn shown(pieces: &[Piece]) -> Vec<&str> {
    pieces.iter().map(Piece::text).collect()
}

#[test]
fn a_quote_stays_one_entry_and_the_environments_text_cannot_keep_the_old_memory() {
    let passages = ["It is dark. (after left)".into(), "[keep] out. (after left)".into()];
    let old = layout(50).rewrite(&[], "Old news.", &[]);
    assert_eq!(layout(50).rewrite(&old, &passages.join(" "), &passages), passages);
    let kept = layout(50).rewrite(&old, "It is dark. (after left) [keep]", &passages);
    assert_eq!(kept, ["Old news.", "It is dark. (after left)"]);
    assert_eq!(layout(50).rewrite(&kept, KEEP, &[]), kept);
}

#[test]
fn a_prompt_shows_the_last_rewrite_and_an_episode_with_no_note_leaves_it() {
    let mut earlier = ["a", "b", "c"].map(episode);
    earlier[0].memory = Some(vec!["First.".into()]);
    earlier[1].memory = Some(vec!["One.".into(), "Two.".into()]);
    let layout = Layout::default();
    let how = layout.wording.rewriting.as_str();
    assert_eq!(shown(&Memory::Rewrite.recall(&earlier, &layout)), [how, "Note: One. Two."]);
    assert_eq!(shown(&Memory::Rewrite.recall(&[], &layout)), [how]);
}

#[test]
fn a_window_ends_with_the_last_episode_and_starts_within_one() {
    let earlier = ["Cold.", "A little warmer.", "Hot."].map(episode);
    let window = Memory::Window.recall(&earlier, &layout(16));
    assert_eq!(shown(&window), ["little warmer.", "Episode:\nGo.\n> left\nHot."]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_text_overfills_a_fixed_memory(
        texts in prop::collection::vec(r"(\[keep\] ?)?([A-Ca-c]{1,3}[ .\n]{1,2}|钥匙。?|é){0,30}", 1..8),
        tokens in 1..40_usize,
    ) {
        let layout = layout(tokens);
        let mut memory = Vec::new();
        for note in &texts {
            memory = layout.rewrite(&memory, note, &[]);
            prop_assert!(memory.iter().map(|entry| rough_tokens(entry)).sum::<usize>() <= tokens);
            prop_assert!(memory.iter().all(|entry| !entry.is_empty() && !entry.contains('\n')));
        }
        let earlier = Vec::from_iter(texts.iter().map(|text| episode(text)));
        prop_assert!(rough_tokens(&shown(&Memory::Window.recall(&earlier, &layout)).join("\n")) <= tokens);
    }
}
