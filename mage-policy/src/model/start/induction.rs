//! Two layers that quote: they find where the latest tokens came before, and copy what followed.
//!
//! 1. Two heads attend one and two tokens back, and write those tokens' codes to the third and
//!    fourth parts.
//! 2. Two heads match each part against the next, and copy the code that they find.

use super::circuit::{CODE, CONSTANT, Circuit, CircuitHead, OWN};
use crate::model::shape::Shape;

pub(super) const PARTS: usize = 4;
/// The score that each fast rotary pair gives to the right distance.
const DISTANCE_SCORE: f32 = 8.0;
/// The score of a matching code.
const MATCH_SCORE: f32 = 6.0;
/// The share of a code that is copied.
const COPIED: f32 = 0.5;
/// A rotary pair is slow below this many radians a token.
const SLOW: f32 = 0.05;
/// What is left of the random weights within the circuit's queries and keys.
const WITHIN: f32 = 0.3;

pub(super) fn has_room(shape: &Shape) -> bool {
    let has_slow_pair = shape.frequencies.iter().any(|&frequency| frequency < SLOW);
    has_slow_pair && shape.layers >= 2 && shape.heads.key_values >= 2 && shape.width >= 2 * PARTS
}

pub(super) fn wire(circuit: &mut Circuit<'_>) {
    for index in 0..2 {
        look_back(circuit, CircuitHead { layer: 0, index });
        match_and_copy(circuit, CircuitHead { layer: 1, index });
    }
}

fn look_back(circuit: &mut Circuit<'_>, head: CircuitHead) {
    let gain = circuit.gain(2);
    circuit.carry(head, OWN, 2 + head.index, 1.0 / gain);
    let Some((rows, is_query)) = circuit.scoring_rows(head, WITHIN) else { return };
    let size = (DISTANCE_SCORE / circuit.shape.heads.scale).sqrt() / (CONSTANT * gain);
    let back = if is_query { head.index as f32 + 1.0 } else { 0.0 };
    for (pair, &frequency) in circuit.shape.frequencies.iter().enumerate() {
        circuit.set_distance(&rows, pair, back, if frequency < SLOW / 2.0 { 0.0 } else { size });
    }
}

fn match_and_copy(circuit: &mut Circuit<'_>, head: CircuitHead) {
    let gain = circuit.gain(PARTS);
    circuit.carry(head, OWN, OWN, COPIED / gain);
    let Some((rows, is_query)) = circuit.scoring_rows(head, WITHIN) else { return };
    let heads = circuit.shape.heads;
    let is_slow = |entry: &usize| circuit.shape.frequencies[entry % (heads.dim / 2)] < SLOW;
    let slow: Vec<usize> = (0..heads.dim).filter(is_slow).take(circuit.part).collect();
    let overlap = CODE * CODE * slow.len() as f32 / circuit.part as f32;
    let size = (MATCH_SCORE / (heads.scale * overlap)).sqrt() / gain;
    let read = (head.index + if is_query { 1 } else { 2 }) * circuit.part;
    for (index, entry) in slow.into_iter().enumerate() {
        circuit.set(rows.start + entry, read + index, size);
    }
}
