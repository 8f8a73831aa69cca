//! The first half of the codec route: each case goes through the noclip decoder.

use super::behaviour::{self, Behaviour};
use super::clipping::{self, Clipping};
use super::derived::{Derived, Variations};
use super::graphs::decoder_in_float32;
use super::loader::Loader;
use super::raw::{self, RawAudio, Recorded};
use crate::artifacts::Kind;
use crate::backend::call::State;
use crate::backend::profile::Shapes;
use crate::codec::Scheduler;
use crate::limiter::LimiterParams;
use crate::onnx::Model;
use crate::progress;
use crate::refusal::Refusal;
use crate::remedy::Remedy;
use crate::verify::cases::call::{Call, Case, Input, Origin};
use crate::verify::cases::material::Material;
use crate::verify::cases::stimuli;
use crate::verify::subject::Pair;
use anyhow::{Context, Result, bail};
use std::rc::Rc;

/// In latents. A length that the decoder does not take gives way to that of a call that has run.
const CHUNKS: [usize; 6] = [1, 3, 2, 1, 5, 2];
const MOST_CHUNKS: usize = 256;

/// What the noclip decoder made of a run of calls, with its own state carried.
pub struct RawStream {
    pub calls: Vec<Call>,
    pub channels: usize,
    pub audio: Vec<f32>,
}

pub struct Noclip {
    pub raw: RawAudio,
    /// Why a built-in case did not run.
    pub left_out: Option<String>,
    pub behaviour: Vec<Behaviour>,
    pub derived: Derived,
    pub clipping: Clipping,
    /// For a streaming limiter: each profile's stream, or why there is none.
    pub streams: Vec<(Option<usize>, Result<RawStream>)>,
}

/// `encoded` is None where there is no encoder.
pub fn gather(
    loader: &Loader,
    material: &Material,
    pair: &Pair,
    graph: Option<&Model>,
    encoded: Option<Vec<Case>>,
) -> Result<Noclip> {
    log::info!("decoding without the limiter");
    let (mut noclip, mut raw, left_out) = record_cases(loader, material, pair, encoded)?;
    let (params, profiles) = (loader.spec().params(), &profiles_in_use(material, &noclip)?);
    let (mut example, mut behaviour, mut derived) = (None, Vec::new(), Derived::default());
    if let Some((first, typical)) = raw.calls.first().zip(raw.typical(params.ceiling)) {
        let inputs = Shapes::of(&noclip.session.fit(first.call.inputs()?)?);
        let contract = &loader.spec().recipe.decoder.contract;
        let kept = contract.check_call(&inputs, &noclip.session.outputs()[0].name, &first.shape);
        kept.context("the decoder breaks its recipe's contract")?;
        let example = &*example.insert(noclip.session.fit(typical.call.inputs()?)?);
        let stimuli = stimuli::for_decoder(material, &noclip, &raw.all_calls())?;
        let model = Some((&pair.noclip, Kind::Dec));
        behaviour = behaviour::gather(loader, &mut noclip.session, model, &stimuli)?;
        if material.has_all_cases() {
            let (noclip, raw) = (&mut noclip, &mut raw);
            derived = Variations {
                noclip,
                raw,
                profiles,
                example,
            }
            .record(material)?;
        }
    }
    let streamed = profiles
        .iter()
        .filter(|_| params.streaming && !raw.calls.is_empty());
    let streams = streamed
        .map(|&profile| (profile, stream(&params, &mut noclip, &raw, profile)))
        .collect();
    let clipping = clipping::gather(loader, noclip, graph, &raw, example.as_ref())?;
    Ok(Noclip {
        raw,
        left_out,
        behaviour,
        derived,
        clipping,
        streams,
    })
}

