//! A formula for a size, as nodes that compute it.

use super::extent::{Extent, Factor};
use crate::onnx::Patch;

impl Extent {
    /// As int64 nodes, with every open size at `variable`. A fixed one is `[1]`.
    pub fn emit(&self, patch: &mut Patch, variable: &str) -> String {
        let mut sum = None::<String>;
        for (factors, &times) in &self.0 {
            let mut term = patch.ints(&[times]);
            for factor in factors {
                let value = match factor {
                    Factor::Open { .. } => variable.into(),
                    Factor::Quotient(dividend, divisor) => {
                        let dividend = dividend.emit(patch, variable);
                        patch.op_ints("Div", &dividend, &[&[*divisor]])
                    }
                };
                term = patch.op("Mul", &[&value, &term]);
            }
            sum = Some(sum.map_or(term.clone(), |sum| patch.op("Add", &[&sum, &term])));
        }
        sum.unwrap_or_else(|| patch.ints(&[0]))
    }
}
