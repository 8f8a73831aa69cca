//! What the walk shows of a whole model.

use super::branches::decided;
use super::inputs::Inputs;
use super::positions::Positions;
use super::scope::{Along, Scope};
use super::units::{Hop, MOST_PERIOD, Reach, SLACK};
use super::walk::{Course, Flaw, Noise, Walk};
use crate::onnx::{Model, Node, ValueInfo, axis_in};
use std::collections::HashMap;

/// How an output relates to the latents, for every input.
#[derive(Clone, Debug)]
pub struct Timing {
    /// Its places for each latent.
    pub rate: Option<f64>,
    /// Or else which node makes it unbounded, and how.
    pub reach: Result<Reach, String>,
    /// Where the reach is unbounded, that of the layers before the cause.
    pub period: usize,
    /// The most places for a latent between which a Resize interpolates at positions that float32
    /// rounds. Zero if there is none.
    pub interpolated_rate: f64,
    /// The nodes that set those, by their labels.
    pub hop_set_by: Vec<String>,
    pub period_set_by: Vec<String>,
    /// With the latents that each spans, the widest first.
    pub reach_set_by: Vec<(String, f64)>,
}

/// Where a random operator's values run along time and along the batch.
#[derive(Clone, Copy, Default)]
pub struct NoiseAxes {
    /// With its places for each latent.
    pub time: Option<(usize, Hop)>,
    pub batch: Option<usize>,
    /// Of a tensor that has either.
    pub rank: usize,
}

fn walked<T>(
    (model, inputs): (&Model, &Inputs),
    (along, noise): (Along, Noise),
    outputs: &[&str],
    read: impl FnOnce(&Scope, &Walk) -> T,
) -> T {
    let model = decided(model, inputs, along);
    let scope = Scope::new(&model.graph, inputs, along);
    let positions = Positions::behind(&scope.index, &scope.sizes, outputs);
    read(
        &scope,
        &Walk::new((&scope, &positions), inputs, outputs, noise),
    )
}

pub fn explained(node: &Node, flaw: Flaw) -> String {
    let why = match (flaw, node.standard_op()) {
        (Flaw::Mixes, "LSTM" | "GRU" | "RNN") => "remembers the whole signal",
        (Flaw::Mixes, "CumSum") => "keeps a running sum over the whole signal",
        (Flaw::Mixes, "Softmax") => "attends to keys at any distance",
        (Flaw::Mixes, op) if op.ends_with("Normalization") => "normalises over the whole signal",
        (Flaw::Mixes, op) if op.starts_with("Reduce") => "reduces over the whole signal",
        (Flaw::Mixes, _) => "joins places of the signal that may be any distance apart",
        (Flaw::Position, _) => "depends on the position in the signal, or on its length",
        (Flaw::Noise, _) => "draws new noise in every call",
        (Flaw::Period, _) => {
            return format!(
                "{} has no period of up to {MOST_PERIOD} latents",
                node.label()
            );
        }
        (Flaw::UnknownSizes, _) => "has a shape that does not follow from the length alone",
        (Flaw::NoRule, _) => "has no rule for how far it reaches",
    };
    format!("{} {why}", node.label())
}

impl Timing {
    pub fn hop(&self) -> Option<Hop> {
        Hop::of_rate(self.rate?)
    }

    /// Of the tensor `output`, in a model that has no state.
    pub fn of(model: &Model, inputs: &Inputs, output: &str, noise: Noise) -> Self {
        walked(
            (model, inputs),
            (Along::Time, noise),
            &[output],
            |scope, walk| {
                let labels =
                    |nodes: &[&Node]| Vec::from_iter(nodes.iter().map(|node| node.label()));
                let mut widths = walk.widths.clone();
                widths.sort_by(|a, b| b.1.total_cmp(&a.1));
                let (rate, reach) = match (walk.course(output), scope.dims(output)) {
                    (Course::Timed(timeline, None), Some(dims)) if timeline.laps == 1 => {
                        let timeline = timeline.ungrouped(&dims);
                        let ([past, future], span) = (timeline.sides(&dims), timeline.span);
                        // The first window is longer than the future, and the last no shorter than both sides.
                        let future = future.max((span.head + SLACK).floor());
                        let past = past.max((span.tail + SLACK).floor() - future);
                        let reach = Reach {
                            past: past as usize,
                            future: future as usize,
                            period: walk.period,
                        };
                        (Some(timeline.step().recip()), Ok(reach))
                    }
                    (&Course::Unbounded(node, flaw), _) => (None, Err(explained(node, flaw))),
                    (&Course::Timed(_, Some(node)), _) => {
                        (None, Err(explained(node, Flaw::Position)))
                    }
                    _ => (
                        None,
                        Err(format!("{output:?} does not run along time on one axis")),
                    ),
                };
                Self {
                    rate: rate.or(scope.open_axis(output).map(|it| it.1)),
                    reach,
                    period: walk.period,
                    interpolated_rate: walk.interpolated_rate,
                    hop_set_by: labels(&walk.rate_set_by),
                    period_set_by: labels(&walk.period_set_by),
                    reach_set_by: widths
                        .iter()
                        .map(|(node, width)| (node.label(), *width))
                        .collect(),
                }
            },
        )
    }
}

