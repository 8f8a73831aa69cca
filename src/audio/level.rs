//! Levels in decibels, and values that are not finite.

/// The amplitude ratio for a level.
pub fn from_decibels(level: f64) -> f64 {
    10f64.powf(level / 20.0)
}

/// The level of a power ratio.
pub fn power_to_decibels(ratio: f64) -> f64 {
    10.0 * ratio.log10()
}

/// JSON has no infinity.
pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

pub fn decibels(value: Option<f64>) -> String {
    value.map_or("none".into(), |value| {
        format!("{:.2} dB", rounded(value, 2))
    })
}

/// For printing: a small negative value becomes zero, with no sign.
pub fn rounded(value: f64, decimals: i32) -> f64 {
    let is_zero = value.abs() * 10f64.powi(decimals) <= 0.5;
    if is_zero { 0.0 } else { value }
}

pub fn first_non_finite(samples: &[f32]) -> Option<usize> {
    // The fold has no early exit, so the usual case is one vectorised pass.
    let all_finite = samples
        .iter()
        .fold(true, |finite, sample| finite & sample.is_finite());
    if all_finite {
        None
    } else {
        samples.iter().position(|sample| !sample.is_finite())
    }
}
