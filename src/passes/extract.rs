//! Cuts a graph at named tensors, and keeps the half after them or the half before.
//!
//! A tensor is given as `NAME`, or with its shape as `NAME:1x192x-1`, where -1 is an open axis.

use crate::onnx::{Dim, Graph, Index, Model, Node, Size, Types, ValueInfo, keeps_shape};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;

const BATCH: &str = "batch";
/// How many operators may stand between a tensor and the layer that shows its sizes.
const MOST_STEPS: usize = 4;

/// Makes the tensors inputs, and drops what the outputs then no longer need.
pub fn from(model: &mut Model, tensors: &[String]) -> Result<()> {
    let cuts = describe(&model.graph, tensors)?;
    let (mut graph, mut taken) = (model.graph.clone(), model.graph.all_names());
    let is_cut = |name: &str| cuts.iter().any(|cut| cut.name == name);
    if let Some(output) = graph.output.iter().find(|output| is_cut(output.name())) {
        bail!("{:?} is an output, so nothing follows it", output.name());
    }
    // A node may still be needed for another of its outputs.
    for name in graph.node.iter_mut().flat_map(|node| &mut node.output) {
        if is_cut(name) {
            while !taken.insert(name.clone()) {
                name.push_str("_unused");
            }
        }
    }
    graph.input.retain(|input| !is_cut(input.name()));
    let inputs = cuts.iter().map(|cut| cut.info.clone());
    graph.input.splice(0..0, inputs);
    prune(&mut graph);
    for cut in &cuts {
        ensure!(
            graph.input.contains(&cut.info),
            "no output needs {:?} once the graph is cut",
            cut.name
        );
        cut.require_shape()?;
    }
    settle_outputs(&mut graph);
    replace(model, graph)
}

/// Makes the tensors the outputs, as `from` takes them, and drops what they do not need.
pub fn to(model: &mut Model, tensors: &[String]) -> Result<()> {
    let cuts = describe(&model.graph, tensors)?;
    let mut graph = model.graph.clone();
    graph.output = cuts.into_iter().map(|cut| cut.info).collect();
    prune(&mut graph);
    replace(model, graph)
}

fn replace(model: &mut Model, graph: Graph) -> Result<()> {
    let mut half = model.clone();
    half.graph = graph;
    half.validate()?;
    *model = half;
    Ok(())
}

fn prune(graph: &mut Graph) {
    let mut needed = graph.prune(|_| false);
    graph.input.retain(|input| needed.contains(input.name()));
    graph.sparse_initializer.retain(|sparse| {
        let mut values = sparse.values.iter();
        values.any(|values| needed.contains(values.name()))
    });
    for binding in graph.input.iter().chain(&graph.output) {
        needed.remove(binding.name());
    }
    graph.value_info.retain(|info| needed.contains(info.name()));
}

/// Fixes the axes of the outputs that the source leaves open for no reason, as Piper does.
fn settle_outputs(graph: &mut Graph) {
    let index = Index::new(graph);
    let settled = |output: &ValueInfo| {
        let (name, declared) = (output.name(), output.dims().unwrap_or_default());
        let dim = |(axis, size): (usize, &Size)| match size {
            Some(size) => Dim::Fixed(*size as u64),
            None => declared.get(axis).cloned().unwrap_or(Dim::UNNAMED),
        };
        let dims = Vec::from_iter(index.sizes(name)?.iter().enumerate().map(dim));
        Some(ValueInfo::tensor(name, output.element_type()?, Some(&dims)))
    };
    let outputs = graph.output.iter();
    graph.output = Vec::from_iter(outputs.map(|it| settled(it).unwrap_or_else(|| it.clone())));
}

/// A tensor as a binding.
struct Cut {
    name: String,
    info: ValueInfo,
    /// Whether its shape is the caller's, or that of an input.
    is_given: bool,
}

