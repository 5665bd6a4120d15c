//! Each tuned kernel with inputs ready, for `benches/kernels.rs`. It is not a stable interface.

use std::hint::black_box;

use super::attention::{self, PathWalks};
use super::matrix::Matrix;
use super::ops::Cpu;
use super::{head, rows};
use crate::kernels::Operand::{Plain, Transposed};
use crate::kernels::{AdamStep, KeyValue, Pick, SamplePoint};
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
    let matrix = |rows: usize, columns: usize| {
        Matrix::new((0..rows * columns).map(|i| (i as f32).sin()).collect(), [rows, columns])
    };
    macro_rules! case {
        ($name:literal, $work:expr) => {
            measure($name, &mut || _ = black_box($work))
        };
    }

    let x = matrix(rows, WIDTH);
    let wide = matrix(rows, FFN);
    let weight = matrix(FFN, WIDTH);
    let frozen = matrix(FFN, WIDTH).freeze(false);
    case!("matmul", k.matmul(Plain(&x), Transposed(&weight)));
    case!("matmul_frozen", k.matmul(Plain(&x), Transposed(&frozen)));
    case!("matmul_back_input", k.matmul(Plain(&wide), Plain(&weight)));
    case!("matmul_back_weight", k.matmul(Transposed(&wide), Plain(&x)));

    let gain = matrix(1, WIDTH);
    let mut d_gain = Matrix::zeros([1, WIDTH]);
    case!("rms_norm", k.rms_norm(&x, &gain, 1e-5));
    case!("rms_norm_back", k.rms_norm_back(&x, &gain, 1e-5, x.clone(), Some(&mut d_gain)));
    let angles = matrix(rows, HEADS.dim);
    measure("rope", &mut || {
        rows::rope(black_box(&mut x.data.clone()), WIDTH, &angles.data, HEADS.dim, 1.0)
    });
    case!("swiglu", k.swiglu(&wide, &wide));
    case!("swiglu_back", k.swiglu_back(wide.clone(), wide.clone(), &wide));

    let keys = matrix(rows, HEADS.key_values * HEADS.dim);
    let current = KeyValue { values: keys.clone(), keys };
    let plan = PathWalks::new(&slice, &slice.nodes, k.threads);
    case!("attention_plan", PathWalks::new(&slice, &slice.nodes, k.threads));
    case!("attention", attention::forward(&plan, HEADS, &x, &current, None));
    case!("attention_back", attention::backward(&plan, HEADS, &x, &current, &x));

    let logits = matrix(rows, VOCABULARY);
    let logprobs = k.log_softmax(logits.clone(), 1.0, None);
    let picks: Vec<_> = (0..rows as u32).map(|row| Pick { row, column: row % 7 }).collect();
    let points: Vec<_> = (0..rows as u32).map(|row| SamplePoint { row, uniform: 0.5 }).collect();
    let d_picks = vec![[1.0, 0.1]; rows];
    let narrow = Sampling { temperature: 1.0, top_k: 20, top_p: 0.8, precedes_step: false };
    case!("log_softmax", k.log_softmax(logits.clone(), 1.0, None));
    case!("pick", head::pick(&logprobs, &picks));
    measure("pick_back", &mut || {
        head::pick_back(black_box(&mut logprobs.clone()), 1.0, &picks, &d_picks)
    });
    case!("sample", k.sample(&logprobs, false, &points, &Sampling::new(1.0)));
    case!("sample_top_k_top_p", k.sample(&logprobs, false, &points, &narrow));

    let step = AdamStep::new(&AdamW::new(1e-3), 1, 1.0);
    let [mut weights, mut mean, mut square] = [(); 3].map(|()| vec![0.0; rows * FFN]);
    case!("sum_of_squares", rows::sum_of_squares(&wide.data));
    measure("adamw", &mut || {
        rows::adamw(black_box(&mut weights), &mut mean, &mut square, &wide.data, step)
    });
}
