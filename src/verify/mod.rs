//! Proves that a limited decoder's PCM is the reference limiter applied to its noclip twin's audio.

mod behaviour;
mod calls;
mod codec_route;
pub mod compare;
mod diagnosis;
mod exactness;
mod material;
pub mod measure;
mod quantiser;
pub mod signals;
mod suite;
mod tail;
#[cfg(test)]
mod tests;

pub use material::{Material, Selection, Signal, Source};
pub use suite::Level;

use crate::audio::quantise::Rounding;
use crate::executor::Executor;
use crate::inspect::contract::Contract;
use crate::limiter::graph::CEILING_INPUT;
use crate::limiter::{Ceiling, LimiterParams};
use crate::onnx::{Model, Node};
use crate::passes::cut::{self, Splice};
use crate::passes::record::{Mode, Record};
use crate::report::{Bound, Check, Run};
use crate::runtime::codec::{Chunking, Codec};
use crate::runtime::{Runner, Tensor, Tensors};
use anyhow::{Context, Result};
use calls::Case;
use exactness::Expectation;
use quantiser::Forms;
use std::path::{Path, PathBuf};
use suite::Route;
use tail::Tail;

/// The two decoders, as graphs or as plans.
pub struct Pair {
    pub limited: PathBuf,
    pub noclip: PathBuf,
    /// The limited and the noclip graph, where they are at hand. The tail is cut from them.
    pub graphs: Option<[PathBuf; 2]>,
    /// The noclip graph before its precision was lowered.
    pub float32: Option<Model>,
    /// The noclip graph before the fast tuning, and the most error that this may add.
    pub exact: Option<(Model, f64)>,
    /// Empty unless the pair comes from a recipe.
    pub contract: Contract,
}

/// What is verified, and what it is held to. Nothing that a graph says of itself changes the latter.
pub struct Subject {
    pub name: String,
    pub decoders: Option<Pair>,
    pub encoder: Option<PathBuf>,
    /// The encoder's graph, where it is at hand.
    pub encoder_graph: Option<PathBuf>,
    pub params: LimiterParams,
    pub rounding: Rounding,
    pub codec: Codec,
}

struct Verifier<'a> {
    subject: &'a Subject,
    material: &'a Material,
    executor: &'a Executor,
    chunking: Chunking,
    /// The folder for WAV excerpts of failures.
    excerpts: &'a Path,
    expectation: Expectation,
}

pub fn run(
    subject: &Subject,
    material: &Material,
    executor: &Executor,
    chunking: Chunking,
    excerpts: &Path,
) -> Result<Run> {
    let Subject { params, rounding, codec, .. } = *subject;
    material.check_usable(&codec, chunking, subject.encoder.is_some())?;
    let mut run = Run {
        name: subject.name.clone(),
        backend: executor.name(),
        engines_executed: executor.gpu.is_some(),
        notes: material.notes.clone(),
        limiter: params,
        rounding,
        codec,
        suite: format!("{:?}", material.selection.level).to_lowercase(),
        ..Run::default()
    };
    let graphs = subject.decoders.as_ref().and_then(|pair| pair.graphs.as_ref());
    let graphs =
        graphs.map(|[limited, noclip]| anyhow::Ok([Model::load(limited)?, Model::load(noclip)?])).transpose()?;
    let record = graphs.as_ref().and_then(|[limited, _]| Record::find(&limited.graph));
    let bit_exact = executor.gpu.is_none() && record.as_ref().is_some_and(|record| record.mode == Mode::Limiter);
    let verifier = Verifier {
        subject,
        material,
        executor,
        chunking,
        excerpts,
        expectation: Expectation { params, rounding, bit_exact },
    };
    run.notes.extend(record.and_then(|record| disagreement(&record, subject)));

    let cases = verifier.cases(&mut run)?;
    if let Some(pair) = &subject.decoders {
        verifier.check_decoders(pair, graphs.as_ref(), cases, &mut run)?;
    }
    run.notes.extend(executor.take_notes());
    Ok(run)
}

