//! Operations that Burn's CPU back end takes one exponential at a time, done by the tuned kernels.
//! Any other back end gets Burn's own.

use std::any::Any;

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::NoCheckpointing;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops, OpsKind};
use burn::backend::{Autodiff, Flex};
use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{DType, Tensor, TensorMetadata, TensorPrimitive, activation};

use crate::kernels::cpu::{Cpu, RowFunction};

/// Over the last dimension.
pub(super) fn softmax<B: Backend>(x: Tensor<B, 2>) -> Tensor<B, 2> {
    apply(RowFunction::Softmax, x, |x| activation::softmax(x, 1))
}

/// Over the last dimension.
pub(crate) fn log_softmax<B: Backend>(x: Tensor<B, 2>) -> Tensor<B, 2> {
    apply(RowFunction::LogSoftmax, x, |x| activation::log_softmax(x, 1))
}

pub(crate) fn exp<B: Backend>(x: Tensor<B, 2>) -> Tensor<B, 2> {
    apply(RowFunction::Exp, x, Tensor::exp)
}

pub(super) fn silu<B: Backend>(x: Tensor<B, 3>) -> Tensor<B, 3> {
    apply(RowFunction::Silu, x, activation::silu)
}

fn apply<B: Backend, const D: usize>(
    function: RowFunction,
    x: Tensor<B, D>,
    stock: fn(Tensor<B, D>) -> Tensor<B, D>,
) -> Tensor<B, D> {
    let is_f32 = x.dtype() == DType::F32;
    let mut slot = Some(x);
    let is_done = is_f32
        && (replace::<Flex, D>(&mut slot, |x| forward(function, x))
            || replace::<Autodiff<Flex>, D>(&mut slot, |x| tracked(function, x)));
    let x = slot.expect("it is replaced, or left");
    if is_done { x } else { stock(x) }
}

/// Replaces the tensor in `slot` by the result of `operation`, if its back end is `B`.
fn replace<B: Backend, const D: usize>(
    slot: &mut dyn Any,
    operation: impl Fn(FloatTensor<B>) -> FloatTensor<B>,
) -> bool {
    let Some(slot) = slot.downcast_mut::<Option<Tensor<B, D>>>() else { return false };
    let result = slot.take().map(|x| operation(x.into_primitive().tensor()));
    *slot = result.map(|x| Tensor::from_primitive(TensorPrimitive::Float(x)));
    true
}

/// `x`, with nothing in its storage but its own values, by rows.
fn packed(x: FloatTensor<Flex>) -> FloatTensor<Flex> {
    let is_packed = x.is_contiguous()
        && x.layout().start_offset() == 0
        && x.storage::<f32>().len() == x.shape().num_elements();
    if is_packed { x } else { FloatTensor::<Flex>::from_data(x.into_data()) }
}

fn forward(function: RowFunction, x: FloatTensor<Flex>) -> FloatTensor<Flex> {
    let mut x = packed(x);
    let columns = x.shape()[x.shape().num_dims() - 1];
    Cpu::all().row_function(function, x.storage_mut(), columns);
    x
}

fn tracked(function: RowFunction, x: FloatTensor<Autodiff<Flex>>) -> FloatTensor<Autodiff<Flex>> {
    match function.prepare::<NoCheckpointing>([x.node.clone()]).compute_bound().stateful() {
        OpsKind::Tracked(step) => {
            let input = packed(x.primitive);
            let kept = function.needs_input().then(|| input.clone());
            let output = forward(function, input);
            step.finish(kept.unwrap_or_else(|| output.clone()), output)
        }
        OpsKind::UnTracked(step) => step.finish(forward(function, x.primitive)),
    }
}

impl Backward<Flex, 1> for RowFunction {
    type State = FloatTensor<Flex>;

    fn backward(self, ops: Ops<Self::State, 1>, gradients: &mut Gradients, _: &mut Checkpointer) {
        let mut gradient = packed(gradients.consume::<Flex>(&ops.node));
        let columns = gradient.shape()[gradient.shape().num_dims() - 1];
        Cpu::all().row_function_back(self, ops.state.storage(), gradient.storage_mut(), columns);
        if let Some(node) = &ops.parents[0] {
            gradients.register::<Flex>(node.id, gradient);
        }
    }
}
