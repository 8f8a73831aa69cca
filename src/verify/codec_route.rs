//! The codec route: each latent goes through both decoders, as a user's audio does.

use super::cases::{Call, Case, Input};
use super::exactness::{Observed, Tally};
use super::job::Job;
use super::quantiser::Forms;
use super::raw::{RawAudio, Recorded};
use super::suite::Route;
use super::{Pair, behaviour, seams};
use crate::backend::profile::Shapes;
use crate::codec::{Chunking, Decoder, Refusal};
use crate::progress;
use crate::report::Check;
use anyhow::{Context, Result, ensure};
use std::rc::Rc;

pub fn decode_raw(
    job: &Job,
    pair: &Pair,
    cases: Vec<Case>,
    checks: &mut Vec<Check>,
) -> Result<RawAudio> {
    log::info!("decoding without the limiter");
    let mut cases: Vec<Rc<Case>> = cases.into_iter().map(Rc::new).collect();
    let mut noclip = job.open_decoder(&pair.noclip, &cases)?;
    if job
        .material
        .uses_random_latents(job.subject.encoder.is_some())
    {
        cases.extend(random_cases(job, &noclip)?);
    }
    let calls = plan_calls(job, &cases, &noclip, checks)?;
    ensure!(
        cases.is_empty() || !calls.is_empty(),
        "no profile takes any of the inputs"
    );

    let mut raw = RawAudio::new(cases, &noclip)?;
    for (done, (call, is_heard)) in calls.iter().enumerate() {
        progress::step("decoding without the limiter", done, calls.len());
        raw.record(call.clone(), *is_heard, &mut noclip)?;
    }
    let Some(Recorded {
        call: example,
        shape,
        ..
    }) = raw.calls.first()
    else {
        return Ok(raw);
    };
    let inputs = Shapes::of(&noclip.session.fit(example.inputs()?)?);
    let kept = pair
        .contract
        .check_call(&inputs, &noclip.session.outputs()[0].name, shape);
    kept.context("the decoder breaks its recipe's contract")?;
    checks.extend(behaviour::of_decoder(
        job,
        &mut noclip,
        "noclip",
        Some(&pair.noclip),
        example,
    )?);
    checks.push(seams::check(job, &mut noclip, &mut raw)?);
    Ok(raw)
}

fn random_cases(job: &Job, decoder: &Decoder) -> Result<Vec<Rc<Case>>> {
    let width = decoder
        .session
        .signal_width()
        .context("cannot make up a latent; give one with --latent or --inputs")?;
    let case = |(name, length): (String, usize)| {
        let input = Input::Latent(Rc::new(decoder.random_latent(
            width,
            length,
            length as u64,
        )?));
        Ok(Rc::new(Case {
            name,
            input,
            is_given: false,
        }))
    };
    job.material
        .random_latents()
        .filter(|(name, _)| job.material.selects(name))
        .map(case)
        .collect()
}

/// Every window of every case in each lane that takes it, and whether that is the case's first lane.
fn plan_calls(
    job: &Job,
    cases: &[Rc<Case>],
    decoder: &Decoder,
    checks: &mut Vec<Check>,
) -> Result<Vec<(Call, bool)>> {
    let mut lanes = job.lanes(&decoder.session)?;
    if decoder.setting.chunking == Chunking::OneCall {
        lanes.drain(..lanes.len() - 1);
    }
    let (mut calls, mut left_out) = (Vec::new(), None);
    for case in cases {
        let (mut is_first, mut refusal) = (true, None);
        for &lane in &lanes {
            match case.calls(decoder, lane) {
                Ok(own) => calls.extend(
                    own.into_iter()
                        .zip(std::iter::repeat(std::mem::take(&mut is_first))),
                ),
                Err(error) if error.is::<Refusal>() => refusal = Some(error),
                Err(error) => return Err(error.context(format!("cannot decode {:?}", case.name))),
            }
        }
        match refusal.filter(|_| is_first) {
            Some(refusal) if case.is_given => {
                return Err(refusal.context(format!("cannot decode {:?}", case.name)));
            }
            Some(_) => left_out = Some(format!("no profile of the engine takes {:?}", case.name)),
            None => {}
        }
    }
    checks.extend(left_out.map(|reason| Check::skipped("codec.every-case", reason)));
    // Changing the profile costs more than any call.
    calls.sort_by_key(|(call, _)| call.lane);
    Ok(calls)
}

/// What the limited decoder's PCM showed.
#[derive(Default)]
pub struct Compared {
    /// One for each lane.
    pub tallies: Vec<Tally>,
    pub first_inexact: Option<Call>,
}

pub fn compare_limited(
    job: &Job,
    pair: &Pair,
    raw: &RawAudio,
    mut forms: Option<&mut Forms>,
    checks: &mut Vec<Check>,
) -> Result<Compared> {
    let mut compared = Compared::default();
    let Some(Recorded { call: example, .. }) = raw.calls.first() else {
        return Ok(compared);
    };
    log::info!("decoding with the limiter");
    let mut limited = job.open_decoder(&pair.limited, &raw.cases)?;
    let lanes = limited.session.lanes().len();
    ensure!(
        lanes == raw.lane_count,
        "the limited engine has {lanes} profiles, and its twin {}",
        raw.lane_count
    );

    for (done, recorded) in raw.calls.iter().enumerate() {
        progress::step("decoding with the limiter", done, raw.calls.len());
        let (
            Recorded {
                call,
                shape: [_, frames, channels],
                ..
            },
            tallies,
        ) = (recorded, &mut compared.tallies);
        let (audio, pcm) = (raw.audio(recorded)?, pcm_of(recorded, &mut limited)?);
        let at = tallies
            .iter()
            .position(|tally| tally.profile == call.lane)
            .unwrap_or_else(|| {
                tallies.push(Tally::new(Route::Codec, call.lane, job.expectation));
                tallies.len() - 1
            });
        let first_frame = call.window.span.start * frames / call.window.span.len();
        for (raw, pcm) in audio
            .chunks(frames * channels)
            .zip(pcm.chunks(frames * channels))
        {
            let exact = tallies[at].add(&Observed {
                case: &call.case.name,
                first_frame,
                channels: *channels,
                raw,
                pcm,
            });
            if let (Some(forms), Some(exact), true) = (&mut forms, exact, recorded.is_heard) {
                forms.add(raw, &exact)?;
            }
        }
        if compared.first_inexact.is_none() && !tallies[at].is_exact() {
            compared.first_inexact = Some(call.clone());
        }
    }
    checks.extend(behaviour::of_decoder(
        job,
        &mut limited,
        "limited",
        None,
        example,
    )?);
    Ok(compared)
}

fn pcm_of(Recorded { call, shape, .. }: &Recorded, limited: &mut Decoder) -> Result<Vec<i32>> {
    let output = call
        .inputs()
        .and_then(|inputs| limited.session.run_for_first(inputs, call.lane));
    let output = output.with_context(|| format!("cannot decode {:?}", call.case.name))?;
    let found = output.shape().to_vec();
    let pcm = output
        .into_pcm()
        .context("the limited decoder's output (graft a float decoder with --pcm)")?;
    ensure!(
        found == shape,
        "{:?}: the limited decoder emits the shape {found:?}, and the noclip decoder {shape:?}",
        call.case.name
    );
    Ok(pcm)
}