/// Why the entries of a batch may not get what each gets alone, in any of `outputs`.
pub fn batch_mixed_by(model: &Model, inputs: &Inputs, outputs: &[&str]) -> Option<String> {
    walked(
        (model, inputs),
        (Along::Batch, Noise::Placed),
        outputs,
        |_, walk| {
            outputs
                .iter()
                .find_map(|output| match *walk.course(output) {
                    Course::Timed(ref it, None)
                        if it.laps == 1 && (it.step() - 1.0).abs() < SLACK =>
                    {
                        None
                    }
                    Course::Unbounded(node, Flaw::NoRule | Flaw::UnknownSizes) => Some(format!(
                        "nothing shows that {} keeps the entries of a batch apart",
                        node.label()
                    )),
                    Course::Unbounded(node, _) | Course::Timed(_, Some(node)) => Some(format!(
                        "{} does not keep the entries of a batch apart",
                        node.label()
                    )),
                    _ => Some(format!("{output:?} has no axis for the batch")),
                })
        },
    )
}

/// Whether what `inputs` call time is an axis of channels or of codebooks, which a layer sums over.
pub fn is_taken_as_channels(model: &Model, inputs: &Inputs, output: &str) -> bool {
    walked(
        (model, inputs),
        (Along::Time, Noise::Placed),
        &[output],
        |scope, walk| {
            let (&Course::Unbounded(node, flaw), index) = (walk.course(output), &scope.index)
            else {
                return false;
            };
            let earlier = index.upstream(node.inputs(), |_| false);
            let is_first = !earlier
                .iter()
                .filter_map(|it| index.producer(it))
                .any(Node::sums_products);
            let are_codes = inputs
                .timed()
                .all(|it| scope.types.of(it.0).is_some_and(|it| !it.is_float()));
            match node.standard_op() {
                "Gather" | "ReduceMean" | "ReduceSum" | "Reshape" | "Slice" | "Split" => {
                    is_first && are_codes
                }
                "LayerNormalization" => true,
                _ => {
                    node.sums_products()
                        && index.constant(node.input_at(1)).is_some()
                        && flaw != Flaw::UnknownSizes
                }
            }
        },
    )
}

/// For each random operator, by its output.
pub fn noise_axes(model: &Model, inputs: &Inputs) -> HashMap<String, NoiseAxes> {
    let random = model.graph.node.iter().filter(|node| node.is_random());
    let outputs = Vec::from_iter(random.map(|node| node.output_at(0)));
    let mut all: HashMap<String, NoiseAxes> = HashMap::new();
    for along in [Along::Time, Along::Batch] {
        walked(
            (model, inputs),
            (along, Noise::Placed),
            &outputs,
            |scope, walk| {
                for &output in &outputs {
                    let (own, shape) = (
                        all.entry(output.into()).or_default(),
                        scope.sizes.shape(output),
                    );
                    let found = match walk.course(output) {
                        Course::Timed(timeline, _) => {
                            Some((timeline.axis, timeline.step().recip()))
                        }
                        _ => scope.open_axis(output),
                    };
                    own.rank = own.rank.max(shape.map_or(0, <[_]>::len));
                    match along {
                        Along::Time => {
                            own.time =
                                found.and_then(|(axis, rate)| Some((axis, Hop::of_rate(rate)?)))
                        }
                        Along::Batch => own.batch = found.filter(|it| it.1 == 1.0).map(|it| it.0),
                    }
                }
            },
        );
    }
    all
}

/// The most latents that a part of a model's state holds. Where the graph does not join a part to
/// the signal, its longest axis stands for that.
pub fn state_length(model: &Model, inputs: &Inputs, states: &[&ValueInfo]) -> usize {
    let scope = Scope::new(&model.graph, inputs, Along::Time);
    let length = |state: &&ValueInfo| {
        let (mut pending, mut joined) = (vec![state.name()], None);
        while let Some(tensor) = pending.pop().filter(|_| joined.is_none()) {
            for node in scope
                .index
                .consumers(tensor)
                .iter()
                .filter(|it| it.input_at(0) == tensor)
            {
                let output = node.output_at(0);
                let moves = [
                    "Cast",
                    "Gather",
                    "Reshape",
                    "Slice",
                    "Squeeze",
                    "Transpose",
                    "Unsqueeze",
                ];
                pending.extend(moves.contains(&node.standard_op()).then_some(output));
                joined = joined.or_else(|| {
                    let ((axis, rate), dims) =
                        (scope.open_axis(output)?, scope.sizes.dims(tensor)?);
                    let is_along =
                        node.is("Concat") && axis_in(dims.len(), node.int("axis")?) == Some(axis);
                    is_along.then(|| (dims[axis] as f64 / rate).ceil() as usize)
                });
            }
        }
        joined.or_else(|| Some(scope.dims(state.name())?.into_iter().max()? as usize))
    };
    states.iter().filter_map(length).max().unwrap_or(0)
}
