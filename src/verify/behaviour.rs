//! Checks on one model alone: it repeats itself, keeps no state, depends on its input, and as an
//! engine computes what its graph does.

use super::cases::Call;
use super::exactness::check_id;
use super::job::Job;
use super::suite::Level;
use crate::audio::distance::Distance;
use crate::backend::{Runnable, Sizing, Tensor, Tensors};
use crate::codec::{Decoder, Encoder, Lane, Session};
use crate::report::{Bound, Check};
use anyhow::{Context, Result};

/// Upstream's bound between two profiles of one engine.
const LEAST_GRAPH_COSINE: f64 = 0.99;
/// A near tie flips a code, and with it those of the later codebooks. Unrelated codes hardly ever agree.
const LEAST_AGREEING_CODES: f64 = 0.75;

struct Stimuli {
    lane: Lane,
    long: Tensors,
    /// None where the inputs' shapes cannot be varied.
    short: Option<Tensors>,
    /// Other values in the shapes of `long`, if there are any.
    other: Option<Tensors>,
}

/// `group` starts the checks' names. An engine is held to the graph of `model`, where that is given.
pub fn of_decoder(
    job: &Job,
    decoder: &mut Decoder,
    group: &str,
    model: Option<&Runnable>,
    example: &Call,
) -> Result<Vec<Check>> {
    let stimuli = match example.case.latent().map(|latent| latent.width()) {
        Some(width) => at_two_lengths(job, &decoder.session, 1, |length, seed| {
            Decoder::input(&decoder.random_latent(width, length, seed)?, &(0..length))
        })?,
        None => vec![forwards_and_backwards(
            decoder.session.fit(example.inputs()?)?,
            example.lane,
        )],
    };
    check_each(job, &mut decoder.session, group, model, &stimuli)
}

pub fn of_encoder(job: &Job, encoder: &mut Encoder, model: &Runnable) -> Result<Vec<Check>> {
    let codec = job.subject.codec;
    let stimuli = at_two_lengths(
        job,
        &encoder.session,
        codec.samples_per_latent,
        |length, seed| {
            Ok([(
                String::new(),
                Tensor::noise(
                    &[1, codec.channels, length * codec.samples_per_latent],
                    seed,
                )?,
            )]
            .into())
        },
    )?;
    check_each(job, &mut encoder.session, "encoder", Some(model), &stimuli)
}

/// `make` takes a length in latents and a seed.
fn at_two_lengths(
    job: &Job,
    session: &Session,
    steps: usize,
    make: impl Fn(usize, u64) -> Result<Tensors>,
) -> Result<Vec<Stimuli>> {
    let usual = if job.material.selection.level == Level::Nightly {
        job.subject.codec.window
    } else {
        6
    };
    let in_lane = |lane| {
        let range = session
            .ranges(lane, steps)?
            .into_iter()
            .find(|range| !range.is_empty());
        let (short, most) = range
            .context("no profile takes a whole number of latents")?
            .into_inner();
        let long = usual.max(short + 1).min(most);
        let short = (short < long).then(|| make(short, 2)).transpose()?;
        Ok(Stimuli {
            lane,
            long: make(long, 1)?,
            short,
            other: Some(make(long, 3)?),
        })
    };
    job.lanes(session)?.into_iter().map(in_lane).collect()
}

fn forwards_and_backwards(long: Tensors, lane: Lane) -> Stimuli {
    // The largest input may be an empty cache, which is the same backwards.
    let reversed = long
        .iter()
        .map(|(name, value)| (name.clone(), value.clone().reversed()));
    let changed = reversed
        .filter(|(name, value)| *value != long[name])
        .max_by_key(|(_, value)| value.bytes().len());
    let other = changed.map(|changed| long.clone().into_iter().chain([changed]).collect());
    Stimuli {
        lane,
        long,
        short: None,
        other,
    }
}

fn check_each(
    job: &Job,
    session: &mut Session,
    group: &str,
    model: Option<&Runnable>,
    by_lane: &[Stimuli],
) -> Result<Vec<Check>> {
    let on_cpu = job
        .backend
        .graph_backend()
        .zip(model.filter(|model| model.graph.is_some()));
    let mut graph =
        on_cpu.map(|(cpu, model)| Session::open(cpu, model, Sizing::Inputs(&[]), session.ceiling));
    let mut checks = Vec::new();
    for stimuli in by_lane {
        let first = session.run_for_first(stimuli.long.clone(), stimuli.lane)?;
        checks.extend(against_itself(session, group, stimuli, &first)?);
        if group == "encoder" {
            checks.push(valid_latents(
                stimuli.lane,
                &first,
                job.subject.codec.codebook_size,
            ));
        }
        let id = check_id(group, "matches-graph", stimuli.lane);
        match &mut graph {
            Some(Ok(graph)) => checks.push(against_graph(
                id,
                &graph.run_for_first(stimuli.long.clone(), None)?,
                &first,
            )),
            // A graph that needs a plugin, for one, runs only as an engine.
            Some(Err(reason)) => checks.push(Check::skipped(id, format!("on the CPU: {reason:#}"))),
            None => {}
        }
    }
    Ok(checks)
}

