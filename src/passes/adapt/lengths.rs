//! Computes an input that holds another's length from that one's shape, so that it is right for
//! every window and step. The masks that are made from it then hide nothing, and become constants.

use super::{MOVES, replace_input};
use crate::onnx::{DataType, Dim, Index, Model, Node, Patch, Sizes, TensorProto, ValueInfo};
use crate::time::time_axis_of;
use anyhow::Result;
use std::collections::BTreeMap;

/// Each input that is filled in, with the input whose length it holds.
pub type Lengths = BTreeMap<String, String>;

/// Beside `MOVES`, what a length stays a length through, if the other operands are constant.
const SCALES: [&str; 8] = [
    "Add",
    "Ceil",
    "Div",
    "Floor",
    "Gather",
    "Mul",
    "ReduceMax",
    "Sub",
];

/// `is_open` is false for an input that the caller wants to give.
pub fn fill(model: &mut Model, is_open: impl Fn(&str) -> bool) -> Result<Lengths> {
    let (index, graph) = (Index::new(&model.graph), &model.graph);
    let inputs = graph.fed_inputs().into_iter();
    let found = Vec::from_iter(inputs.filter_map(|input| {
        let is_given = is_open(input.name()) && !graph.is_state_input(input.name());
        let dims = input.dims().filter(|_| is_given)?;
        let mut sizes = dims.iter().enumerate();
        let is_one_number =
            sizes.all(|(axis, dim)| dim.fixed().map_or(axis == 0, |size| size == 1));
        let (signal, masks) = is_one_number.then(|| signal_of(&index, input.name()))??;
        counts_its_steps(model, input, signal, &masks).then(|| (input.clone(), signal.clone()))
    }));
    if found.is_empty() {
        return Ok(Lengths::new());
    }
    // Sizes are known only for a list of a fixed length, and so not for a batch of them.
    let mut for_one_signal = model.clone();
    for (input, signal) in &found {
        compute(&mut for_one_signal, input, signal, false)?;
        compute(model, input, signal, true)?;
    }
    open_masks(model, &Sizes::proven(&for_one_signal.graph))?;
    let names = found
        .iter()
        .map(|it| (it.0.name().into(), it.1.name().into()));
    Ok(names.collect())
}

/// The Range that counts the places which a node compares with a bound, that bound, and what the
/// node gives for a place under it.
fn compared<'a>(index: &Index<'a>, node: &'a Node) -> Option<(&'a Node, &'a str, bool)> {
    let (places, is_under) = match node.standard_op() {
        "Less" => (0, true),
        "Greater" => (1, true),
        "GreaterOrEqual" => (0, false),
        "LessOrEqual" => (1, false),
        _ => return None,
    };
    let [places, bound] =
        [places, 1 - places].map(|it| index.source_through(node.input_at(it), &MOVES));
    let range = index.written_by(places, "Range")?;
    let counts = [0, 2].map(|at| index.scalar(range.input_at(at))) == [Some(0.0), Some(1.0)];
    counts.then_some((range, bound, is_under))
}

/// Whether a comparison is shown to hide nothing. None if its sides have no formulas.
fn hides_nothing(index: &Index, sizes: &Sizes, node: &Node) -> Option<bool> {
    let (range, bound, _) = compared(index, node)?;
    let [Some(bound)] = &sizes.list(bound)?[..] else {
        return None;
    };
    Some(sizes.shape(range.output_at(0))?.first()?.is_at_most(bound))
}

/// A length may be in other units, such as samples. Its `masks` would then hide most of the signal.
fn counts_its_steps(model: &Model, input: &ValueInfo, signal: &ValueInfo, masks: &[&str]) -> bool {
    let mut trial = model.clone();
    compute(&mut trial, input, signal, false).is_ok() && {
        let (index, sizes) = (Index::new(&trial.graph), Sizes::proven(&trial.graph));
        let shown = masks
            .iter()
            .filter_map(|it| hides_nothing(&index, &sizes, index.producer(it)?));
        shown.min() == Some(true)
    }
}

