//! The tail route: signals go straight into the splice point of the graph under test.
//!
//! An impulse on a block edge never survives an autoencoder, so only this route can place one.

use super::exactness::{Observed, Tally};
use super::suite::Route;
use super::{Verifier, with_ceiling};
use crate::executor::Sizing;
use crate::limiter::Ceiling;
use crate::onnx::Model;
use crate::passes::cut::TAIL_INPUT;
use crate::runtime::codec::{Codec, MOST_LATENTS, run_for_first};
use crate::runtime::{Runner, Tensor, Tensors};
use anyhow::{Result, ensure};

/// A cut tail, ready to run.
pub struct Tail {
    runner: Box<dyn Runner>,
    channels: usize,
    ceiling: Ceiling,
}

impl Tail {
    pub(super) fn open(verifier: &Verifier, model: Model, channels: usize) -> Result<Self> {
        let Codec { samples_per_latent, window, .. } = verifier.subject.codec;
        let sizing = Sizing::Frames { narrow: window * samples_per_latent, wide: MOST_LATENTS * samples_per_latent };
        Ok(Self {
            runner: verifier.executor.open_model(model, sizing)?,
            channels,
            ceiling: verifier.subject.params.ceiling,
        })
    }

    fn shape(&self, audio: &[f32]) -> [usize; 3] {
        [1, audio.len() / self.channels, self.channels]
    }

    fn admits(&self, profile: Option<usize>, audio: &[f32]) -> bool {
        profile.is_none_or(|profile| self.runner.profiles()[profile].admits(TAIL_INPUT, &self.shape(audio)))
    }

    fn run(&mut self, profile: Option<usize>, audio: &[f32]) -> Result<Vec<i32>> {
        self.runner.select_profile(profile.unwrap_or(0))?;
        let shape = self.shape(audio);
        let inputs = Tensors::from([(TAIL_INPUT.into(), Tensor::from_f32(&shape, audio.into())?)]);
        let pcm = run_for_first(&mut *self.runner, &with_ceiling(inputs, self.ceiling))?;
        ensure!(pcm.shape() == shape, "the tail turned audio of shape {shape:?} into PCM of shape {:?}", pcm.shape());
        pcm.into_pcm()
    }

    pub fn run_in_any_profile(&mut self, audio: &[f32]) -> Result<Vec<i32>> {
        let profile = super::profiles_of(&*self.runner).into_iter().find(|&profile| self.admits(profile, audio));
        self.run(profile.flatten(), audio)
    }

    /// Puts one signal on every channel, and returns the first.
    pub fn run_mono(&mut self, signal: &[f32]) -> Result<Vec<i32>> {
        let audio: Vec<f32> = signal.iter().flat_map(|&sample| std::iter::repeat_n(sample, self.channels)).collect();
        Ok(self.run_in_any_profile(&audio)?.into_iter().step_by(self.channels).collect())
    }
}

pub(super) fn run(verifier: &Verifier, mut tail: Tail) -> Result<Vec<Tally>> {
    let codec = Codec { channels: tail.channels, ..verifier.subject.codec };
    let tally = |profile| Tally::new(Route::Tail, profile, verifier.expectation);
    let mut tallies: Vec<Tally> = super::profiles_of(&*tail.runner).into_iter().map(tally).collect();
    for signal in verifier.material.on(Route::Tail) {
        let Some(audio) = signal.audio(&codec, &verifier.subject.params)? else { continue };
        ensure!(
            audio.width() == codec.channels,
            "{:?} was read with {} channels, and the decoder has {}",
            signal.name,
            audio.width(),
            codec.channels
        );
        log::info!(target: crate::progress::STATUS, "tail route: {}", signal.name);
        // Whole latents, as a decoder would deliver them.
        let (frames, most) =
            (audio.rows().next_multiple_of(codec.samples_per_latent), MOST_LATENTS * codec.samples_per_latent);
        for first_frame in (0..frames).step_by(most) {
            let raw = audio.read(first_frame..frames.min(first_frame + most))?;
            for tally in &mut tallies {
                if tail.admits(tally.profile, &raw) {
                    let pcm = tail.run(tally.profile, &raw)?;
                    tally.add(&Observed {
                        case: &signal.name,
                        first_frame,
                        channels: codec.channels,
                        raw: &raw,
                        pcm: &pcm,
                    });
                }
            }
        }
    }
    tallies.retain(|tally| !tally.cases.is_empty());
    Ok(tallies)
}
