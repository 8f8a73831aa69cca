//! The normalisations that ONNX Runtime's optimiser leaves in a graph. Statistics are float32.

use super::site::Site;
use crate::onnx::{Attribute, Patch};
use anyhow::{Result, ensure};

/// `SkipLayerNormalization`: input, skip, gamma, and optionally beta and bias.
pub(super) fn skip(site: &mut Site) -> Result<Vec<String>> {
    with_skip(site, true)
}

/// `SkipSimplifiedLayerNormalization`: input, skip, gamma, and optionally bias.
pub(super) fn skip_simplified(site: &mut Site) -> Result<Vec<String>> {
    with_skip(site, false)
}

/// Returns the output, the mean, the inverse deviation and the residual sum.
fn with_skip(site: &mut Site, centres: bool) -> Result<Vec<String>> {
    let [input, skip, gamma] =
        [0, 1, 2].map(|position| site.float32_input(position).unwrap_or_default());
    let (beta, bias) = if centres {
        (site.float32_input(3), site.float32_input(4))
    } else {
        (None, site.float32_input(3))
    };
    let (epsilon, patch) = (
        site.node.float("epsilon").unwrap_or(1e-12),
        &mut *site.patch,
    );
    let mut sum = patch.op("Add", &[&input, &skip]);
    if let Some(bias) = bias {
        sum = patch.op("Add", &[&sum, &bias]);
    }
    let mut mean = patch.reduce("ReduceMean", &sum, &[-1], true);
    let centred = if centres {
        patch.op("Sub", &[&sum, &mean])
    } else {
        sum.clone()
    };
    if !centres {
        let zero = patch.scalar("zero", 0.0);
        mean = patch.op("Mul", &[&mean, &zero]);
    }
    let inverse = inverse_deviation(patch, &centred, &[-1], epsilon);
    let normal = patch.op("Mul", &[&centred, &inverse]);
    let mut output = patch.op("Mul", &[&normal, &gamma]);
    if let Some(beta) = beta {
        output = patch.op("Add", &[&output, &beta]);
    }
    Ok(vec![
        site.typed_like(2, &output),
        mean,
        inverse,
        site.typed_like(2, &sum),
    ])
}

/// `SimplifiedLayerNormalization`: returns the output and the inverse deviation.
pub(super) fn simplified(site: &mut Site) -> Result<Vec<String>> {
    let [input, scale] = [0, 1].map(|position| site.float32_input(position).unwrap_or_default());
    let (axis, epsilon, patch) = (
        site.node.int("axis").unwrap_or(-1),
        site.node.float("epsilon").unwrap_or(1e-5),
        &mut *site.patch,
    );
    ensure!(
        (-64..64).contains(&axis),
        "expected an axis from -64 to 63, found {axis}"
    );
    let inverse = if axis < 0 {
        inverse_deviation(patch, &input, &(axis..0).collect::<Vec<_>>(), epsilon)
    } else {
        // The rank is unknown, so the axes from `axis` on are flattened, and come back as ones.
        let rows = patch.op_with("Flatten", &[&input], [Attribute::int("axis", axis)]);
        let (per_row, shape) = (
            inverse_deviation(patch, &rows, &[1], epsilon),
            patch.op("Shape", &[&input]),
        );
        let (kept, reduced) = (
            patch.slice(&shape, 0, 0, axis),
            patch.slice(&shape, 0, axis, i64::MAX),
        );
        let ones = patch.op_ints("Min", &reduced, &[&[1]]);
        let target = patch.concat(&[&kept, &ones], 0);
        patch.op("Reshape", &[&per_row, &target])
    };
    let normal = patch.op("Mul", &[&input, &inverse]);
    let output = patch.op("Mul", &[&normal, &scale]);
    Ok(vec![site.typed_like(1, &output), inverse])
}

fn inverse_deviation(patch: &mut Patch, values: &str, axes: &[i64], epsilon: f32) -> String {
    let (squares, epsilon) = (
        patch.op("Mul", &[values, values]),
        patch.scalar("epsilon", epsilon),
    );
    let variance = patch.reduce("ReduceMean", &squares, axes, true);
    let padded = patch.op("Add", &[&variance, &epsilon]);
    let deviation = patch.op("Sqrt", &[&padded]);
    patch.op("Reciprocal", &[&deviation])
}
