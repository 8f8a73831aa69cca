//! The tail route: signals go straight into the splice point of the graph under test.
//!
//! An impulse on a block edge never survives an autoencoder, so only this route can place one.

use super::loader::{Loader, check_streams};
use super::raw::{RawAudio, Recorded};
use super::store::{AtCeiling, Emitted, Store, Stored};
use super::tail_stream::{self, FedStream};
use crate::artifacts::{Codec, CodecSpec, MOST_LATENTS};
use crate::audio::SampleFormat;
use crate::audio::quantise::Rounding;
use crate::backend::call::State;
use crate::backend::{Runnable, Sizing, Tensor};
use crate::codec::Session;
use crate::limiter::{LimiterParams, state};
use crate::onnx::Model;
use crate::passes::cut::{self, TAIL_INPUT};
use crate::passes::record::Record;
use crate::verify::cases::material::Material;
use crate::verify::cases::suite::Route;
use crate::verify::cases::{edges, tones};
use anyhow::{Result, ensure};
use std::collections::HashMap;

/// The tiles of the longest call that are kept because they differ from the first.
const MOST_ODD_TILES: usize = 8;

/// What the tail gave in one profile.
#[derive(Default)]
pub struct TailCalls {
    pub profile: Option<usize>,
    pub calls: Vec<Emitted>,
    /// Which case has a length that the tail refuses.
    pub left_out: Option<String>,
    /// Empty unless the limiter streams.
    pub streams: Vec<FedStream>,
    /// Empty unless the limiter takes its ceiling at run time.
    pub other_ceilings: Vec<AtCeiling>,
}

/// What the tail emits with one kind of rounding.
pub struct Quantised {
    /// By the place of a call among those of the raw audio, for each of its signals.
    pub signals: HashMap<usize, Vec<Stored>>,
    /// For each tone of the study.
    pub tones: Vec<Vec<f32>>,
}

/// A cut tail, ready to run.
pub struct Tail {
    session: Session,
    channels: usize,
    profiles: Vec<Option<usize>>,
    format: SampleFormat,
    params: LimiterParams,
    starts_exactly: bool,
    store: Store,
}

impl Tail {
    /// As an engine it has a narrow and a wide profile, and the options that `limited` was built
    /// with.
    pub fn open(
        loader: &Loader,
        material: &Material,
        limited: &Runnable,
        model: Model,
        raw: &RawAudio,
    ) -> Result<Self> {
        let spec = loader.spec();
        let (codec, channels) = (spec.codec, raw.channels().unwrap_or(spec.codec.channels));
        let [window, usual] =
            [codec.window, MOST_LATENTS].map(|latents| latents * codec.samples_per_latent);
        let sizing = Sizing::Lengths([
            codec.samples_per_latent,
            window,
            usual.max(raw.longest_call().1),
        ]);
        let only = material.selection.profile.map(|profile| profile.min(1));
        let mut tail = Runnable {
            options: limited.options.clone(),
            ..Runnable::of_model(model.clone())
        };
        if only == Some(0) && loader.runs_engines() {
            tail.profiles = sizing.profiles(&model.graph)?[..1].to_vec();
        }
        let session = loader.session(&tail, sizing)?;
        check_streams(spec, &session)?;
        let profiles = session
            .profile_choices()
            .into_iter()
            .filter(|profile| profile.is_none() || only.is_none() || *profile == only)
            .collect();
        Ok(Self {
            session,
            channels,
            profiles,
            format: spec.output().format,
            params: spec.params(),
            starts_exactly: Record::find(&model.graph).is_some_and(|it| it.exact_start),
            store: Store::new()?,
        })
    }

    fn shape(&self, audio: &[f32]) -> [usize; 3] {
        [1, audio.len() / self.channels, self.channels]
    }

    fn admits(&self, profile: Option<usize>, audio: &[f32]) -> bool {
        profile.is_none()
            || self
                .session
                .profiles_in(profile)
                .iter()
                .all(|profile| profile.admits(TAIL_INPUT, &self.shape(audio)))
    }

    /// The next call of a stream.
    fn call(
        &mut self,
        profile: Option<usize>,
        audio: Tensor,
        state: &mut State,
    ) -> Result<Vec<f32>> {
        let shape = audio.shape().to_vec();
        let pcm =
            self.session
                .run_with_state([(TAIL_INPUT.into(), audio)].into(), profile, state)?;
        ensure!(
            pcm.shape() == shape,
            "the tail turned audio of shape {shape:?} into PCM of shape {:?}",
            pcm.shape()
        );
        pcm.into_emitted(self.format)
    }