/// Twin engines share a fault of their builder, so only another runtime can show it.
pub fn against_graph(id: String, wanted: &Tensor, found: &Tensor) -> Check {
    let is_comparable = wanted.shape() == found.shape();
    let check = if found.data_type().is_float() {
        let cosine = if is_comparable {
            Distance::between(&wanted.to_f64(), &found.to_f64()).cosine()
        } else {
            0.0
        };
        Check::new(id, cosine, Bound::AtLeast(LEAST_GRAPH_COSINE), "cosine")
    } else {
        agreeing_codes(id, &wanted.to_f64(), &found.to_f64())
    };
    check.on_failure(|| {
        "the engine's output is not its graph's on the CPU; `engine-build compare GRAPH --tap '*'` finds where they part".into()
    })
}

/// The distance between two codes means nothing, so they are counted.
pub fn agreeing_codes<T: PartialEq>(id: String, wanted: &[T], found: &[T]) -> Check {
    let agreeing = wanted.iter().zip(found).filter(|(a, b)| a == b).count();
    let share = if wanted.len() == found.len() {
        agreeing as f64 / wanted.len() as f64
    } else {
        0.0
    };
    Check::new(
        id,
        share,
        Bound::AtLeast(LEAST_AGREEING_CODES),
        "of the codes agree",
    )
}

fn valid_latents(lane: Lane, latent: &Tensor, codebook_size: Option<u32>) -> Check {
    let count = |is_valid: &dyn Fn(f64) -> bool| {
        latent
            .to_f64()
            .into_iter()
            .filter(|&value| !is_valid(value))
            .count()
    };
    if latent.data_type().is_float() {
        return Check::none(
            check_id("encoder", "finite", lane),
            count(&f64::is_finite),
            "NaN or infinite",
        );
    }
    let codes = 0.0..codebook_size.map_or(f64::INFINITY, f64::from);
    Check::none(
        check_id("encoder", "codes-in-range", lane),
        count(&|code| codes.contains(&code)),
        "outside the codebook",
    )
}

fn against_itself(
    session: &mut Session,
    group: &str,
    stimuli: &Stimuli,
    first: &Tensor,
) -> Result<[Check; 3]> {
    let id = |check| check_id(group, check, stimuli.lane);
    let mut differing = |inputs: &Tensors| {
        session
            .run_for_first(inputs.clone(), stimuli.lane)
            .map(|output| differing_values(first, &output))
    };
    let repeatable = Check::none(id("repeatable"), differing(&stimuli.long)?, "values differ").on_failure(|| {
        "two runs on one input differ; for SAME-S, graft with --deterministic to remove the dither".into()
    });
    let dependent = match &stimuli.other {
        Some(other) => Check::new(
            id("input-dependent"),
            differing(other)? as f64,
            Bound::AtLeast(1.0),
            "values differ",
        )
        .on_failure(|| "two different inputs give the same output".into()),
        None => Check::skipped(
            id("input-dependent"),
            "no second input can be made by reversing one",
        ),
    };
    let stateless = match &stimuli.short {
        Some(short) => {
            differing(short)?;
            Check::none(
                id("long-short-long"),
                differing(&stimuli.long)?,
                "values differ",
            )
            .on_failure(|| "the same input gives another output after a shorter one has run".into())
        }
        None => Check::skipped(id("long-short-long"), "the input has only one shape"),
    };
    Ok([repeatable, stateless, dependent])
}

/// By bit pattern, so that a NaN equals itself.
fn differing_values(a: &Tensor, b: &Tensor) -> usize {
    let count = a.shape().iter().product::<usize>().max(1);
    if a.shape() != b.shape() {
        return count;
    }
    let width = (a.bytes().len() / count).max(1);
    a.bytes()
        .chunks(width)
        .zip(b.bytes().chunks(width))
        .filter(|(a, b)| a != b)
        .count()
}