/// The input whose length this one holds, and the masks in which it bounds a count of places. The
/// number of those must be open.
fn signal_of<'a>(index: &Index<'a>, input: &str) -> Option<(&'a ValueInfo, Vec<&'a str>)> {
    let comes_from_it = |tensor: &str| {
        let earlier = |tensor: &&str| {
            let node = index.producer(tensor)?;
            let mut computed = node.inputs().filter(|it| index.constant(it).is_none());
            let (first, op) = (computed.next()?, node.standard_op());
            (MOVES.contains(&op) || SCALES.contains(&op) && computed.next().is_none())
                .then_some(first)
        };
        std::iter::successors(Some(tensor), earlier).last() == Some(input)
    };
    let bounds = index
        .graph
        .node
        .iter()
        .filter_map(|node| Some((compared(index, node)?, node.output_at(0))));
    let (bounds, masks): (Vec<_>, _) = bounds.filter(|(it, _)| comes_from_it(it.1)).unzip();
    let sizes = (!bounds.is_empty()).then(|| Sizes::proven(index.graph))?;
    let count = |range: &Node| sizes.shape(range.output_at(0))?.first();
    bounds
        .iter()
        .find(|it| count(it.0).is_none_or(|count| count.fixed().is_none()))?;

    let length = |signal: &ValueInfo| {
        let axis = time_axis_of(&signal.dims().filter(|dims| dims.len() > 1)?);
        let size = sizes.shape(signal.name())?.get(axis)?;
        (axis > 0 && size.fixed().is_none() && !index.graph.is_state_input(signal.name()))
            .then_some(size)
    };
    let signals = index
        .graph
        .fed_inputs()
        .into_iter()
        .filter(|it| length(it).is_some());
    let unscaled = Vec::from_iter(bounds.iter().filter(|it| it.1 == input));
    // A count that follows from the shapes alone says whose length it is.
    let is_free = |range: &Node| comes_from_it(range.input_at(1));
    let fits = |signal: &&ValueInfo| {
        let mut counts = unscaled.iter().filter(|it| !is_free(it.0)).peekable();
        counts.peek().is_none() || counts.any(|it| count(it.0) == length(signal))
    };
    signals
        .filter(fits)
        .min_by_key(|it| !input.starts_with(it.name()))
        .zip(Some(masks))
}

fn compute(model: &mut Model, input: &ValueInfo, signal: &ValueInfo, for_each: bool) -> Result<()> {
    let (dims, index) = (input.dims().unwrap_or_default(), Index::new(&model.graph));
    let axis = time_axis_of(&signal.dims().unwrap_or_default()) as i64;
    let data_type = input.element_type().unwrap_or(DataType::I64);
    let is_longest =
        |node: &&Node| index.source_through(node.input_at(0), &["Identity"]) == input.name();
    let longest = model.graph.nodes_of("ReduceMax").filter(is_longest);
    let longest = Vec::from_iter(
        longest.filter_map(|it| Some((it.output_at(0).to_owned(), index.rank(it.output_at(0))?))),
    );
    replace_input(model, input.name(), Vec::new(), |patch| {
        let shape = patch.op("Shape", &[signal.name()]);
        let length = patch.slice(&shape, 0, axis, axis + 1);
        let length = patch.convert(&length, DataType::I64, data_type);
        for (name, rank) in longest {
            let same = patch.op_ints("Reshape", &length, &[&vec![1; rank]]);
            patch.bind(&same, &name);
        }
        let own = patch.op_ints("Reshape", &length, &[&vec![1; dims.len()]]);
        if !for_each || dims.first().is_none_or(|dim| *dim == Dim::Fixed(1)) {
            return Ok(own);
        }
        let (batch, rest) = (
            patch.slice(&shape, 0, 0, 1),
            patch.ints(&vec![1; dims.len() - 1]),
        );
        let rows = match dims.len() {
            1 => batch,
            _ => patch.concat(&[&batch, &rest], 0),
        };
        Ok(patch.op("Expand", &[&own, &rows]))
    })
}

fn open_masks(model: &mut Model, sizes: &Sizes) -> Result<()> {
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(model, "unmasked/"));
    let constant = |node| {
        let (.., is_under) = compared(&index, node)?;
        hides_nothing(&index, sizes, node)?.then_some((node, is_under))
    };
    for (node, value) in model.graph.node.iter().filter_map(constant) {
        let mut mask = patch.constant(
            "value",
            TensorProto::from_bytes(DataType::BOOL, &[], vec![value.into()]),
        );
        for operand in node.inputs() {
            let shape = patch.op("Shape", &[operand]);
            mask = patch.op("Expand", &[&mask, &shape]);
        }
        patch.bind(&mask, node.output_at(0));
    }
    patch.apply_if_any(model).map(drop)
}
