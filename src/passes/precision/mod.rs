//! Sets a graph's precision in the graph itself, since a strongly typed engine has no other say.

mod narrow;
pub mod ranges;
pub mod search;
pub mod shares;
mod widen;

#[cfg(test)]
pub use narrow::ARITHMETIC;
pub use narrow::{Candidate, MOVING, candidates, narrow_layers};
pub use widen::float32_form;

use super::opset;
use crate::onnx::{DataType, Graph, Model};
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use widen::{is_narrow, widen};

/// The type that a graph's layers compute in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// Float32.
    Fp32,
    /// Float16, with the delicate parts in float32.
    Fp16,
    /// Bfloat16, with the delicate parts in float32.
    Bf16,
    /// A published graph with 8-bit layers. No graph is converted to it.
    Fp8,
    /// Float16 wherever the audio stays within a bound. Only the pipeline can find that graph.
    Auto,
}

impl Precision {
    pub(crate) const ALL: [Self; 5] = [Self::Fp32, Self::Fp16, Self::Bf16, Self::Fp8, Self::Auto];
}

impl fmt::Display for Precision {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&format!("{self:?}").to_lowercase())
    }
}

pub fn apply(model: &mut Model, precision: Precision) -> Result<()> {
    opset::make_supported(model)?;
    let narrow_type = match precision {
        Precision::Fp32 => return widen(model),
        Precision::Fp16 => DataType::F16,
        Precision::Bf16 => DataType::BF16,
        Precision::Auto => bail!(
            "auto is tuned on audio, so it needs the pipeline: write a recipe, and run `engine-build --recipe FILE --precision auto --wav AUDIO`"
        ),
        Precision::Fp8 => {
            bail!(
                "fp8 needs calibrated activation scales, so it takes a published Q/DQ graph and is not converted to"
            )
        }
    };
    widen(model)?;
    ensure!(
        narrow_layers(model, narrow_type, &|_| true, &[])?,
        "the graph has no MatMul, Gemm or Conv with constant weights that can be {narrow_type}"
    );
    Ok(())
}

/// Whether any stored tensor is 16-bit.
pub fn has_narrow_weights(graph: &Graph) -> bool {
    graph
        .initializer
        .iter()
        .any(|tensor| is_narrow(tensor.element_type()))
}
