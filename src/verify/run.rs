//! The order of the checks, and the report's entry for one subject.

use super::cases::{Case, Input};
use super::codec_route::{self, Compared};
use super::exactness::{Expectation, Tally};
use super::job::Job;
use super::material::Source;
use super::quantiser::{self, Forms};
use super::suite::Route;
use super::tail::{self, Tail};
use super::{Material, Pair, Subject, diagnosis, encoder, reference_error};
use crate::audio::quantise::Rounding;
use crate::backend::Backend;
use crate::backend::native::Native;
use crate::onnx::{Model, Node};
use crate::passes::cut::{self, Splice};
use crate::passes::record::{Mode, Record};
use crate::report::{Check, Run, Trace};
use anyhow::{Context, Result};
use std::path::Path;

/// What the subjects of one command share.
pub struct Verifier<'a> {
    pub backend: &'a dyn Backend,
    pub native: &'a Native,
    /// The folder for WAV excerpts of failures.
    pub excerpts: &'a Path,
}

struct Graphs {
    limited: Model,
    noclip: Model,
}

/// The limited graph, taken apart at its splice point.
struct Cut<'g> {
    limited: &'g Model,
    splice: Splice,
    tail: Model,
}

impl Verifier<'_> {
    pub fn run(&self, subject: &Subject, material: &Material) -> Result<Run> {
        let (
            &Self {
                backend,
                native,
                excerpts,
            },
            &Subject {
                params,
                rounding,
                codec,
                ..
            },
        ) = (self, subject);
        log::info!("verifying {} with {}", subject.name, backend.name());
        material.check_usable(subject.encoder.is_some())?;
        let mut run = Run {
            name: subject.name.clone(),
            backend: backend.name(),
            engines_executed: backend.runs_engines(),
            notes: material.notes.clone(),
            limiter: params,
            rounding,
            codec,
            suite: format!("{:?}", material.selection.level).to_lowercase(),
            ..Run::default()
        };
        let graphs = subject
            .decoders
            .as_ref()
            .map(Graphs::of)
            .transpose()?
            .flatten();
        let record = graphs
            .as_ref()
            .and_then(|graphs| Record::find(&graphs.limited.graph));
        let bit_exact = !backend.runs_engines()
            && record
                .as_ref()
                .is_some_and(|record| record.mode == Mode::Limiter);
        let expectation = Expectation {
            params,
            rounding,
            bit_exact,
        };
        let job = &Job {
            subject,
            material,
            backend,
            native,
            excerpts,
            expectation,
        };
        run.notes
            .extend(record.and_then(|record| diagnosis::disagreement(&record, subject)));

        let mut cases = given_cases(material);
        if let Some(model) = &subject.encoder {
            cases.extend(encoder::encode(job, model, &mut run.checks)?);
        }
        if material.uses_random_latents(subject.encoder.is_some()) {
            run.notes.push(
                "there is no encoder and no latent, so the decoders ran on seeded random latents"
                    .into(),
            );
        }
        if let Some(pair) = &subject.decoders {
            check_decoders(job, pair, graphs.as_ref(), cases, &mut run)?;
        }
        run.notes.extend(backend.take_notes());
        Ok(run)
    }
}

impl Graphs {
    fn of(pair: &Pair) -> Result<Option<Self>> {
        let (Some(limited), Some(noclip)) = (&pair.limited.graph, &pair.noclip.graph) else {
            return Ok(None);
        };
        Ok(Some(Self {
            limited: limited.load()?,
            noclip: noclip.load()?,
        }))
    }

    fn cut(&self, channels: usize) -> Result<Cut<'_>> {
        let splice = Splice::find(&self.limited, &self.noclip)?;
        Ok(Cut {
            limited: &self.limited,
            tail: cut::tail(&self.limited, &splice, channels)?,
            splice,
        })
    }
}

