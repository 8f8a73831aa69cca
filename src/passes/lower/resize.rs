//! Resize. TensorRT-RTX has the operator, but fails on it after a recurrent layer.
//!
//! With a whole scale, each place of the input gives so many of the output. Every one of those is a
//! fixed mix of that place and its two neighbours.

use super::site::Site;
use crate::onnx::{Attribute, DataType, Sizes, TensorProto};
use anyhow::{Context, Result, bail, ensure};

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    site.require_recurrence()?;
    let (node, sizes) = (site.node, Sizes::proven(site.index.graph));
    let rank = sizes
        .shape(node.input_at(0))
        .context("its rank is unknown")?
        .len();
    let scales: Option<Vec<_>> = (0..rank).map(|axis| sizes.scale(node, axis)).collect();
    let times = match scales.as_deref() {
        Some([others @ .., [times, 1]]) if others.iter().all(|it| *it == [1, 1]) => *times,
        _ => bail!("it does more than make its last axis a whole number of times as long"),
    };
    let centre = match node.text("coordinate_transformation_mode") {
        Some(b"asymmetric") => 0.0,
        None | Some(b"half_pixel" | b"pytorch_half_pixel" | b"half_pixel_symmetric") => 0.5,
        _ => bail!("its places depend on the length"),
    };
    ensure!(node.text("mode") != Some(b"cubic"), "it is cubic");
    let source = |place: i64| {
        let exact = (place as f64 + centre) / times as f64 - centre;
        match node.text("nearest_mode") {
            _ if node.text("mode") == Some(b"linear") => exact,
            Some(b"floor") => exact.floor(),
            Some(b"ceil") => exact.ceil(),
            Some(b"round_prefer_ceil") => (exact + 0.5).floor(),
            _ => (exact - 0.5).ceil(),
        }
    };

    let (input, patch, time) = (site.computed_input(0)?, &mut *site.patch, rank as i64 - 1);
    let mut mixed = None::<String>;
    for offset in [-1, 0, 1] {
        let share = |place| (1.0 - (source(place) - offset as f64).abs()).max(0.0);
        let shares = Vec::from_iter((0..times).map(share));
        if shares.iter().all(|&it| it == 0.0) {
            continue;
        }
        let mut neighbours = input.clone();
        if offset != 0 {
            let mut pads = vec![0; 2 * rank];
            pads[if offset < 0 { rank } else { 2 * rank } - 1] = 1;
            let pads = patch.ints(&pads);
            let padded = patch.op_with("Pad", &[&input, &pads], [Attribute::text("mode", "edge")]);
            neighbours = patch.shifted(&padded, time, offset.max(0), 1);
        }
        let column = patch.op_ints("Unsqueeze", &neighbours, &[&[time + 1]]);
        let shares = TensorProto::from_floats(DataType::F32, &[times], &shares)?;
        let shares = patch.constant("shares", shares);
        let term = patch.op("Mul", &[&column, &shares]);
        mixed = Some(mixed.map_or(term.clone(), |sum| patch.op("Add", &[&sum, &term])));
    }
    let (mixed, mut shape) = (mixed.context("it has no places")?, vec![0; rank]);
    shape[rank - 1] = -1;
    let result = patch.op_ints("Reshape", &mixed, &[&shape]);
    Ok(vec![site.typed_like(0, &result)])
}
