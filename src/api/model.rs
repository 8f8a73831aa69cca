//! Loading and grafting a graph.

use super::error::{Classify, Error};
use super::options::define::{LIMITER, job, options};
use super::options::rules;
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{CodecSpec, FileKind, MOST_LATENTS, Outputs, Overrides};
use crate::files::Stamp;
use crate::given::Given;
use crate::inspect::timing;
use crate::limiter::Ceiling;
use crate::onnx::{self, DataType};
use crate::passes::graft;
use crate::passes::precision::Precision;
use crate::passes::precision::shares::untrue_name;
use crate::passes::sequence::{Layers, Passes, Stage};
use crate::passes::step;
use crate::passes::tuning::Tuning;
use crate::pipeline::Pin;
use anyhow::Context;
use std::fmt;
use std::path::Path;

/// An ONNX model. Its weights stay in their file, so loading and cloning cost little.
#[derive(Clone)]
pub struct Model {
    inner: onnx::Model,
    /// Of the file that it came from.
    name: String,
    changes: Vec<String>,
    outputs: Outputs,
}

/// How a decoder's tail is replaced. By default the layers keep their types, and operators that
/// TensorRT cannot build are rewritten in the exact tuning.
///
/// ```
/// use engine_build::{Graft, Tuning};
///
/// let graft = Graft::limited().ceiling(0.891).sample_rate(48_000).tuning(Tuning::Fast);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Graft {
    /// With no tuning, nothing is lowered.
    pub(super) overrides: Overrides,
    noclip: bool,
    probe: bool,
    folds_batchnorm: bool,
    is_stepped: bool,
    taps: Vec<String>,
    from: Vec<String>,
    to: Vec<String>,
    /// A float output keeps its type and layout, unless a format is given.
    keeps_floats: bool,
    keeps_output_order: bool,
    pin: Option<Pin>,
    pub(super) outputs: Outputs,
    given: Given,
}

/// The passes of a [`Graft`] without the graft itself, from file to file.
#[derive(Clone, Debug, Default)]
pub struct Transform {
    pub(super) graft: Graft,
    given: Given,
}

job!(
    Graft,
    Self {
        keeps_floats: true,
        keeps_output_order: true,
        ..Self::default()
    }
);
job!(Transform);

options! { it:
OWN {
    /// Remove the SAME-S dither, so that two decodes agree.
    "--deterministic" (switch()) for [Graft, Transform.graft]
    fn deterministic(on: bool) { it.overrides.deterministic = Some(on) }

    /// Rewrite the operators that TensorRT cannot build, such as SAME-L's attention or a DFT.
    "--lower" (switch()) for [Graft.overrides, Transform.graft.overrides]
    fn lower(on: bool) { it.tuning = on.then(|| it.tuning.unwrap_or(Tuning::Exact)) }

    /// Lower, and choose how far to rewrite for speed [default with --lower: exact].
    "--tuning TUNING" (tunings()) for [Graft, Transform.graft]
    fn tuning(tuning: Tuning) { it.overrides.tuning = Some(tuning) }

    /// Make the outputs of the nodes with such names graph outputs; * and ? are wildcards.
    "--tap PATTERN" (text().several()) for [Graft, Transform.graft]
    fn tap(pattern: impl Into<String>) { it.taps.push(pattern.into()) }

    /// Refuse an input file with another hash.
    "--sha256 HEX" (text()) for [Graft, Transform.graft]
    fn sha256(pin: impl AsRef<str>) { it.pin = Some(pin.as_ref().parse()?) }

    /// Drop the tail, and emit the raw audio as float32 [1, T, channels].
    "--noclip" (switch()) for [Graft]
    fn without_tail(on: bool) { it.noclip = on }

    /// Emit the raw audio too, as the extra output `raw`.
    "--probe" (switch()) for [Graft]
    fn probe(on: bool) { it.probe = on }

    /// Give a float output the PCM tail: int32 [batch, T, channels].
    "--pcm" (switch()) for [Graft]
    fn pcm(on: bool) { it.keeps_floats = !on }

    /// The audio's time axis, where its shape does not show it.
    "--time-axis AXIS" (number().signed()) for [Graft]
    fn time_axis(axis: i64) { it.overrides.time_axis = Some(axis) }

    /// Convert to this precision, keeping the delicate parts in float32.
    "--precision PRECISION" (precisions()) for [Transform.graft; Graft]
    fn precision(precision: Precision) { it.overrides.precision = Some(precision) }

    /// Fold BatchNormalization into the MatMul, Gemm or Conv before it.
    "--fold-batchnorm" (switch()) for [Transform.graft; Graft]
    fn fold_batchnorm(on: bool) { it.folds_batchnorm = on }

    /// Make a step graph, which takes a signal chunk by chunk and carries state between them.
    "--stepped" (switch()) for [Transform.graft, Graft]
    fn stepped(on: bool) { it.is_stepped = on }

    /// Keep what follows these tensors, which become inputs; NAME:1x192x-1 gives a shape too.
    "--from TENSOR" (text().listed()) for [Transform.graft; Graft]
    fn start_at(tensor: impl Into<String>) { it.from.push(tensor.into()) }

    /// Keep what leads to these tensors, which become the outputs.
    "--to TENSOR" (text().listed()) for [Transform.graft; Graft]
    fn end_at(tensor: impl Into<String>) { it.to.push(tensor.into()) }
}
}

