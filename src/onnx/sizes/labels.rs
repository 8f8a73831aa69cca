//! The axes of a MatMul, a Gemm or an Einsum, named as an Einsum names them.

use super::table::Sizes;
use crate::onnx::Node;

/// Axes that have one label are aligned. Those that the output lacks are summed over.
pub struct Labels {
    pub inputs: Vec<Vec<u8>>,
    pub output: Vec<u8>,
}

/// For leading axes that broadcast, by their place from the last of them. No letter is so low.
fn leading(count: usize) -> impl Iterator<Item = u8> {
    (0..count.min(b'A'.into()) as u8).rev()
}

impl Sizes {
    /// None for a node that is malformed, or takes a diagonal.
    pub fn labels(&self, node: &Node) -> Option<Labels> {
        let rank = |position| Some(self.shape(node.input_at(position))?.len());
        let equation = match node.standard_op() {
            "Einsum" => String::from_utf8_lossy(node.text("equation")?).replace(' ', ""),
            "Gemm" => {
                let side = |name, plain, turned| match node.int(name) {
                    Some(1) => turned,
                    _ => plain,
                };
                let (left, right) = (side("transA", "ik", "ki"), side("transB", "kj", "jk"));
                format!("{left},{right}->ij")
            }
            _ => match [rank(0)?, rank(1)?] {
                [1, 1] => "k,k->",
                [1, _] => "k,...kj->...j",
                [_, 1] => "...ik,k->...i",
                _ => "...ik,...kj->...ij",
            }
            .into(),
        };
        let (terms, result) = equation.split_once("->")?;
        let spelt = |term: &str, count: usize| match term.split_once("...") {
            Some((start, end)) => {
                Vec::from_iter(start.bytes().chain(leading(count)).chain(end.bytes()))
            }
            None => term.into(),
        };
        let (mut inputs, mut most_leading) = (Vec::new(), 0);
        for (position, term) in terms.split(',').enumerate() {
            let count = rank(position)?.checked_sub(term.replace("...", "").len())?;
            let labels = spelt(term, count);
            let is_distinct = (0..labels.len()).all(|at| !labels[..at].contains(&labels[at]));
            (is_distinct && labels.len() == rank(position)?).then_some(())?;
            inputs.push(labels);
            most_leading = most_leading.max(count);
        }
        let output = spelt(result, most_leading);
        Some(Labels { inputs, output })
    }
}
