//! Generates a suite's signals, the same on every run.

use super::suite::{Case, Kind, Landmark, Position};
use crate::artifacts::{Codec, MOST_LATENTS};
use crate::audio::from_decibels;
use crate::audio::quantise::FULL_SCALE;
use crate::codec::{Geometry, Lengths, Planner};
use crate::limiter::LimiterParams;
use anyhow::{Result, ensure};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use std::f64::consts::TAU;

const TONE_HZ: f64 = 997.0;
const FLOOR_HZ: f64 = 440.0;
/// A Gaussian's peak is taken to be this many deviations.
const NOISE_CREST: f64 = 4.0;
/// On each side of a crest.
const CREST_FRAMES: usize = 24;

/// The ceiling, or full scale where there is none.
pub fn working_level(params: &LimiterParams) -> f32 {
    match params.ceiling.is_off() {
        true => 1.0,
        false => params.ceiling.linear(),
    }
}

/// Interleaved audio of the given length.
pub fn generate(
    case: &Case,
    latents: usize,
    codec: &Codec,
    params: &LimiterParams,
) -> Result<Vec<f32>> {
    let latents = holding_a_burst(case, latents, codec);
    let (frames, channels, rate) = (
        latents * codec.samples_per_latent,
        codec.channels,
        f64::from(params.sample_rate()),
    );
    let ceiling = f64::from(working_level(params));
    let peak = case
        .peak
        .unwrap_or(ceiling * from_decibels(case.ceiling_db.unwrap_or(6.0)))
        * from_decibels(case.gain_db);
    let (from_hz, seconds) = (case.hz.unwrap_or(TONE_HZ), frames as f64 / rate);
    let growth = (case.to_hz.unwrap_or(rate / 2.0) / from_hz).ln() / seconds;
    let bursts = burst_frames(case, latents, codec, params)?;
    let mut random = ChaCha8Rng::seed_from_u64(case.seed);

    let mut sample = |frame: usize, channel: usize| {
        // Each channel is a quarter turn on from the last, so a swap shows.
        let (time, turn) = (frame as f64 / rate, channel as f64 / 4.0);
        let wave = |cycles: f64| (TAU * (cycles + turn)).sin();
        let floor = || case.floor * ceiling * wave(FLOOR_HZ * time);
        if case
            .channel
            .is_some_and(|only| only.min(channels - 1) != channel)
        {
            return floor() as f32;
        }
        (match case.signal {
            Kind::Silence | Kind::File => 0.0,
            Kind::Dc => peak,
            Kind::Square => peak.copysign(wave(from_hz * time)),
            Kind::Sweep if growth != 0.0 => {
                peak * wave(from_hz * (growth * time).exp_m1() / growth)
            }
            Kind::Tone | Kind::Sweep => peak * wave(from_hz * time),
            Kind::Noise => (peak * random.sample::<f64, _>(StandardNormal) / NOISE_CREST)
                .clamp(-peak.abs(), peak.abs()),
            Kind::Burst if bursts.binary_search(&frame).is_ok() => {
                peak * if frame.is_multiple_of(2) { 1.0 } else { -1.0 }
            }
            Kind::Burst => floor(),
            Kind::Crest => crest(&bursts, frame).map_or_else(floor, |(tone, envelope)| {
                peak * tone * envelope + floor() * (1.0 - envelope)
            }),
            Kind::Denormals => f32::from_bits(random.random::<u32>() & 0x807F_FFFF).into(),
            Kind::Ties => tie(&mut random, ceiling.min(1.0)).into(),
        }) as f32
    };
    Ok((0..frames * channels)
        .map(|at| sample(at / channels, at % channels))
        .collect())
}

/// Near one of `places`: a tone at a quarter of the rate that peaks half a frame before that place,
/// and the envelope that fades it in and out.
fn crest(places: &[usize], frame: usize) -> Option<(f64, f64)> {
    let next = places.partition_point(|&place| place + CREST_FRAMES <= frame);
    let place = places
        .get(next)
        .filter(|&&place| place <= frame + CREST_FRAMES)?;
    let distance = frame as f64 + 0.5 - *place as f64;
    let envelope = (TAU / 4.0 * distance / CREST_FRAMES as f64).cos().powi(2);
    Some(((TAU / 4.0 * distance).cos(), envelope))
}

/// A codec with short latents needs more of them to reach a burst's place.
fn holding_a_burst(case: &Case, latents: usize, codec: &Codec) -> usize {
    let needed = |position: &Position| match position {
        Position::Frame(frame) => (frame / codec.samples_per_latent).saturating_add(1),
        Position::Named(_) => 1,
    };
    case.at
        .iter()
        .map(needed)
        .min()
        .unwrap_or(1)
        .min(MOST_LATENTS)
        .max(latents)
}

/// In ascending order. A seam gets a burst on each side of the cut and at each window's edges.
fn burst_frames(
    case: &Case,
    latents: usize,
    codec: &Codec,
    params: &LimiterParams,
) -> Result<Vec<usize>> {
    let (step, last) = (
        codec.samples_per_latent,
        latents * codec.samples_per_latent - 1,
    );
    let mut frames = Vec::new();
    for position in &case.at {
        match position {
            Position::Frame(frame) => frames.push(*frame),
            Position::Named(Landmark::Last) => frames.push(last),
            Position::Named(Landmark::Seams) => {
                let lengths = Lengths::between(1, MOST_LATENTS, 1);
                let geometry =
                    Geometry::stated(codec, params, crate::artifacts::Kind::Dec, lengths);
                let planner = Planner::new(geometry, codec.window, codec.decoder_overlap);
                let edges = planner
                    .windows(latents)
                    .into_iter()
                    .flatten()
                    .flat_map(|window| [window.span.start, window.keep.end, window.span.end]);
                // One crest lies across a seam by itself.
                let before = usize::from(case.signal == Kind::Burst);
                frames.extend(
                    edges
                        .flat_map(|latent| [(latent * step).saturating_sub(before), latent * step])
                        .map(|frame| frame.min(last)),
                );
            }
        }
    }
    frames.sort_unstable();
    ensure!(
        case.at.is_empty() || frames[0] <= last,
        "case {:?} has no burst within its {} frames",
        case.name,
        last + 1
    );
    Ok(frames)
}

/// A sample under `ceiling` whose float32 product with full scale lies exactly between two steps.
fn tie(random: &mut ChaCha8Rng, ceiling: f64) -> f32 {
    let most = ((ceiling * f64::from(FULL_SCALE)) as i32 - 1).max(1);
    loop {
        let steps = random.random_range(-most..most) as f32 + 0.5;
        if steps / FULL_SCALE * FULL_SCALE == steps {
            return steps / FULL_SCALE;
        }
    }
}