/// Runs the user's inputs and the encoder's latents, or seeded latents in place of those. Also
/// says why a built-in case did not run.
pub(super) fn record_cases(
    loader: &Loader,
    material: &Material,
    pair: &Pair,
    encoded: Option<Vec<Case>>,
) -> Result<(Scheduler, RawAudio, Option<String>)> {
    let has_encoder = encoded.is_some();
    let cases = material
        .decoder_inputs()
        .chain(encoded.into_iter().flatten());
    let mut cases = Vec::from_iter(cases.map(Rc::new));
    let mut noclip = loader.decoder(&pair.noclip, &cases)?;
    let is_wanted = !has_encoder || !material.has_all_cases();
    let random = material.random_latents().filter(|_| is_wanted);
    let mut lengths = Vec::from_iter(random.map(|(name, length)| (name, length, Origin::BuiltIn)));
    // The claims need a call, whichever cases were chosen and whichever lengths it takes.
    let is_taken = |&(_, length, _): &(String, usize, Origin)| {
        let width = noclip.session.signal_width();
        width.is_ok() && noclip.windows(length, None).is_ok()
    };
    if cases.is_empty() && !lengths.iter().any(is_taken) {
        let length = noclip.geometry(None).map_or(8, |it| it.lengths.nearest(8));
        lengths.push(("derived/any-latent".into(), length, Origin::Fallback));
    }
    cases.extend(random_cases(material, &noclip, &cases, lengths)?);
    let (calls, mut left_out) = plan_calls(material, &cases, &noclip)?;
    // Profiles promise that a length runs. Without them, or beside the user's own input, nothing
    // does.
    let must_run_all = !noclip.session.profiles_in(None).is_empty() && !material.has_given();
    let mut raw = RawAudio::new(cases, &noclip)?;
    for (done, (call, is_heard)) in calls.iter().enumerate() {
        progress::step("decoding without the limiter", done, calls.len());
        match raw.record(call.clone(), *is_heard, &mut noclip) {
            Err(error) if call.case.is_given() || must_run_all => return Err(error),
            Err(error) => left_out = Some(format!("{error:#}")),
            Ok(_) => {}
        }
    }
    if material.has_given() && !has_encoder {
        left_out = drop_foreign_latents(loader, pair, &mut raw)?.or(left_out);
    }
    if let Some(reason) = left_out.as_ref().filter(|_| raw.calls.is_empty()) {
        bail!("none of the inputs can be decoded: {reason}")
    }
    Ok((noclip, raw, left_out))
}

/// A random latent may be outside what a decoder is defined for, such as a magnitude spectrum. One
/// that only 16 bits cannot take stays, as the fault that it is. Returns why any was dropped.
fn drop_foreign_latents(
    loader: &Loader,
    pair: &Pair,
    raw: &mut RawAudio,
) -> Result<Option<String>> {
    let is_suspect = |recorded: &Recorded| recorded.peak.is_nan() && !recorded.call.case.is_given();
    let Some(suspect) = raw.calls.iter().find(|recorded| is_suspect(recorded)) else {
        return Ok(None);
    };
    if let Some(float32) = decoder_in_float32(pair)? {
        let audio = raw::run(&suspect.call, &mut loader.decoder(&float32, &raw.cases)?)?;
        if audio.to_f64().iter().all(|sample| sample.is_finite()) {
            return Ok(None);
        }
    }
    let reason = format!("{:?} is not finite even in float32", suspect.call.case.name);
    raw.calls.retain(|recorded| !is_suspect(recorded));
    Ok(Some(reason))
}

fn random_cases(
    material: &Material,
    decoder: &Scheduler,
    given: &[Rc<Case>],
    lengths: Vec<(String, usize, Origin)>,
) -> Result<Vec<Rc<Case>>> {
    let width = match decoder.session.signal_width() {
        Ok(width) => width,
        Err(_) if material.has_given() || lengths.is_empty() => return Ok(Vec::new()),
        Err(error) => {
            return Err(error.context(Remedy::GiveInputs.cures("cannot make up a latent")));
        }
    };
    // Only the user knows what a held input may be.
    let held = given
        .iter()
        .find_map(|case| case.whole(decoder))
        .map(|latent| latent.held);
    let case = |(name, length, origin): (String, usize, Origin)| {
        let mut latent = decoder.random_latent(width, length, length as u64)?;
        latent.held = held.clone().unwrap_or(latent.held);
        let input = Input::Latent(Rc::new(latent));
        Ok(Rc::new(Case {
            name,
            input,
            origin,
        }))
    };
    lengths.into_iter().map(case).collect()
}

