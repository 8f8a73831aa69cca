//! Takes a grafted decoder apart for checking: its tail alone, and its raw audio as an extra
//! output.

use super::record::Record;
use super::tail::{choose_output, clip_before};
use super::{clamps, graft, taps};
use crate::audio::quantise::Rounding;
use crate::onnx::{DataType, Dim, Index, Model, Patch, Types, ValueInfo};
use crate::passes::limiter::{self, STATE_INPUT, STATE_OUTPUT};
use anyhow::{Context, Result, bail, ensure};

/// The input of a cut tail: float32 `[batch, time, channels]`, as a noclip decoder emits it.
pub const TAIL_INPUT: &str = "tail_audio";
/// The extra output of a probe, in the same layout.
pub const PROBE_OUTPUT: &str = "raw";

/// Where a limited decoder's trunk ends.
pub struct Splice {
    pub tensor: String,
    /// What stands for it in the noclip twin.
    pub in_noclip: String,
    data_type: DataType,
    /// The Transpose that takes the tensor to time-major order.
    order: Vec<i64>,
}

impl Splice {
    /// Reads the splice point off the noclip twin, which both graphs share whoever grafted them.
    pub fn find(limited: &Model, noclip: &Model) -> Result<Self> {
        Self::find_with(limited, noclip, |_| None)
    }

    /// `in_limited` gives the limited graph's own name for a tensor of its twin's.
    pub fn find_with(
        limited: &Model,
        noclip: &Model,
        in_limited: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let index = Index::new(&noclip.graph);
        let output = choose_output(&noclip.graph, None)?.name();
        let source = index.source_through(output, &["Identity", "Cast", "Reshape", "Unsqueeze"]);
        let transpose = index
            .written_by(source, "Transpose")
            .context("the noclip graph does not end in a Transpose")?;
        let mut upstream = std::iter::successors(Some(transpose.input_at(0)), |&tensor| {
            index
                .producer(tensor)
                .filter(|node| node.is("Cast") || node.is("Identity"))
                .map(|node| node.input_at(0))
        });
        let limited_index = Index::new(&limited.graph);
        let alike = upstream.clone().find_map(in_limited);
        let shared = upstream
            .find(|tensor| limited_index.producer(tensor).is_some())
            .map(String::from);
        let recorded = Record::find(&limited.graph)
            .map(|record| record.splice)
            .filter(|name| limited_index.producer(name).is_some());
        let tensor = recorded
            .or(alike)
            .or(shared)
            .context("the limited graph lacks the tensor that the noclip graph emits")?;
        let data_type = Types::infer(&limited.graph)
            .of(&tensor)
            .unwrap_or(DataType::F32);
        let order = transpose.ints("perm").unwrap_or_default().to_vec();
        ensure!(
            (0..order.len() as i64).all(|axis| order.contains(&axis)) && !order.is_empty(),
            "{} has no valid perm",
            transpose.label()
        );
        Ok(Self {
            tensor,
            in_noclip: transpose.input_at(0).into(),
            data_type,
            order,
        })
    }
}

/// A noclip graph with one more output for each clamp to constant bounds: what enters it.
pub struct Clamps {
    pub model: Model,
    /// Each one's node, output and bounds.
    pub found: Vec<(String, String, [f64; 2])>,
}

/// A clamp that the audio visibly comes from, and that the graft should have removed.
pub fn hard_clip(noclip: &Model) -> Option<String> {
    let (mut model, output) = (
        noclip.clone(),
        choose_output(&noclip.graph, None).ok()?.name(),
    );
    clamps::respell(&mut model, output).ok()?;
    let label = clip_before(&Index::new(&model.graph), output)?.label();
    let is_own = Record::find(&noclip.graph)
        .is_some_and(|record| record.splice.starts_with(graft::FLOAT_SPLICE));
    (!is_own).then_some(label)
}

impl Clamps {
    /// Wherever they are on the way to the audio. None if there is none.
    pub fn of(noclip: &Model) -> Result<Option<Self>> {
        let (index, mut model) = (Index::new(&noclip.graph), noclip.clone());
        let on_the_way = index.upstream([choose_output(&noclip.graph, None)?.name()], |_| false);
        let types = Types::infer(&noclip.graph);
        let is_float = |name: &str| types.of(name).is_none_or(DataType::is_float);
        // A lone floor at or above zero is a rectifier, or guards a division.
        let cuts_peaks = |[low, high]: [f64; 2]| {
            (low.is_finite() || high > 0.0) && (high.is_finite() || low < 0.0)
        };
        let nodes = noclip
            .graph
            .node
            .iter()
            .filter(|node| on_the_way.contains(node.output_at(0)));
        let all = Vec::from_iter(
            nodes
                .filter_map(|node| Some((node, clamps::bounded_by(&index, node)?)))
                .filter(|(_, (input, bounds))| is_float(input) && cuts_peaks(*bounds)),
        );
        if all.is_empty() {
            return Ok(None);
        }
        let inputs = Vec::from_iter(
            all.iter()
                .map(|(_, (input, _))| ("clamped".into(), input.to_string())),
        );
        let outputs = taps::expose(&mut model, &inputs)?;
        let found = all
            .iter()
            .zip(outputs)
            .map(|((node, (_, bounds)), output)| (node.label(), output, *bounds));
        Ok(Some(Self {
            found: found.collect(),
            model,
        }))
    }
}