type Rewrite = fn(&Model, &Graft) -> Result<Model, Error>;

impl Graft {
    /// The limiter and rounding, which give 16-bit PCM in int32.
    pub fn limited() -> Self {
        Self::default().lower(true)
    }

    /// No tail at all: the raw audio in float32.
    pub fn noclip() -> Self {
        Self::limited().without_tail(true)
    }

    /// Grafts the graph in `input` and saves it as `out`, which may be the same file. Returns what
    /// was done, a line each.
    pub fn file(
        &self,
        input: impl AsRef<Path>,
        out: impl AsRef<Path>,
    ) -> Result<Vec<String>, Error> {
        self.rewrite_file(input.as_ref(), out.as_ref(), Model::graft)
    }

    fn rewrite_file(
        &self,
        input: &Path,
        out: &Path,
        rewrite: Rewrite,
    ) -> Result<Vec<String>, Error> {
        let check = || {
            self.check()?;
            let mut outputs = self.outputs.clone().reading(&self.overrides.limiter)?;
            // A cut drops the rest of the model for good.
            if !(self.from.is_empty() && self.to.is_empty()) {
                outputs = outputs.reading([input])?;
            }
            outputs.claim(out, FileKind::GRAPH)?;
            self.pin
                .iter()
                .try_for_each(|pin| pin.check(input, &Stamp::of(input, [])?))
        };
        check().or_else_is(Error::Input)?;
        let checked = Self {
            given: self.given.without(&["--sha256"]),
            ..self.clone()
        };
        let model = rewrite(&Model::load(input)?, &checked)?;
        model.save(out)?;
        Ok([model.changes(), &[format!("wrote {}", out.display())]].concat())
    }

    fn check(&self) -> anyhow::Result<()> {
        let given = &self.given;
        rules::check(given, &self.overrides)?;
        given.refuse_beside("--noclip", &[LIMITER, "--pcm", "--probe"])?;
        given.refuse_beside(
            "--stepped",
            &["--noclip", "--probe", "--tap", "--limiter", "--streaming"],
        )?;
        if self.overrides.limiter.is_some() {
            given.refuse(&["--ceiling"], "the graph of --limiter has its own")?;
        }
        Ok(())
    }
}

impl Transform {
    /// With no pass.
    pub fn new() -> Self {
        Self::default()
    }

    /// Rewrites the graph in `input` and saves it as `out`. Returns what was done, a line each.
    pub fn file(
        &self,
        input: impl AsRef<Path>,
        out: impl AsRef<Path>,
    ) -> Result<Vec<String>, Error> {
        self.given.check_values().or_else_is(Error::Input)?;
        self.graft
            .rewrite_file(input.as_ref(), out.as_ref(), Model::transform)
    }
}