/// The cases that need no encoder.
fn given_cases(material: &Material) -> Vec<Case> {
    let cases = material.on(Route::Codec).filter_map(|signal| {
        let input = match &signal.source {
            Source::Latent(latent) => Input::Latent(latent.clone()),
            Source::Inputs(tensors) => Input::Tensors(tensors.clone()),
            Source::Generated { .. } | Source::Audio(_) => return None,
        };
        Some(Case {
            name: signal.name.clone(),
            input,
            is_given: true,
        })
    });
    cases.collect()
}

fn check_decoders(
    job: &Job,
    pair: &Pair,
    graphs: Option<&Graphs>,
    cases: Vec<Case>,
    run: &mut Run,
) -> Result<()> {
    let raw = codec_route::decode_raw(job, pair, cases, &mut run.checks)?;
    run.checks
        .extend(graphs.map(|graphs| unclipped(&graphs.noclip)));
    let channels = raw.channels().unwrap_or(job.subject.codec.channels);
    let cut = graphs
        .context("a plan without its graph has no tail to cut")
        .and_then(|graphs| graphs.cut(channels));
    let why_no_tail = match &cut {
        Ok(_) => "the tail has no integer Cast, or no audio reached it".into(),
        Err(error) => format!("the tail cannot be cut out: {error:#}"),
    };
    let (cut, open_tail) = (cut.ok(), |model| {
        Tail::open(job, &pair.limited, model, channels)
    });
    let rounds = cut
        .as_ref()
        .filter(|cut| cut::with_rounding(&cut.tail, Rounding::Nearest).is_ok());
    let forms = rounds
        .map(|cut| Forms::open(|rounding| open_tail(cut::with_rounding(&cut.tail, rounding)?)));
    let mut forms = forms.transpose()?;

    let Compared {
        mut tallies,
        first_inexact,
    } = codec_route::compare_limited(job, pair, &raw, forms.as_mut(), &mut run.checks)?;
    let cause = cut
        .as_ref()
        .zip(first_inexact)
        .map(|(cut, call)| diagnosis::probe(job, pair, cut.limited, &cut.splice, &call, &raw));
    match cut {
        Some(cut) => tallies.extend(tail::run(job, open_tail(cut.tail)?)?),
        None => run
            .checks
            .push(Check::skipped("tail.exact-host", &why_no_tail)),
    }
    for tally in &tallies {
        run.checks.extend(diagnosis::explained(
            job,
            pair,
            tally,
            cause.as_deref().filter(|_| tally.route == Route::Codec),
        ));
        run.cases.extend(tally.cases.iter().cloned());
    }
    if tallies.is_empty() {
        // Checks on each decoder alone must not pass for a comparison.
        run.checks.retain(Check::failed);
    }
    run.trace = most_telling_trace(tallies);

    run.quantiser = forms.as_ref().and_then(Forms::figures);
    run.checks
        .push(quantiser::check(run.quantiser.as_ref(), &why_no_tail));
    run.study = quantiser::study(forms.as_mut(), &job.subject.params)?;
    let mut references = pair.references.iter().filter(|_| !raw.calls.is_empty());
    references.try_for_each(|reference| reference_error::measure(job, reference, &raw, run))
}

/// A failure tells most, and after that the decoder's own audio.
fn most_telling_trace(tallies: Vec<Tally>) -> Option<Trace> {
    let traces = tallies.into_iter().rev().filter_map(|tally| {
        let ((failed, _), trace) = tally.trace?;
        Some(((failed, tally.route == Route::Codec), trace))
    });
    traces.max_by_key(|(rank, _)| *rank).map(|(_, trace)| trace)
}

/// With the hard clip left in both graphs, the limiter would be exact on audio that is already spoilt.
fn unclipped(noclip: &Model) -> Check {
    let clip = cut::hard_clip(noclip);
    Check::none("noclip.unclipped", clip.iter().count(), "hard clips").on_failure(|| {
        format!(
            "the raw audio still comes from {}",
            clip.map(Node::label).unwrap_or_default()
        )
    })
}
