//! Encoding and decoding signals of any length, one window at a time.

use super::windows::{self, Window};
use super::{Runner, Tensor, Tensors};
use crate::files::Spool;
use crate::limiter::graph::CEILING_INPUT;
use anyhow::{Context, Result, bail, ensure};
use ndarray::{Array2, Axis};
use serde::{Deserialize, Serialize};

/// The longest call of the wide profile.
pub const MOST_LATENTS: usize = 4096;

/// A codec's geometry. Lengths are in latents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Codec {
    pub channels: usize,
    pub samples_per_latent: usize,
    /// The longest call when a signal is split into windows.
    pub window: usize,
    pub decoder_overlap: usize,
    pub encoder_overlap: usize,
}

impl Default for Codec {
    fn default() -> Self {
        Self { channels: 2, samples_per_latent: 4096, window: 256, decoder_overlap: 16, encoder_overlap: 8 }
    }
}

/// How a signal is split into calls.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Chunking {
    /// Windows, in the first profile.
    #[default]
    Windows,
    /// One call, in the last and widest profile.
    OneCall,
}

impl Chunking {
    pub fn select_profile(self, runner: &mut dyn Runner) -> Result<()> {
        let last = runner.profiles().len().saturating_sub(1);
        runner.select_profile(if self == Self::Windows { 0 } else { last })
    }
}

impl Codec {
    pub fn check(&self) -> Result<()> {
        ensure!((1..=64).contains(&self.channels), "channels must be from 1 to 64");
        ensure!((1..=1 << 16).contains(&self.samples_per_latent), "samples_per_latent must be from 1 to 65536");
        ensure!(
            (4..=MOST_LATENTS).contains(&self.window) && self.window.is_multiple_of(2),
            "window must be even, from 4 to {MOST_LATENTS}"
        );
        let fits = |overlap: usize| overlap.is_multiple_of(2) && overlap <= self.window / 2;
        ensure!(
            fits(self.decoder_overlap) && fits(self.encoder_overlap),
            "an overlap must be even and at most half the window"
        );
        Ok(())
    }

    fn windows(&self, latents: usize, overlap: usize, chunking: Chunking) -> Result<Vec<Window>> {
        let most = if chunking == Chunking::Windows { self.window } else { MOST_LATENTS };
        ensure!(
            chunking == Chunking::Windows || latents <= most,
            "--no-chunking takes up to {most} latents, and the input has {latents}"
        );
        Ok(windows::plan(latents, most, overlap))
    }

    pub fn decoder_windows(&self, latents: usize, chunking: Chunking) -> Result<Vec<Window>> {
        self.windows(latents, self.decoder_overlap, chunking)
    }

    /// Returns one row per latent. The audio is padded with silence to a whole number of them.
    pub fn encode(&self, encoder: &mut dyn Runner, audio: &Spool, chunking: Chunking) -> Result<Spool> {
        chunking.select_profile(encoder)?;
        let (name, step) = (signal_input(encoder)?, self.samples_per_latent);
        let mut latent: Option<Spool> = None;
        for window in self.windows(audio.rows().div_ceil(step), self.encoder_overlap, chunking)? {
            let frames = audio.read_array(window.span.start * step..window.span.end * step)?;
            let output = run_for_first(encoder, &Tensors::from([(name.clone(), time_last(&frames))]))?;
            let rows = rows_of(output).context("the encoder's output")?;
            let (expected, found) = (window.span.len(), rows.nrows());
            ensure!(
                found == expected,
                "the encoder made {found} latents of {} frames; expected {expected}",
                expected * step
            );
            let spool = match &mut latent {
                Some(spool) => spool,
                None => latent.insert(Spool::new(rows.ncols())?),
            };
            spool.append(&rows.into_raw_vec_and_offset().0[window.kept(spool.width())])?;
        }
        latent.context("there is no audio to encode")
    }
}

/// The decoder's input for one window. A window past the end repeats the last latent.
pub fn latent_window(latent: &Spool, window: &Window) -> Result<Tensor> {
    let mut rows = latent.read_array(window.span.clone())?;
    if window.span.end > latent.rows() {
        let last = rows.row(rows.nrows() - 2).to_owned();
        rows.row_mut(window.span.len() - 1).assign(&last);
    }
    Ok(time_last(&rows))
}

/// From `[time, channels]` to `[1, channels, time]`.
pub fn time_last(rows: &Array2<f32>) -> Tensor {
    Tensor::F32(rows.t().as_standard_layout().into_owned().insert_axis(Axis(0)).into_dyn())
}

/// From `[1, channels, time]` to `[time, channels]`.
pub fn rows_of(tensor: Tensor) -> Result<Array2<f32>> {
    let (&[1, channels, time] | &[channels, time]) = tensor.shape() else {
        bail!("expected the shape [1, channels, length], found {:?}", tensor.shape());
    };
    ensure!(channels > 0 && time > 0, "expected at least one channel and one step, found {:?}", tensor.shape());
    Ok(Array2::from_shape_vec((channels, time), tensor.into_f32()?)?.t().as_standard_layout().into_owned())
}

/// The name of the one input that is not the run-time ceiling.
pub fn signal_input(runner: &dyn Runner) -> Result<String> {
    let names: Vec<&str> =
        runner.inputs().iter().map(|input| input.name.as_str()).filter(|&name| name != CEILING_INPUT).collect();
    match names[..] {
        [name] => Ok(name.into()),
        _ => bail!("expected one input, found {names:?}; give their values with --inputs FILE.npz"),
    }
}

pub fn run_for_first(runner: &mut dyn Runner, inputs: &Tensors) -> Result<Tensor> {
    runner.run(inputs)?.into_iter().next().context("the model has no output")
}