    /// Whole signals in one call. A streaming tail is then flushed, and its delay taken out.
    fn run_batch(&mut self, profile: Option<usize>, audio: Tensor) -> Result<Vec<f32>> {
        let (batch, channels) = (audio.shape()[0], self.channels);
        let carried = &mut State::default();
        let pcm = self.call(profile, audio, carried)?;
        if self.params.latency() == 0 {
            return Ok(pcm);
        }
        let held = self.params.latency() * channels;
        let silence = Tensor::from_f32(
            &[batch, self.params.latency(), channels],
            vec![0.0; batch * held],
        )?;
        let rest = self.call(profile, silence, carried)?;
        Ok(state::undelayed(&pcm, &rest, batch))
    }

    fn run(&mut self, profile: Option<usize>, audio: &[f32]) -> Result<Vec<f32>> {
        self.run_batch(profile, Tensor::from_f32(&self.shape(audio), audio.into())?)
    }

    fn emitted(&self, case: &str, first_frame: usize, raw: &[f32], pcm: &[f32]) -> Result<Emitted> {
        Ok(Emitted {
            case: case.into(),
            first_frame,
            frames: raw.len() / self.channels,
            channels: self.channels,
            raw: self.store.keep(raw)?,
            pcm: self.store.keep(pcm)?,
        })
    }

    fn admits_batch(&self, profile: Option<usize>, frames: usize) -> Result<bool> {
        let audio = Tensor::noise(&[2, frames, self.channels], 1)?;
        Ok(self
            .session
            .check_admits(&[(TAIL_INPUT.into(), audio)].into(), profile)
            .is_ok())
    }

    /// One call of up to `frames`, in tiles that are all alike. So only the first, the last and
    /// those that come out otherwise are kept.
    pub fn longest_call(
        &mut self,
        case: &str,
        frames: usize,
        profile: Option<usize>,
    ) -> Result<Vec<Emitted>> {
        let widest = self.session.profiles_in(profile).last();
        let most = widest
            .and_then(|profile| profile.sizes(TAIL_INPUT, 1))
            .map_or(frames, |[_, most]| most);
        let (tile, samples) = (
            edges::tile(&self.params, self.channels),
            frames.min(most) * self.channels,
        );
        let mut raw = tile.repeat(samples.div_ceil(tile.len()));
        raw.truncate(samples);
        let pcm = self.run_batch(profile, Tensor::from_f32(&self.shape(&raw), raw)?)?;
        let tiles = Vec::from_iter(pcm.chunks(tile.len()));
        let odd = (1..tiles.len() - 1)
            .filter(|&at| tiles[at] != tiles[0])
            .take(MOST_ODD_TILES);
        let last = (tiles.len() > 1).then(|| tiles.len() - 1);
        let keep = |at: usize| {
            let first_frame = at * tile.len() / self.channels;
            self.emitted(case, first_frame, &tile[..tiles[at].len()], tiles[at])
        };
        [0].into_iter().chain(odd).chain(last).map(keep).collect()
    }

    /// None if the audio is too long for every profile in use.
    pub(super) fn run_in_any_profile(&mut self, audio: &[f32]) -> Result<Option<Vec<f32>>> {
        let profile = self
            .profiles
            .iter()
            .copied()
            .find(|&profile| self.admits(profile, audio));
        profile.map(|profile| self.run(profile, audio)).transpose()
    }

    /// Puts a signal that the limiter leaves alone on every channel, and returns the first.
    fn run_quiet_mono(&mut self, signal: &[f32]) -> Result<Vec<f32>> {
        let profile = self.profiles[0];
        let longest = self
            .session
            .profiles_in(profile)
            .first()
            .and_then(|profile| profile.max.0.get(TAIL_INPUT)?.get(1));
        let most = longest.map_or(signal.len(), |&frames| frames as usize);
        let mut pcm = Vec::new();
        for piece in signal.chunks(most) {
            let audio: Vec<f32> = piece
                .iter()
                .flat_map(|&sample| std::iter::repeat_n(sample, self.channels))
                .collect();
            pcm.extend(
                self.run(profile, &audio)?
                    .into_iter()
                    .step_by(self.channels),
            );
        }
        Ok(pcm)
    }