impl Cut {
    /// An open axis of channels would be taken for time, or be given a wrong size.
    fn require_shape(&self) -> Result<()> {
        let is_time = |dim: &&Dim| matches!(dim, Dim::Open(name) if name != BATCH);
        let found = match self.info.dims() {
            Some(dims) if self.is_given || dims.iter().filter(is_time).count() < 2 => return Ok(()),
            Some(dims) => format!("only {}", Dim::list(&dims)),
            None => "nothing".into(),
        };
        bail!(
            "the graph shows {found} of the shape of {:?}; give it after the name, with -1 for time, as in {}:1x192x-1",
            self.name,
            self.name
        )
    }
}

fn describe(graph: &Graph, tensors: &[String]) -> Result<Vec<Cut>> {
    ensure!(!tensors.is_empty(), "expected a tensor to cut at");
    let (index, types) = (Index::new(graph), Types::infer(graph));
    let mut cuts: Vec<Cut> = Vec::new();
    for text in tensors {
        let (name, given) = parse(graph, text)?;
        ensure!(
            cuts.iter().all(|cut| cut.name != name),
            "{name:?} is named twice"
        );
        ensure!(index.constant(name).is_none(), "{name:?} is a constant");
        let data_type = types.of(name);
        let data_type = data_type
            .with_context(|| format!("the graph does not show the element type of {name:?}"))?;
        let input = graph.input.iter().find(|input| input.name() == name);
        let shown = shown_sizes(&index, name);
        let dims = match (&given, input) {
            (Some(given), _) => {
                require_fit(name, given, shown.as_deref())?;
                let open = given.iter().filter(|size| size.is_none()).count();
                let first = if open > 1 {
                    Some(Dim::Open(BATCH.into()))
                } else {
                    first_axis(&index, name, given)
                };
                Some(named(given, first, cuts.len()))
            }
            (None, Some(input)) => input.dims(),
            (None, None) => {
                shown.map(|sizes| named(&sizes, first_axis(&index, name, &sizes), cuts.len()))
            }
        };
        cuts.push(Cut {
            name: name.into(),
            info: ValueInfo::tensor(name, data_type, dims.as_deref()),
            is_given: given.is_some() || input.is_some(),
        });
    }
    Ok(cuts)
}

/// A name may have a colon of its own.
fn parse<'t>(graph: &Graph, text: &'t str) -> Result<(&'t str, Option<Vec<Size>>)> {
    let defined: HashSet<&str> = graph.defined().collect();
    if defined.contains(text) {
        return Ok((text, None));
    }
    let Some((name, shape)) = text.rsplit_once(':').filter(|it| defined.contains(it.0)) else {
        match graph.node.iter().find(|node| node.name() == text) {
            Some(node) => bail!("{text:?} is a node; its tensor is {:?}", node.output_at(0)),
            None => bail!("the graph has no tensor {text:?}"),
        }
    };
    let size = |size: &str| match size.parse::<i32>().ok()? {
        -1 => Some(None),
        size => (size > 0).then_some(Some(size.into())),
    };
    let sizes: Option<_> = shape.split('x').map(size).collect();
    let sizes = sizes.with_context(|| format!("expected a shape such as 1x192x-1 in {text:?}"))?;
    Ok((name, Some(sizes)))
}

fn require_fit(name: &str, given: &[Size], shown: Option<&[Size]>) -> Result<()> {
    let agrees = |(a, b): (&Size, &Size)| a.zip(*b).is_none_or(|(a, b)| a == b);
    match shown {
        Some(shown) if shown.len() != given.len() || !given.iter().zip(shown).all(agrees) => {
            let size = |size: &Size| size.unwrap_or(-1).to_string();
            let shape = Vec::from_iter(shown.iter().map(size)).join("x");
            bail!("the shape given for {name:?} contradicts the graph, which shows {shape}")
        }
        _ => Ok(()),
    }
}

/// Whether the graph both takes and gives a batch of any size.
fn has_open_batch(graph: &Graph) -> bool {
    let is_open = |info: &ValueInfo| matches!(info.dims().as_deref(), Some([Dim::Open(_), _, ..]));
    let is_fixed = |info: &ValueInfo| matches!(info.dims().as_deref(), Some([Dim::Fixed(_), ..]));
    graph.fed_inputs().into_iter().any(is_open) && !graph.output.first().is_some_and(is_fixed)
}