impl Verifier<'_> {
    /// The decoder's inputs, or None if there is nothing to make them from.
    fn cases(&self, run: &mut Run) -> Result<Option<Vec<Case>>> {
        let mut cases: Vec<Case> = self.given_cases().collect();
        if let Some(encoder) = &self.subject.encoder {
            cases.extend(self.encode(encoder, &mut run.checks)?);
        }
        if self.material.uses_random_latents(self.subject.encoder.is_some()) {
            run.notes.push("there is no encoder and no latent, so the decoders ran on seeded random latents".into());
            return Ok(None);
        }
        Ok(Some(cases))
    }

    fn check_decoders(
        &self,
        pair: &Pair,
        graphs: Option<&[Model; 2]>,
        cases: Option<Vec<Case>>,
        run: &mut Run,
    ) -> Result<()> {
        let raw = self.decode_raw(pair, cases, &mut run.checks)?;
        run.checks.extend(graphs.map(|[_, noclip]| unclipped(noclip)));
        let channels = raw.channels().unwrap_or(self.subject.codec.channels);
        let cut = graphs.context("a plan without its graph has no tail to cut").and_then(|[limited, noclip]| {
            let splice = Splice::find(limited, noclip)?;
            Ok((cut::tail(limited, &splice, channels)?, limited, splice))
        });
        let (cut, why_not) = match cut {
            Ok(cut) => (Some(cut), "the tail has no integer Cast, or no audio reached it".into()),
            Err(error) => (None, format!("the tail cannot be cut out: {error:#}")),
        };
        let forms = cut.as_ref().filter(|(tail, ..)| cut::with_rounding(tail, Rounding::Nearest).is_ok());
        let forms = forms
            .map(|(tail, ..)| Forms::open(|rounding| Tail::open(self, cut::with_rounding(tail, rounding)?, channels)));
        let mut forms = forms.transpose()?;

        let (mut tallies, inexact) = self.compare_limited(pair, &raw, forms.as_mut(), &mut run.checks)?;
        let probed =
            cut.as_ref().zip(inexact).map(|((_, limited, splice), call)| self.probe(limited, splice, &call, &raw));
        let cause = probed.map(|cause| {
            cause.map_or_else(|error| format!("a probe could not tell the cause: {error:#}"), String::from)
        });
        match cut {
            Some((tail, ..)) => {
                log::info!("running the suite through the tail");
                tallies.extend(tail::run(self, Tail::open(self, tail, channels)?)?);
            }
            None => run.checks.push(Check::skipped("tail.exact-host", &why_not)),
        }
        for tally in &tallies {
            run.checks.extend(self.explained(pair, tally, cause.as_deref().filter(|_| tally.route == Route::Codec)));
            run.cases.extend(tally.cases.iter().cloned());
        }
        if tallies.is_empty() {
            // Checks on each decoder alone must not pass for a comparison.
            run.checks.retain(|check| check.failed());
        }
        // A failure tells most, and after that the decoder's own audio.
        let traces = tallies.into_iter().rev().filter_map(|tally| Some((tally.route == Route::Codec, tally.trace?)));
        run.trace = traces.max_by_key(|(is_codec, ((failed, _), _))| (*failed, *is_codec)).map(|(_, (_, trace))| trace);

        run.quantiser = forms.as_ref().and_then(Forms::figures);
        run.checks.push(quantiser::check(run.quantiser.as_ref(), &why_not));
        run.study = quantiser::study(forms.as_mut(), &self.subject.params)?;
        if let Some((exact, bound)) = pair.exact.as_ref().filter(|_| raw.channels().is_some()) {
            let error = self.precision_error(exact, &raw)?.error_to_signal_db.unwrap_or(f64::NAN);
            let check = Check::new("tuning.error", error, Bound::AtMost(*bound), "dB");
            run.checks
                .push(check.on_failure(|| "the fast tuning changes the audio too much; use --tuning exact".into()));
        }
        run.precision_error = pair
            .float32
            .as_ref()
            .filter(|_| raw.channels().is_some())
            .map(|model| self.precision_error(model, &raw))
            .transpose()?;
        Ok(())
    }
}

/// With the hard clip left in both graphs, the limiter would be exact on audio that is already spoilt.
fn unclipped(noclip: &Model) -> Check {
    let clip = cut::hard_clip(noclip);
    Check::new("noclip.unclipped", clip.iter().count() as f64, Bound::AtMost(0.0), "hard clips")
        .on_failure(|| format!("the raw audio still comes from {}", clip.map(Node::label).unwrap_or_default()))
}

/// A likely reason for a failure: the graph was grafted with other settings than are expected.
fn disagreement(record: &Record, subject: &Subject) -> Option<String> {
    let mut flags = Vec::new();
    if let Some(params) = record.limiter {
        flags.extend(
            (params.ceiling != subject.params.ceiling && !record.ceiling_input)
                .then(|| format!("--ceiling {}", params.ceiling)),
        );
        flags.extend(
            (params.reach() != subject.params.reach()).then(|| format!("--sample-rate {}", params.sample_rate())),
        );
    }
    flags.extend(
        (record.rounding == Some(Rounding::Truncate) && subject.rounding == Rounding::Nearest)
            .then(|| "--no-round".into()),
    );
    (!flags.is_empty())
        .then(|| format!("the graph was grafted with {}; if that is meant, verify it with the same", flags.join(" ")))
}

/// A graph has no profiles, and counts as one.
pub fn profiles_of(runner: &dyn Runner) -> Vec<Option<usize>> {
    if runner.profiles().is_empty() { vec![None] } else { (0..runner.profiles().len()).map(Some).collect() }
}

/// Adds the run-time ceiling, which a model without that input ignores.
pub fn with_ceiling(mut inputs: Tensors, ceiling: Ceiling) -> Tensors {
    inputs.insert(CEILING_INPUT.into(), Tensor::F32(ndarray::arr0(ceiling.linear()).into_dyn()));
    inputs
}
