//! Finds attention that is written in standard operators.

use super::masks::Mask;
use crate::onnx::{DataType, Index, Node, Types};

/// Scales and masks between the product and its Softmax. Exporters write up to three.
const MOST_STEPS: usize = 4;

/// `Softmax(q k × scale, under masks) v`, where k is transposed already.
pub struct Core<'a> {
    pub softmax: &'a Node,
    pub inputs: [&'a str; 3],
    /// None where the graph has scaled q or k itself.
    pub scale: Option<f64>,
    pub masks: Vec<Mask<'a>>,
    /// Whether a query that sees no key gives zeros.
    pub is_guarded: bool,
    pub output: &'a str,
    pub output_type: DataType,
}

impl<'a> Core<'a> {
    pub fn around(index: &Index<'a>, types: &Types, softmax: &'a Node) -> Option<Self> {
        let axis = softmax.int("axis").unwrap_or(-1);
        let is_last = || index.rank(softmax.input_at(0)) == Some(axis as usize + 1);
        (axis == -1 || axis >= 0 && is_last()).then_some(())?;

        let (first, scale, masks) = product_before(index, softmax.input_at(0), MOST_STEPS)?;
        let guarded = guarded(index, softmax);
        let (weights, second) = reader(index, guarded.unwrap_or(softmax.output_at(0)))?;
        let inputs = [first.input_at(0), first.input_at(1), second.input_at(1)];
        let is_activation = |name: &str| {
            let is_usual = [DataType::F32, DataType::F16, DataType::BF16].map(Some);
            // An 8-bit product would lose its type.
            let source = index.source_through(name, &["Transpose", "Reshape"]);
            is_usual.contains(&types.of(name))
                && index.constant(name).is_none()
                && index.written_by(source, "DequantizeLinear").is_none()
        };
        let has_rows = |mask: &Mask| index.rank(mask.tensor()) != Some(0);
        let is_core =
            second.is("MatMul") && second.input_at(0) == weights && masks.iter().all(has_rows);
        (is_core && inputs.into_iter().all(is_activation)).then_some(Self {
            softmax,
            inputs,
            scale,
            masks,
            is_guarded: guarded.is_some(),
            output: second.output_at(0),
            output_type: types.of(second.output_at(0))?,
        })
    }
}

/// The product of q and k that `scores` come from, with the scale and the masks on the way.
fn product_before<'a>(
    index: &Index<'a>,
    mut scores: &'a str,
    steps_left: usize,
) -> Option<(&'a Node, Option<f64>, Vec<Mask<'a>>)> {
    let node = loop {
        let node = index.producer(scores)?;
        // Scores that have another use would be stored all the same.
        let uses = index.consumers(scores).iter();
        let is_own_use = |reader: &&&Node| !reader.is("Shape") && !is_blind_test(index, reader);
        (uses.filter(is_own_use).count() == 1 && !index.is_output(scores)).then_some(())?;
        if !node.is_retyping() {
            break node;
        }
        scores = node.input_at(0);
    };
    if node.is("MatMul") {
        return Some((node, None, Vec::new()));
    }
    let earlier = |scores| product_before(index, scores, steps_left.checked_sub(1)?);
    if let Some((scores, factor)) = scaling(index, node) {
        let (product, scale, masks) = earlier(scores).filter(|found| found.2.is_empty())?;
        return Some((product, Some(scale.unwrap_or(1.0) * factor), masks));
    }
    let mut readings = Mask::applied_by(index, node).into_iter();
    readings.find_map(|(scores, mask)| {
        let (product, scale, masks) = earlier(scores)?;
        Some((product, scale, [masks, vec![mask]].concat()))
    })
}

/// Whether it only serves to find the queries whose best score is minus infinity.
fn is_blind_test(index: &Index, node: &Node) -> bool {
    let axes = node.ints("axes").map(<[i64]>::to_vec);
    let is_hidden =
        |test: &Node| test.is("Equal") && index.scalar(test.input_at(1)) == Some(f64::NEG_INFINITY);
    node.is("ReduceMax")
        && node.int("keepdims") != Some(0)
        && axes.or_else(|| index.integers(node.input_at(1))) == Some(vec![-1])
        && index
            .only_consumer(node.output_at(0))
            .is_some_and(is_hidden)
}

/// The weights after a Where that makes them zero for a query that sees no key.
fn guarded<'a>(index: &Index<'a>, softmax: &'a Node) -> Option<&'a str> {
    let weights = softmax.output_at(0);
    let readers = index.consumers(weights);
    let guard = readers.iter().find(|reader| reader.is("Where"))?;
    let test = index.producer(guard.input_at(0))?;
    let finds_blind = match index.producer(test.input_at(0))? {
        tested if test.is("IsNaN") => std::ptr::eq(tested, softmax) && readers.len() == 2,
        best => {
            let tests_scores = best.input_at(0) == softmax.input_at(0);
            is_blind_test(index, best) && tests_scores && readers.len() == 1
        }
    };
    let zeroes = index.scalar(guard.input_at(1)) == Some(0.0) && guard.input_at(2) == weights;
    (finds_blind && zeroes && !index.is_output(weights)).then(|| guard.output_at(0))
}

/// The one node that uses a tensor, and the name that it reads it by.
fn reader<'a>(index: &Index<'a>, mut tensor: &'a str) -> Option<(&'a str, &'a Node)> {
    loop {
        let node = index.only_consumer(tensor)?;
        if !node.is_retyping() {
            return Some((tensor, node));
        }
        tensor = node.output_at(0);
    }
}

/// The tensor that a node multiplies or divides by a constant, and the factor that this comes to.
fn scaling<'a>(index: &Index<'a>, node: &'a Node) -> Option<(&'a str, f64)> {
    let number = |position| {
        let constant = index.constant(node.input_at(position))?;
        // One of higher rank could add axes to the scores.
        constant.scalar().filter(|_| constant.dims().len() <= 1)
    };
    match (node.standard_op(), number(0), number(1)) {
        ("Div", None, Some(divisor)) => Some((node.input_at(0), divisor.recip())),
        ("Mul", None, Some(factor)) => Some((node.input_at(0), factor)),
        ("Mul", Some(factor), None) => Some((node.input_at(1), factor)),
        _ => None,
    }
}
