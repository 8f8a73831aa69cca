//! Five-level weights and their packed form.
//!
//! A 4-bit code is, from the high bit down: zeros to pass over (2 bits), sign, and magnitude (1 or
//! 8). Two codes share a byte, the first in the high half. A stream starts on a byte: it is a row
//! of a dense layer, or all of a convolution.

const MOST_ZEROS: u8 = 3;
/// How many weights the search for a scale looks at before it is refined on all.
const SAMPLE: usize = 1 << 16;

/// Calls `each` with every weight and its level, and returns how many were forced to +1 because the
/// format cannot hold a fourth zero in a row.
fn assign(weights: &[f32], stream: usize, scale: f32, mut each: impl FnMut(f32, i8)) -> u64 {
    let mut forced = 0;
    for stream in weights.chunks(stream) {
        let mut zeros = 0;
        for &weight in stream {
            let magnitude =
                i8::from(weight.abs() > 0.5 * scale) + 7 * i8::from(weight.abs() > 4.5 * scale);
            let is_forced = magnitude == 0 && zeros == MOST_ZEROS;
            zeros = if magnitude == 0 && !is_forced {
                zeros + 1
            } else {
                0
            };
            forced += u64::from(is_forced);
            each(
                weight,
                if weight < 0.0 { -magnitude } else { magnitude } + i8::from(is_forced),
            );
        }
    }
    forced
}

pub fn levels(weights: &[f32], stream: usize, scale: f32) -> (Vec<i8>, u64) {
    let mut levels = Vec::with_capacity(weights.len());
    let forced = assign(weights, stream, scale, |_, level| levels.push(level));
    (levels, forced)
}

/// The squared error at `scale`, and the scale that would be best for those same levels.
pub(super) fn fit(weights: &[f32], stream: usize, scale: f32) -> (f64, f32) {
    let (mut error, mut product, mut power) = (0.0, 0.0, 0.0);
    assign(weights, stream, scale, |weight, level| {
        let (weight, level) = (f64::from(weight), f64::from(level));
        error += (weight - level * f64::from(scale)).powi(2);
        product += weight * level;
        power += level * level;
    });
    (
        error,
        if product > 0.0 {
            (product / power) as f32
        } else {
            scale
        },
    )
}

/// The error has several minima, one where most weights are ±1 and one where most are ±8, so a grid
/// comes before the descent. Forced ones count throughout.
pub fn best_scale(weights: &[f32], stream: usize) -> f32 {
    let peak = weights
        .iter()
        .fold(1e-20f32, |peak, weight| peak.max(weight.abs()));
    let run = stream.min(SAMPLE / 16);
    let sample: Vec<f32> = weights
        .chunks(run)
        .step_by(weights.len().div_ceil(SAMPLE))
        .flatten()
        .copied()
        .collect();
    let sample_stream = if weights.len() <= SAMPLE { stream } else { run };
    let best_of = |scales: &mut dyn Iterator<Item = f32>| {
        let tried = scales.map(|scale| (fit(&sample, sample_stream, scale).0, scale));
        tried
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map_or(peak, |(_, scale)| scale)
    };
    let coarse = best_of(&mut (0..=16 * 14).map(|step| peak * (-step as f32 / 16.0).exp2()));
    let mut scale = best_of(&mut (-32..=32).map(|step| coarse * (step as f32 / 256.0).exp2()));
    let (mut error, mut next) = fit(weights, stream, scale);
    for _ in 0..4 {
        let (next_error, after) = fit(weights, stream, next);
        if next_error >= error {
            break;
        }
        (error, scale, next) = (next_error, next, after);
    }
    scale
}

/// A fourth zero in a row is stored as +1.
pub fn pack(levels: &[i8], stream: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    for stream in levels.chunks(stream) {
        let (mut codes, mut zeros) = (Vec::new(), 0);
        for &level in stream {
            if level == 0 && zeros < MOST_ZEROS {
                zeros += 1;
            } else {
                codes.push(
                    std::mem::take(&mut zeros) << 2
                        | u8::from(level < 0) << 1
                        | u8::from(level.abs() == 8),
                );
            }
        }
        codes.extend((zeros > 0).then_some(zeros << 2));
        bytes.extend(
            codes
                .chunks(2)
                .map(|pair| pair[0] << 4 | pair.get(1).unwrap_or(&0)),
        );
    }
    bytes
}

#[cfg(test)]
pub fn unpack(bytes: &[u8], stream: usize) -> Vec<i8> {
    let (mut levels, mut end) = (Vec::new(), stream);
    for code in bytes.iter().map(|byte| [byte >> 4, byte & 15]) {
        for code in code {
            levels.extend(
                std::iter::repeat_n(0, usize::from(code >> 2))
                    .chain([[1, 8, -1, -8][usize::from(code & 3)]]),
            );
        }
        if levels.len() >= end {
            levels.truncate(end);
            end += stream;
        }
    }
    levels
}
