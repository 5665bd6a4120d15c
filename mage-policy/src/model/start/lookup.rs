//! Three layers that quote, and that also look a word up: asked about Ben, they bring up what came
//! soon after "Ben" before.
//!
//! 1. Three heads write the codes of the tokens one, two and about four back to parts of their own.
//! 2. Two heads quote, as in [`super::induction`]. Two more find the tokens that had this one two or
//!    about four back, and write their codes to the last part. In the code's own part they would
//!    spoil a quotation, and training would remove them.
//! 3. One head gathers that part from the last dozen tokens or so, and offers it as the next token.

use super::circuit::{CODE, CONSTANT, Circuit, CircuitHead, OWN};
use crate::model::shape::Shape;

const ONE_BACK: usize = 2;
const TWO_BACK: usize = 3;
const FOUR_BACK: usize = 4;
const FOUND: usize = 5;
pub(super) const PARTS: usize = 6;

/// A rotary pair tells distance above this many radians a token.
const TELLS_DISTANCE: f32 = 0.005;
/// It can carry a match below this many.
const CARRIES_A_MATCH: f32 = 0.02;
/// Pairs that each score `1 / frequency` lose about this much between them for a token of distance.
const LOSS_PER_TOKEN: f32 = 1.365;
/// The most that one pair scores.
const PAIR_SCORE: f32 = 12.0;

/// A head that attends by distance.
struct DistanceHead {
    /// The distance that it favours.
    back: f32,
    /// The score lost for each token from there.
    decay: f32,
    from: usize,
    to: usize,
    /// A mean of several codes is short, and this makes up for it.
    factor: f32,
}

/// A head that attends to where this token's part `query` matches another's part `key`.
struct MatchHead {
    query: usize,
    key: usize,
    score: f32,
    to: usize,
    factor: f32,
}

const FIRST_LAYER: [DistanceHead; 3] = [
    DistanceHead { back: 1.0, decay: 6.0, from: OWN, to: ONE_BACK, factor: 1.0 },
    DistanceHead { back: 2.0, decay: 6.0, from: OWN, to: TWO_BACK, factor: 1.0 },
    DistanceHead { back: 4.0, decay: 1.0, from: OWN, to: FOUR_BACK, factor: 1.7 },
];
const SECOND_LAYER: [MatchHead; 4] = [
    MatchHead { query: OWN, key: ONE_BACK, score: 6.0, to: OWN, factor: 0.5 },
    MatchHead { query: ONE_BACK, key: TWO_BACK, score: 6.0, to: OWN, factor: 0.5 },
    MatchHead { query: OWN, key: TWO_BACK, score: 8.0, to: FOUND, factor: 0.7 },
    MatchHead { query: OWN, key: FOUR_BACK, score: 12.0, to: FOUND, factor: 1.5 },
];
const THIRD_LAYER: DistanceHead =
    DistanceHead { back: 8.0, decay: 0.1, from: FOUND, to: OWN, factor: 2.0 };

pub(super) fn has_room(shape: &Shape) -> bool {
    let has_still_pair = shape.frequencies.iter().any(|&frequency| frequency < TELLS_DISTANCE);
    let has_heads = shape.layers >= 3 && shape.heads.key_values >= SECOND_LAYER.len();
    has_still_pair && has_heads && shape.width >= 2 * PARTS
}

pub(super) fn wire(circuit: &mut Circuit<'_>) {
    for (index, head) in FIRST_LAYER.iter().enumerate() {
        head.wire(circuit, CircuitHead { layer: 0, index }, circuit.gain(2));
    }
    for (index, head) in SECOND_LAYER.iter().enumerate() {
        head.wire(circuit, CircuitHead { layer: 1, index }, circuit.gain(PARTS - 1));
    }
    THIRD_LAYER.wire(circuit, CircuitHead { layer: 2, index: 0 }, circuit.gain(PARTS));
}

impl DistanceHead {
    fn wire(&self, circuit: &mut Circuit<'_>, head: CircuitHead, gain: f32) {
        circuit.carry(head, self.from, self.to, self.factor / gain);
        let Some((rows, is_query)) = circuit.scoring_rows(head, 0.0) else { return };
        let heads = circuit.shape.heads;
        let size = |score: f32| (score / heads.scale).sqrt() / (CONSTANT * gain);
        let back = if is_query { self.back } else { 0.0 };
        let mut total = 0.0;
        for (pair, &frequency) in circuit.shape.frequencies.iter().enumerate() {
            if frequency >= TELLS_DISTANCE {
                let score = (self.decay / LOSS_PER_TOKEN / frequency).min(PAIR_SCORE);
                circuit.set_distance(&rows, pair, back, size(score));
                total += score;
            }
        }
        // The slowest pair takes the best score back to 0. A token whose constant grows in training
        // would otherwise draw the head from any distance.
        circuit.set(rows.end - 1, 0, if is_query { -size(total) } else { size(total) });
    }
}

impl MatchHead {
    fn wire(&self, circuit: &mut Circuit<'_>, head: CircuitHead, gain: f32) {
        circuit.carry(head, OWN, self.to, self.factor / gain);
        let Some((rows, is_query)) = circuit.scoring_rows(head, 0.0) else { return };
        let heads = circuit.shape.heads;
        let size = (self.score / (heads.scale * CODE * CODE)).sqrt() / gain;
        let read = circuit.part * if is_query { self.query } else { self.key };
        let slowest_first = circuit.shape.frequencies.iter().enumerate().rev();
        let pairs = slowest_first.take_while(|(_, frequency)| **frequency < CARRIES_A_MATCH);
        let entries = pairs.flat_map(|(pair, _)| [pair, pair + heads.dim / 2]);
        for (index, entry) in entries.take(circuit.part).enumerate() {
            circuit.set(rows.start + entry, read + index, size);
        }
    }
}
