//! Each tuned kernel with inputs ready, for `benches/kernels.rs`. It is not a stable interface.

use std::hint::black_box;

use super::{Cpu, attention, head, rows};
use crate::kernels::Side::{Plain, Transposed};
use crate::kernels::separate::Role;
use crate::kernels::{AdamStep, Draw, KeyValue, Matrices, Pick};
use crate::model::architecture::Heads;
use crate::model::slice::Slice;
use crate::model::tree::{ROOT, Tree};
use crate::policy::{AdamW, Sampling};

const HEADS: Heads = Heads { queries: 4, key_values: 2, dim: 16, scale: 0.25 };
const WIDTH: usize = HEADS.queries * HEADS.dim;
const FFN: usize = 2 * WIDTH;
const VOCABULARY: usize = 512;

/// Calls `measure` with each kernel's name and a run of it, on one thread, over a tree of 1,024
/// tokens at the default tiny model's widths. A kernel that works in place includes a copy.
pub fn kernels(mut measure: impl FnMut(&str, &mut dyn FnMut())) {
    let mut tree = Tree::default();
    let rules = tree.descend(ROOT, &[0; 64]);
    for branch in 0..30 {
        tree.descend(rules, &[branch; 32]);
    }
    let slice = Slice::whole(&tree, 0..tree.len());
    let k = Cpu { threads: 1 };
    let rows = slice.nodes.len();
    let filled = |shape: [usize; 2], role| {
        k.upload((0..shape[0] * shape[1]).map(|i| (i as f32).sin()).collect(), shape, role)
    };
    let matrix = |rows, columns| filled([rows, columns], Role::General);
    macro_rules! case {
        ($name:literal, $work:expr) => {
            measure($name, &mut || _ = black_box($work))
        };
    }

    let x = matrix(rows, WIDTH);
    let wide = matrix(rows, FFN);
    let weight = matrix(FFN, WIDTH);
    let frozen = filled([FFN, WIDTH], Role::Frozen { may_narrow: false });
    case!("matmul", k.matmul(Plain(&x), Transposed(&weight)));
    case!("matmul_frozen", k.matmul(Plain(&x), Transposed(&frozen)));
    case!("matmul_back_input", k.matmul(Plain(&wide), Plain(&weight)));
    case!("matmul_back_weight", k.matmul(Transposed(&wide), Plain(&x)));

    let gain = matrix(1, WIDTH);
    let mut d_gain = k.zeros([1, WIDTH]);
    case!("rms_norm", k.rms_norm(&x, &gain, 1e-5));
    case!("rms_norm_back", k.rms_norm_back(&x, &gain, 1e-5, x.clone(), Some(&mut d_gain)));
    let angles = matrix(rows, HEADS.dim);
    measure("rope", &mut || k.rope(black_box(&mut x.clone()), &angles, 1.0));
    case!("swiglu", k.swiglu(&wide, &wide));
    case!("swiglu_back", k.swiglu_back(wide.clone(), wide.clone(), &wide));

    let keys = matrix(rows, HEADS.key_values * HEADS.dim);
    let own = KeyValue { values: keys.clone(), keys };
    let plan = attention::Plan::new(&slice, &slice.nodes, k.threads);
    case!("attention_plan", attention::Plan::new(&slice, &slice.nodes, k.threads));
    case!("attention", attention::forward(&plan, HEADS, &x, &own, None));
    case!("attention_back", attention::backward(&plan, HEADS, &x, &own, &x));

    let logits = matrix(rows, VOCABULARY);
    let logprobs = k.log_softmax(logits.clone(), 1.0, None);
    let picks: Vec<_> = (0..rows as u32).map(|row| Pick { row, column: row % 7 }).collect();
    let draws: Vec<_> = (0..rows as u32).map(|row| Draw { row, uniform: 0.5 }).collect();
    let slopes = vec![[1.0, 0.1]; rows];
    let narrow = Sampling { temperature: 1.0, top_k: 20, top_p: 0.8, precedes_step: false };
    case!("log_softmax", k.log_softmax(logits.clone(), 1.0, None));
    case!("pick", head::pick(&logprobs, &picks));
    case!("pick_back", k.picked_back(logprobs.clone(), 1.0, &picks, &slopes));
    case!("draw", k.drawn(&logprobs, &draws, &Sampling::new(1.0)));
    case!("draw_top_k_top_p", k.drawn(&logprobs, &draws, &narrow));

    let optimiser = AdamW::new(1e-3);
    let step = AdamStep::new(&optimiser, 1, 1.0, false);
    let [mut weights, mut mean, mut square] = [(); 3].map(|()| k.zeros([rows, FFN]));
    case!("sum_of_squares", rows::sum_of_squares(&wide.data));
    measure("adamw", &mut || {
        rows::adamw(
            black_box(&mut weights.data),
            &mut mean.data,
            &mut square.data,
            &wide.data,
            &step,
        )
    });
}
