//! The waveform between samples, as ONNX nodes: step 1 in true-peak mode.

use super::layout::Layout;
use crate::limiter::taps::{GAP_PAIRS, gap_taps};
use crate::onnx::Patch;

/// Raises each sample's magnitude to the highest point in the gaps on both sides of it.
pub fn raise(patch: &mut Patch, magnitudes: &str, audio: &str, layout: Layout) -> String {
    patch.within("between/", |patch| {
        let (gaps, time) = (gap_levels(patch, audio, layout), layout.time_axis as i64);
        let before = patch.slice(&gaps, time, 0, -1);
        let after = patch.slice(&gaps, time, 1, i64::MAX);
        let around = patch.op("Max", &[&before, &after]);
        patch.op("Max", &[magnitudes, &around])
    })
}

/// There is one gap more than there are frames.
fn gap_levels(patch: &mut Patch, audio: &str, layout: Layout) -> String {
    let mut pads = vec![0; 2 * layout.rank];
    for side in [0, layout.rank] {
        pads[side + layout.time_axis] = GAP_PAIRS as i64;
    }
    let padded = patch.op_ints("Pad", audio, &[&pads]);
    let last = 2 * GAP_PAIRS as i64 - 1;
    let shifted = |patch: &mut Patch, shift: i64| {
        let end = if shift == last {
            i64::MAX
        } else {
            shift - last
        };
        patch.slice(&padded, layout.time_axis as i64, shift, end)
    };
    let (mut sums, mut differences) = (Vec::new(), Vec::new());
    for pair in 0..GAP_PAIRS as i64 {
        let (before, after) = (shifted(patch, pair), shifted(patch, last - pair));
        sums.push(patch.op("Add", &[&before, &after]));
        differences.push(patch.op("Sub", &[&before, &after]));
    }
    let taps = gap_taps();
    let [half, even, odd] = [
        (&sums, taps.half),
        (&sums, taps.even),
        (&differences, taps.odd),
    ]
    .map(|(terms, taps)| {
        let point = patch.weighted_sum(terms.iter().cloned().zip(taps));
        patch.op("Abs", &[&point])
    });
    let quarter = patch.op("Add", &[&even, &odd]);
    patch.op("Max", &[&half, &quarter])
}
