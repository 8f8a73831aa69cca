//! Which tensors float16 cannot hold, from their ranges in a float32 run.

use crate::onnx::{Attribute, DataType, Dim, Model, Patch, ValueInfo};
use anyhow::Result;
use half::f16;

/// Adds a last output with the largest finite magnitude of each of `tensors`, which are float32.
pub fn expose_peaks(model: &mut Model, tensors: &[&str]) -> Result<()> {
    let mut patch = Patch::new(model, "ranges/");
    let (zero, largest) = (patch.scalar("zero", 0.0), patch.scalar("largest", f32::MAX));
    let mut peak_of = |tensor: &&str| {
        let magnitude = patch.op("Abs", &[tensor]);
        // An attention mask is meant to be infinite, or as low as its type goes.
        let is_finite = patch.op("Less", &[&magnitude, &largest]);
        let finite = patch.op("Where", &[&is_finite, &magnitude, &zero]);
        let peak = patch.op_with("ReduceMax", &[&finite], [Attribute::int("keepdims", 0)]);
        patch.op_ints("Reshape", &peak, &[&[1]])
    };
    // ONNX Runtime turns to the last node first. In this order it frees each tensor as it goes.
    let mut peaks: Vec<String> = tensors.iter().rev().map(&mut peak_of).collect();
    peaks.reverse();
    let all = patch.concat(&peaks.iter().map(String::as_str).collect::<Vec<_>>(), 0);
    let dims = [Dim::Fixed(tensors.len() as u64)];
    patch
        .outputs
        .push(ValueInfo::tensor(&all, DataType::F32, Some(&dims)));
    patch.apply(model).map(drop)
}

/// Why a tensor with this peak is unfit for float16, where it must have a factor of `headroom` to
/// spare.
pub fn unfit_for_float16(peak: f64, headroom: f64) -> Option<String> {
    let (least, most) = (f64::from(f16::MIN_POSITIVE), f64::from(f16::MAX));
    if peak * headroom > most {
        Some(format!(
            "reaches {peak:.3e}, and float16 overflows above {most}"
        ))
    } else if peak > 0.0 && peak < least * headroom {
        Some(format!(
            "peaks at {peak:.3e}, and float16 underflows below {least:.1e}"
        ))
    } else {
        None
    }
}