/// The nodes from the splice point to the PCM, as a model that reads `TAIL_INPUT`.
pub fn tail(limited: &Model, splice: &Splice, channels: usize) -> Result<Model> {
    let mut model = limited.clone();
    let mut patch = Patch::new(&model, "cut/");
    patch.claim(TAIL_INPUT)?;
    let dims = [
        Dim::Open("batch".into()),
        Dim::Open("frames".into()),
        Dim::Fixed(channels as u64),
    ];
    patch
        .new_inputs
        .push(ValueInfo::tensor(TAIL_INPUT, DataType::F32, Some(&dims)));
    let output = choose_output(&limited.graph, None)?;
    patch.outputs = vec![ValueInfo::tensor(
        output.name(),
        output.element_type().unwrap_or(DataType::I32),
        None,
    )];
    let outputs = limited.graph.output.iter();
    patch.outputs.extend(
        outputs
            .filter(|output| output.name() == STATE_OUTPUT)
            .cloned(),
    );

    let rank = splice.order.len();
    let shape: Vec<i64> = match rank {
        1 => vec![-1],
        2 => vec![-1, channels as i64],
        _ => [0, -1]
            .into_iter()
            .chain(std::iter::repeat_n(1, rank - 3))
            .chain([channels as i64])
            .collect(),
    };
    let mut audio = patch.op_ints("Reshape", TAIL_INPUT, &[&shape]);
    let mut inverse = vec![0; rank];
    (0..)
        .zip(&splice.order)
        .for_each(|(to, &from)| inverse[from as usize] = to);
    audio = patch.transpose(&audio, &inverse);
    // A 16-bit trunk is widened before the limiter, and the signal goes in after that Cast.
    let index = Index::new(&limited.graph);
    let widened = index
        .only_consumer(&splice.tensor)
        .filter(|node| node.cast_target() == Some(DataType::F32));
    if widened.is_none() && splice.data_type != DataType::F32 {
        audio = patch.cast(&audio, splice.data_type);
    }
    patch.bind(
        &audio,
        widened.map_or(&splice.tensor, |node| node.output_at(0)),
    );
    patch.apply(&mut model)?;

    let graph = &mut model.graph;
    let needed = graph.prune(|_| false);
    // A tail that ignores its state is still fed it, and then fails its checks.
    graph
        .input
        .retain(|input| needed.contains(input.name()) || input.name() == STATE_INPUT);
    graph.value_info.clear();
    if let Some(other) = graph
        .fed_inputs()
        .iter()
        .find(|input| input.name() != TAIL_INPUT && !limiter::is_binding(input.name()))
    {
        bail!("the tail also reads the input {:?}", other.name());
    }
    model.validate()?;
    Ok(model)
}

/// The same tail with or without the Round before its integer Cast.
pub fn with_rounding(tail: &Model, rounding: Rounding) -> Result<Model> {
    let index = Index::new(&tail.graph);
    let output = tail.graph.output[0].name();
    let source = index.source_through(output, &["Identity", "Transpose", "Reshape", "Unsqueeze"]);
    let mut cast = index
        .written_by(source, "Cast")
        .context("the tail does not end in a Cast")?
        .clone();
    let mut patch = Patch::new(tail, "quantiser/");
    // Other tools may round before the bound.
    let before_bound = index.source_through(cast.input_at(0), &["Clip", "Identity"]);
    if let Some(round) = index.written_by(before_bound, "Round") {
        patch.pass_on(round.input_at(0), round.output_at(0));
    }
    if rounding == Rounding::Nearest {
        cast.input = vec![patch.op("Round", &[cast.input_at(0)])];
        patch.nodes.push(cast);
    }
    let mut model = tail.clone();
    patch.apply(&mut model)?;
    Ok(model)
}

/// Multiplies the raw audio by `gain`, before the tail and any probe read it.
pub fn amplify(limited: &mut Model, splice: &Splice, gain: f32) -> Result<()> {
    let mut patch = Patch::new(limited, "louder/");
    let (source, quiet) = (
        Index::new(&limited.graph).producer(&splice.tensor),
        patch.fresh("quiet"),
    );
    let mut source = source.context("nothing computes the raw audio")?.clone();
    let outputs = source.output.iter_mut();
    outputs
        .filter(|output| **output == splice.tensor)
        .for_each(|output| output.clone_from(&quiet));
    patch.nodes.push(source);
    let (wide, gain) = (
        patch.cast(&quiet, DataType::F32),
        patch.scalar("gain", gain),
    );
    let loud = patch.op("Mul", &[&wide, &gain]);
    patch.bind_cast(&loud, splice.data_type, &splice.tensor);
    patch.apply(limited).map(drop)
}

/// Adds `PROBE_OUTPUT`, so that one engine emits both the PCM and the audio that it came from.
pub fn probe(limited: &mut Model, splice: &Splice) -> Result<()> {
    let mut patch = Patch::new(limited, "probe/");
    patch.claim(PROBE_OUTPUT)?;
    let widened = patch.cast(&splice.tensor, DataType::F32);
    let mut raw = patch.transpose(&widened, &splice.order);
    if splice.order.len() < 3 {
        raw = patch.op_ints("Unsqueeze", &raw, &[&[0]]);
    }
    raw = patch.op_ints("Reshape", &raw, &[&[0, 0, -1]]);
    patch.bind(&raw, PROBE_OUTPUT);
    patch.outputs.push(ValueInfo::tensor(
        PROBE_OUTPUT,
        DataType::F32,
        Some(&[Dim::UNNAMED; 3]),
    ));
    patch.apply(limited).map(drop)
}

/// Grafts the limiter, and adds the raw audio as `probe` does.
pub fn graft_with_probe(model: &mut Model, options: &graft::Options) -> Result<graft::Grafted> {
    let mut twin = model.clone();
    let grafted = graft::apply(model, options)?;
    graft::apply(
        &mut twin,
        &graft::Options {
            noclip: true,
            ..options.clone()
        },
    )?;
    probe(model, &Splice::find(model, &twin)?).map(|()| grafted)
}