fn profiles_in_use(material: &Material, decoder: &Scheduler) -> Result<Vec<Option<usize>>> {
    let mut profiles = material.profiles_of(&decoder.session)?;
    if material.is_one_call() {
        profiles.drain(..profiles.len() - 1);
    }
    Ok(profiles)
}

/// A call, and whether it is in its case's first profile.
type Planned = (Call, bool);

/// Every window of every case in each profile that takes it, and why a built-in case is in none.
fn plan_calls(
    material: &Material,
    cases: &[Rc<Case>],
    decoder: &Scheduler,
) -> Result<(Vec<Planned>, Option<String>)> {
    let (profiles, mut calls, mut left_out) =
        (profiles_in_use(material, decoder)?, Vec::new(), None);
    for case in cases {
        let (mut is_first, mut refusal) = (true, None);
        for &profile in &profiles {
            match case.calls(decoder, profile) {
                Ok(own) => {
                    calls.extend(own.into_iter().map(|call| (call, is_first)));
                    is_first = false;
                }
                Err(error) if error.is::<Refusal>() => refusal = Some(error),
                Err(error) => return Err(error.context(format!("cannot decode {:?}", case.name))),
            }
        }
        match refusal.filter(|_| is_first) {
            Some(refusal) if case.is_given() => {
                return Err(refusal.context(format!("cannot decode {:?}", case.name)));
            }
            Some(_) => left_out = Some(format!("no profile of the engine takes {:?}", case.name)),
            None => {}
        }
    }
    // Changing the profile costs more than any call.
    calls.sort_by_key(|(call, _)| call.profile);
    Ok((calls, left_out))
}

/// Streams a typical case of the profile through the noclip decoder.
fn stream(
    params: &LimiterParams,
    noclip: &mut Scheduler,
    raw: &RawAudio,
    profile: Option<usize>,
) -> Result<RawStream> {
    let typical = raw.typical_among(params.ceiling, |recorded| {
        recorded.call.profile == profile && recorded.shape[0] == 1
    });
    let typical = typical.context("no call with one signal has run")?;
    let (channels, whole) = (typical.shape[2], &typical.call.window.span);
    let (mut calls, mut audio, mut start) = (Vec::new(), Vec::new(), whole.start);
    let (lengths, state) = (
        noclip.geometry(profile).ok().map(|it| it.lengths),
        &mut State::default(),
    );
    for wanted in CHUNKS.into_iter().cycle().take(MOST_CHUNKS) {
        let mut call = typical.call.clone();
        if call.case.latent().is_some()
            && wanted <= whole.len()
            && lengths.as_ref().is_some_and(|it| it.takes(wanted))
        {
            if start + wanted >= whole.end {
                start = whole.start;
            }
            call = call.on(start..start + wanted);
            start += wanted;
        }
        match noclip
            .session
            .run_with_state(call.inputs()?, profile, state)
        {
            Ok(raw) => audio.extend(raw.into_f32()?),
            // Without profiles, only a call shows what a decoder takes.
            Err(_) if !call.is_same(&typical.call) => {
                call = typical.call.clone();
                audio.extend(
                    noclip
                        .session
                        .run_with_state(call.inputs()?, profile, state)?
                        .into_f32()?,
                );
            }
            Err(error) => return Err(error),
        }
        calls.push(call);
        if calls.len() >= CHUNKS.len() && audio.len() >= 4 * params.latency() * channels {
            break;
        }
    }
    Ok(RawStream {
        calls,
        channels,
        audio,
    })
}