/// Whether a tensor is laid out as a recurrent layer has it, with time before the batch.
pub fn is_time_first(index: &Index, tensor: &str) -> bool {
    let keeps_first_axis = |node: &&Node| match node.standard_op() {
        "Transpose" => matches!(node.ints("perm"), Some([0, ..])),
        op => !op.starts_with("Conv"),
    };
    let writer = |name: &str| index.producer(name).filter(keeps_first_axis);
    let writers = std::iter::successors(writer(tensor), |node| writer(node.input_at(0)));
    let readers = index.consumers(tensor).iter().copied();
    let readers = readers.filter(|node| node.input_at(0) == tensor);
    writers
        .take(4 * MOST_STEPS)
        .chain(readers)
        .any(Node::is_recurrent)
}

/// What an open first axis becomes, if it is the batch.
fn first_axis(index: &Index, tensor: &str, sizes: &[Size]) -> Option<Dim> {
    match sizes {
        [] | [_] => None,
        _ if is_time_first(index, tensor) => None,
        _ if has_open_batch(index.graph) => Some(Dim::Open(BATCH.into())),
        [_, rest @ ..] => rest.contains(&None).then_some(Dim::Fixed(1)),
    }
}

/// Each time axis gets its own name, since TensorRT holds axes of one name to one size.
fn named(sizes: &[Size], batch: Option<Dim>, number: usize) -> Vec<Dim> {
    let dim = |(axis, size): (usize, &Size)| match (size, &batch) {
        (Some(size), _) => Dim::Fixed(*size as u64),
        (None, Some(batch)) if axis == 0 => batch.clone(),
        (None, _) => Dim::Open(format!("cut{number}_axis{axis}")),
    };
    sizes.iter().enumerate().map(dim).collect()
}

/// From what writes the tensor, and from the layers that read it.
fn shown_sizes(index: &Index, tensor: &str) -> Option<Vec<Size>> {
    sizes_within(index, tensor, MOST_STEPS)
}

fn sizes_within(index: &Index, tensor: &str, steps: usize) -> Option<Vec<Size>> {
    let mut sizes = index.sizes(tensor);
    let readers = index.consumers(tensor).iter();
    for reader in readers.filter(|reader| steps > 0 && reader.input_at(0) == tensor) {
        let rank = sizes.as_ref().map(Vec::len);
        if let Some(taken) = taken_by(index, reader, rank, steps - 1) {
            let sizes = sizes.get_or_insert_with(|| taken.clone());
            for (size, taken) in sizes.iter_mut().zip(taken) {
                *size = size.or(taken);
            }
        }
    }
    sizes
}

/// What a node demands of its first input.
fn taken_by(index: &Index, node: &Node, rank: Option<usize>, steps: usize) -> Option<Vec<Size>> {
    let weights = index.sizes(node.input_at(1)).unwrap_or_default();
    let (rank, axis, size) = match (node.standard_op(), &weights[..]) {
        ("Conv", &[_, Some(each), _, ..]) => {
            let channels = each.checked_mul(node.int("group").unwrap_or(1));
            (weights.len(), 1, channels.filter(|&it| it > 0))
        }
        ("ConvTranspose", &[channels, _, _, ..]) => (weights.len(), 1, channels),
        ("LSTM" | "GRU" | "RNN", &[_, _, width]) => (3, 2, width),
        ("MatMul", &[width, _]) => (rank?, rank?.checked_sub(1)?, width),
        ("Transpose", _) => {
            let (order, after) = (
                node.ints("perm")?,
                sizes_within(index, node.output_at(0), steps)?,
            );
            let size = |axis| *after.get(order.iter().position(|&it| it == axis)?)?;
            return Some((0..order.len() as i64).map(size).collect());
        }
        (op, _) if keeps_shape(op) => {
            return sizes_within(index, node.output_at(0), steps);
        }
        _ => return None,
    };
    let mut sizes = vec![None; rank];
    sizes[axis] = size;
    Some(sizes)
}
