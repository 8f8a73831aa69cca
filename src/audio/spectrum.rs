//! Power spectra.

use rustfft::FftPlanner;
use rustfft::num_complex::Complex;

/// The one-sided spectrum, scaled so that its bins sum to the signal's mean square.
pub fn power(signal: &[f64]) -> Vec<f64> {
    let length = signal.len();
    let mut bins: Vec<Complex<f64>> = signal.iter().map(Complex::from).collect();
    FftPlanner::new()
        .plan_fft_forward(length)
        .process(&mut bins);
    let sides = |bin: usize| {
        if bin == 0 || 2 * bin == length {
            1.0
        } else {
            2.0
        }
    };
    (0..=length / 2)
        .map(|bin| sides(bin) * bins[bin].norm_sqr() / (length as f64).powi(2))
        .collect()
}
