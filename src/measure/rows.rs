//! Two sets of tensors side by side, to find where two graphs or two runners part.

use crate::audio::distance::Distance;
use crate::audio::finite;
use crate::backend::{Tensor, Tensors};
use serde::Serialize;

/// Two values agree if `|a - b| <= absolute + relative × |a|`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tolerance {
    pub absolute: f64,
    pub relative: f64,
}

impl Default for Tolerance {
    fn default() -> Self {
        Self {
            absolute: 1e-5,
            relative: 1e-5,
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub agrees: bool,
    pub shapes: [Vec<usize>; 2],
    /// The absolute tolerance that would pass. None if the shapes differ or a value is NaN.
    pub largest_error: Option<f64>,
    pub error_to_signal_db: Option<f64>,
    pub values_apart: u64,
}

/// A row for each name in `order` that both sides have.
pub fn rows(order: &[String], a: &Tensors, b: &Tensors, tolerance: Tolerance) -> Vec<Row> {
    order
        .iter()
        .filter_map(|name| Some(row(name, a.get(name)?, b.get(name)?, tolerance)))
        .collect()
}

fn row(name: &str, a: &Tensor, b: &Tensor, tolerance: Tolerance) -> Row {
    let mut row = Row {
        name: name.into(),
        agrees: false,
        shapes: [a, b].map(|side| side.shape().into()),
        largest_error: None,
        error_to_signal_db: None,
        values_apart: 0,
    };
    if a.shape() == b.shape() {
        // Masks hold infinities, which agree with themselves.
        let (a, b): (Vec<f64>, Vec<f64>) = a
            .to_f64()
            .into_iter()
            .zip(b.to_f64())
            .filter(|(a, b)| a.is_finite() || a != b)
            .unzip();
        let agree = |(a, b): &(&f64, &f64)| {
            a.is_finite() && (*a - *b).abs() <= tolerance.absolute + tolerance.relative * a.abs()
        };
        let distance = Distance::between(&a, &b);
        row.values_apart = distance.count - a.iter().zip(&b).filter(agree).count() as u64;
        row.agrees = row.values_apart == 0;
        (row.largest_error, row.error_to_signal_db) = (
            finite(distance.largest),
            finite(distance.error_to_signal_db()),
        );
    }
    row
}