    /// `takes_ceiling` is said of the whole decoder, since a tail that ignores the input has lost it.
    pub fn gather(
        &mut self,
        spec: &CodecSpec,
        material: &Material,
        takes_ceiling: bool,
    ) -> Result<Vec<TailCalls>> {
        log::info!("running test signals through the limiter alone");
        let (mut all, own) = (self.run_signals(spec, material)?, self.params);
        for found in &mut all {
            let profile = found.profile;
            if material.has_all_cases() && own.streaming {
                let takes_batch = self.admits_batch(profile, 3 * own.margin())?;
                found.streams = tail_stream::gather(
                    spec,
                    &mut self.session,
                    profile,
                    self.channels,
                    [takes_batch, self.starts_exactly],
                )?;
            }
            found.left_out = self.run_edges(material, &own, profile, &mut found.calls)?;
            if takes_ceiling && material.edges().next().is_some() {
                for ceiling in edges::other_ceilings(own.ceiling)? {
                    let (mut params, mut calls) = (own, Vec::new());
                    (params.ceiling, self.session.ceiling) = (ceiling, ceiling);
                    self.run_edges(material, &params, profile, &mut calls)?;
                    found.other_ceilings.push(AtCeiling { ceiling, calls });
                }
                self.session.ceiling = own.ceiling;
            }
        }
        Ok(all)
    }

    fn run_signals(&mut self, spec: &CodecSpec, material: &Material) -> Result<Vec<TailCalls>> {
        let channels = self.channels;
        let codec = Codec {
            channels,
            ..spec.codec
        };
        let mut all = Vec::from_iter(self.profiles.iter().map(|&profile| TailCalls {
            profile,
            ..TailCalls::default()
        }));
        let signals: Vec<_> = material.on(Route::Tail).collect();
        for (done, signal) in signals.iter().enumerate() {
            crate::progress::step("the tail route", done, signals.len());
            let Some(audio) = signal.audio(&codec, &spec.tail.params)? else {
                continue;
            };
            ensure!(
                audio.width() == channels,
                "{:?} was read with {} channels, and the decoder has {channels}",
                signal.name,
                audio.width()
            );
            // Whole latents, as a decoder would deliver them.
            let (frames, most) = (
                audio.rows().next_multiple_of(codec.samples_per_latent),
                MOST_LATENTS * codec.samples_per_latent,
            );
            for first_frame in (0..frames).step_by(most) {
                let raw = audio.read(first_frame..frames.min(first_frame + most))?;
                for TailCalls { profile, calls, .. } in &mut all {
                    if self.admits(*profile, &raw) {
                        let pcm = self.run(*profile, &raw)?;
                        calls.push(self.emitted(&signal.name, first_frame, &raw, &pcm)?);
                    }
                }
            }
        }
        Ok(all)
    }

    /// Says so if the tail refuses a length.
    fn run_edges(
        &mut self,
        material: &Material,
        params: &LimiterParams,
        profile: Option<usize>,
        calls: &mut Vec<Emitted>,
    ) -> Result<Option<String>> {
        let mut left_out = None;
        for edge in material.edges() {
            let case = edge.name();
            for raw in edge.calls(params, self.format, self.channels) {
                match self.admits(profile, &raw).then(|| self.run(profile, &raw)) {
                    Some(Ok(pcm)) => calls.push(self.emitted(case, 0, &raw, &pcm)?),
                    Some(Err(error)) => {
                        log::debug!("{case}: {error:#}");
                        let frames = raw.len() / self.channels;
                        left_out = Some(format!(
                            "the tail refuses some lengths of {case:?}, such as {frames} frames"
                        ));
                    }
                    None => {}
                }
            }
        }
        Ok(left_out)
    }

    /// Runs the decoder's own audio, as far as it counts in the error figures, and the study's tones.
    fn quantise(mut self, material: &Material, raw: &RawAudio) -> Result<Quantised> {
        let mut signals = HashMap::<_, Vec<_>>::new();
        let counts = |it: &Recorded| {
            it.is_heard && !it.peak.is_nan() && material.counts_in_figures(&it.call.case)
        };
        for (at, recorded) in raw.calls.iter().enumerate().filter(|(_, it)| counts(it)) {
            for signal in recorded
                .audio
                .read()?
                .chunks((recorded.shape[1] * self.channels).max(1))
            {
                let pcm = self.run_in_any_profile(signal)?.unwrap_or_default();
                signals.entry(at).or_default().push(self.store.keep(&pcm)?);
            }
        }
        let params = self.params;
        let tones = tones::under_the_ceiling(&params).map(|(_, tone)| self.run_quiet_mono(&tone));
        Ok(Quantised {
            signals,
            tones: tones.collect::<Result<_>>()?,
        })
    }
}

/// The tail without its Round, and with it. None if it has no integer Cast.
pub fn truncated_and_rounded(
    loader: &Loader,
    material: &Material,
    limited: &Runnable,
    tail: &Model,
    raw: &RawAudio,
) -> Result<Option<[Quantised; 2]>> {
    let Ok(rounding) = cut::with_rounding(tail, Rounding::Nearest) else {
        return Ok(None);
    };
    let truncating = cut::with_rounding(tail, Rounding::Truncate)?;
    let run = |form| Tail::open(loader, material, limited, form, raw)?.quantise(material, raw);
    Ok(Some([run(truncating)?, run(rounding)?]))
}
