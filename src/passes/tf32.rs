//! What TF32 does to a float32 graph, for the CPU.
//!
//! Tensor cores round both factors of each product to 11 significant bits, and add in float32.

use crate::onnx::{DataType, Model, Patch, Types};
use anyhow::Result;

/// The operators that form inner products, with how many of their inputs are factors.
const PRODUCTS: [(&str, usize); 9] = [
    ("MatMul", 2),
    ("Gemm", 2),
    ("Einsum", 2),
    ("Conv", 2),
    ("ConvTranspose", 2),
    ("Attention", 3),
    ("LSTM", 3),
    ("GRU", 3),
    ("RNN", 3),
];

/// Multiplying by this, and taking the difference away twice, rounds off 13 of float32's 24 bits.
const SPLITTER: f32 = 8193.0;

/// Returns whether the graph has any such product.
pub fn simulate(model: &mut Model) -> Result<bool> {
    let (types, mut patch) = (Types::infer(&model.graph), Patch::new(model, "tf32/"));
    for node in &model.graph.node {
        let Some(&(_, factors)) = PRODUCTS.iter().find(|(op_type, _)| node.is(op_type)) else {
            continue;
        };
        if types.of(node.input_at(0)) != Some(DataType::F32) {
            continue;
        }
        let mut rounding = node.clone();
        for factor in rounding.input.iter_mut().take(factors) {
            let splitter = patch.scalar("splitter", SPLITTER);
            let scaled = patch.op("Mul", &[factor, &splitter]);
            let excess = patch.op("Sub", &[&scaled, factor]);
            *factor = patch.op("Sub", &[&scaled, &excess]);
        }
        patch.nodes.push(rounding);
    }
    patch.apply_if_any(model)
}
