//! A Col2Im along one axis, which is the overlap-add of an inverse STFT.

use super::site::Site;
use crate::passes::overlap::{MOST_PIECES, Overlap};
use anyhow::{Context, Result, bail, ensure};

pub(super) fn body(site: &mut Site) -> Result<Vec<String>> {
    let (node, index) = (site.node, site.index);
    let block = index.list(node.input_at(2));
    let block: Option<Vec<i64>> = block.and_then(|sizes| sizes.into_iter().collect());
    let block = block.context("its block shape is not constant")?;
    let rank = block.len();
    let image = index.list(node.input_at(1)).unwrap_or(vec![None; rank]);
    let setting = |name: &str, at: usize, usual: i64| {
        let value = node.ints(name).and_then(|values| values.get(at));
        value.copied().unwrap_or(usual)
    };
    let pads = |axis: usize| [axis, axis + rank].map(|at| setting("pads", at, 0));
    let is_flat =
        |axis: usize| block[axis] == 1 && image.get(axis) == Some(&Some(1)) && pads(axis) == [0, 0];
    let (flat, long): (Vec<usize>, Vec<usize>) = (0..rank).partition(|&axis| is_flat(axis));
    let [axis] = long[..] else {
        bail!("the lowering takes one that runs along exactly one axis");
    };
    let (frame, hop, start) = (block[axis], setting("strides", axis, 1), pads(axis)[0]);
    ensure!(
        setting("dilations", axis, 1) == 1,
        "the lowering takes none that is dilated"
    );
    let is_sound = |size: i64| (1..=i32::MAX.into()).contains(&size);
    ensure!(
        is_sound(frame) && is_sound(hop) && start >= 0,
        "its block, stride or padding is out of range"
    );
    let overlap = Overlap { frame, hop };
    let pieces = overlap.pieces();
    ensure!(
        pieces <= MOST_PIECES,
        "{pieces} blocks overlap, and the lowering takes up to {MOST_PIECES}"
    );

    let (columns, patch) = (site.computed_input(0)?, &mut *site.patch);
    let rows = patch.transpose(&columns, &[0, 2, 1]);
    let rows = patch.op_ints("Reshape", &rows, &[&[0, 0, -1, frame]]);
    let padded = overlap.add(patch, &rows);
    let length = patch.slice(node.input_at(1), 0, axis as i64, axis as i64 + 1);
    let (start, last_axis) = (patch.ints(&[start]), patch.ints(&[2]));
    let end = patch.op("Add", &[&start, &length]);
    let mut result = patch.op("Slice", &[&padded, &start, &end, &last_axis]);
    if !flat.is_empty() {
        let axes = Vec::from_iter(flat.iter().map(|&axis| axis as i64 + 2));
        result = patch.op_ints("Unsqueeze", &result, &[&axes]);
    }
    Ok(vec![site.typed_like(0, &result)])
}
