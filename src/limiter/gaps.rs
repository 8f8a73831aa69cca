//! The points between samples that a true peak is read from, and their weights.

const KAISER_BETA: f64 = 4.0;

/// Points in the gap between two samples, at which the waveform is interpolated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grid {
    Quarters,
    /// The odd ones, which lie between the quarters.
    Eighths,
}

/// The weights of the pairs of samples around a gap, from the outermost pair inwards.
///
/// The points at `f` and `1 - f` mirror each other, so they are `even ± odd`, and the larger of
/// their magnitudes is `|even| + |odd|`.
#[derive(Clone)]
pub struct Mirrored {
    /// On a pair's sum.
    pub even: Vec<f32>,
    /// On a pair's difference. The point at 1/2 is its own mirror, and has none.
    pub odd: Vec<f32>,
}

#[derive(Clone)]
pub struct GapTaps {
    pub grid: Grid,
    pub points: [Mirrored; 2],
}

impl Grid {
    /// The samples on each side of a gap that its points are interpolated from.
    pub const fn pairs(self) -> usize {
        match self {
            Self::Quarters => 6,
            Self::Eighths => 8,
        }
    }

    /// Up to the middle of the gap. The rest mirror these.
    pub fn fractions(self) -> [f64; 2] {
        match self {
            Self::Quarters => [0.5, 0.25],
            Self::Eighths => [0.375, 0.125],
        }
    }

    pub fn taps(self) -> GapTaps {
        let mirrored = |fraction: f64| {
            let weights = self.interpolator(fraction);
            let folded = |sign: f64| {
                let pairs = weights.iter().zip(weights.iter().rev()).take(self.pairs());
                pairs
                    .map(|(before, after)| ((before + sign * after) / 2.0) as f32)
                    .collect()
            };
            Mirrored {
                even: folded(1.0),
                odd: if fraction < 0.5 {
                    folded(-1.0)
                } else {
                    Vec::new()
                },
            }
        };
        GapTaps {
            grid: self,
            points: self.fractions().map(mirrored),
        }
    }

    /// The weights of the samples around a gap, for the point `fraction` of the way across it.
    pub fn interpolator(self, fraction: f64) -> Vec<f64> {
        let weight = |at: usize| {
            let distance = at as f64 - (self.pairs() - 1) as f64 - fraction;
            let angle = std::f64::consts::PI * distance;
            let taper = (1.0 - (distance / self.pairs() as f64).powi(2)).sqrt();
            angle.sin() / angle * bessel_i0(KAISER_BETA * taper)
        };
        let sum: f64 = (0..2 * self.pairs()).map(weight).sum();
        (0..2 * self.pairs()).map(|at| weight(at) / sum).collect()
    }
}

/// Twenty terms of its series reach float64's precision for arguments up to `KAISER_BETA`.
fn bessel_i0(x: f64) -> f64 {
    (1..=20).rev().fold(1.0, |sum, term| {
        1.0 + sum * (x / (2.0 * f64::from(term))).powi(2)
    })
}