impl Model {
    /// Reads and checks a model, with its side files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let inner = onnx::Model::load(path.as_ref()).or_else_is(Error::Model)?;
        // It may replace itself, but not a file that holds its weights.
        let outputs = Outputs::default().reading(inner.source_paths().skip(1));
        Ok(Self {
            outputs: outputs.or_else_is(Error::Input)?,
            name: path.as_ref().display().to_string(),
            changes: Vec::new(),
            inner,
        })
    }

    /// Writes the model whole or not at all. It may replace the file that it came from, but no file
    /// of another kind.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let out = self.outputs.clone().claim(path.as_ref(), FileKind::GRAPH);
        self.inner
            .save(&out.or_else_is(Error::Input)?)
            .or_else_is(Error::Model)
    }

    /// A copy with a new tail, whose output is `[batch, frames, channels]`.
    pub fn graft(&self, options: &Graft) -> Result<Self, Error> {
        options.check().or_else_is(Error::Input)?;
        let mut given = options.overrides.clone();
        // How far another limiter looks ahead is unknown, so only ours can stream.
        given
            .streaming
            .get_or_insert(self.inner.graph.has_state() && given.limiter.is_none());
        let spec = CodecSpec::resolve(None, None, &given).or_else_is(Error::Input)?;
        let ceiling = spec.params().ceiling;
        if given.ceiling_input && ceiling != Ceiling::DEFAULT && !ceiling.is_true_peak() {
            log::warn!(
                "--ceiling is not stored with --ceiling-input; the caller supplies it at run time"
            );
        }
        let tail = graft::Options {
            noclip: options.noclip,
            pcm: !options.keeps_floats || given.format.is_some(),
            channels: spec
                .tail
                .channels
                .or_else(|| Recipe::channels_of(&self.inner.graph)),
            ..spec.tail.clone()
        };
        let mut grafted = self.rewritten(options, Some(tail))?;
        let mut emitted = grafted.inner.graph.output.iter();
        if !emitted.any(|output| output.element_type() == Some(DataType::I32)) {
            let reason = "the output stays float unless --pcm is given";
            options
                .given
                .refuse(&["--no-round"], reason)
                .or_else_is(Error::Input)?;
        }
        let outputs = grafted.outputs.reading(spec.tail.source_paths());
        grafted.outputs = outputs.or_else_is(Error::Input)?;
        Ok(grafted)
    }

    /// A copy with all of the options' passes but the graft itself.
    pub fn transform(&self, options: &Graft) -> Result<Self, Error> {
        let tail = [LIMITER, "--noclip", "--probe", "--pcm"];
        let refusal = options.given.refuse(&tail, "a transform grafts nothing");
        options.check().and(refusal).or_else_is(Error::Input)?;
        self.rewritten(options, None)
    }

    /// What the passes that made it did, a line each.
    pub fn changes(&self) -> &[String] {
        &self.changes
    }

    fn rewritten(&self, options: &Graft, tail: Option<graft::Options>) -> Result<Self, Error> {
        let refusal = options
            .given
            .refuse(&["--sha256"], "the model is loaded already");
        refusal.or_else_is(Error::Input)?;
        let given = &options.overrides;
        let mut passes = Passes {
            steps: None,
            from: options.from.clone(),
            to: options.to.clone(),
            istft: given.istft.clone().map(|it| (it, given.output.clone())),
            deterministic: given.deterministic == Some(true),
            noise: None,
            folds_batchnorm: options.folds_batchnorm,
            starts_from_float32: false,
            layers: given.precision.map_or(Layers::AsTheyAre, Layers::In),
            tuning: given.tuning.map(|tuning| (tuning, MOST_LATENTS as u64)),
            tail,
            probe: options.probe,
            keeps_output_order: options.keeps_output_order,
            taps: options.taps.clone(),
        };
        if options.is_stepped {
            let cut = passes
                .apply(&self.inner, ..Stage::Layers)
                .or_else_is(Error::Graft)?
                .0;
            passes.steps = Some(step::Options::for_any_runtime(timing::declared_inputs(
                &cut,
            )));
        }
        let made = passes
            .apply(&self.inner, ..)
            .with_context(|| self.name.clone());
        let (inner, changes) = made.or_else_is(Error::Graft)?;
        if let Some(problem) = given.precision.and_then(|it| untrue_name(&inner.graph, it)) {
            log::warn!("the graph {problem}");
        }
        let mut outputs = self.outputs.clone();
        outputs.force |= options.outputs.force;
        Ok(Self {
            name: self.name.clone(),
            inner,
            changes,
            outputs,
        })
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Model")
            .field("nodes", &self.inner.graph.node.len())
            .finish_non_exhaustive()
    }
}
