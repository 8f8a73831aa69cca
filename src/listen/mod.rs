//! Listening checks: audio in, WAVs and a listening page out.

mod excerpt;
pub mod limit;
mod page;
mod tracks;

use crate::audio::{self, Conversion, Format, Reader, power_to_decibels};
use crate::executor::{Executor, Sizing};
use crate::files::{self, Spool};
use crate::limiter::LimiterParams;
use crate::pipeline::Pipeline;
use crate::runtime::codec::{self, run_for_first, signal_input};
use crate::runtime::windows::Window;
use crate::runtime::{Runner, Tensor, Tensors};
use crate::verify::with_ceiling;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
pub use tracks::Rendered;
use tracks::Tracks;

const MOST_INPUTS: usize = 64;
pub const PAGE: &str = "index.html";

/// How much the limiter worked.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Reduction {
    pub most_db: f64,
    /// Over the time that is limited.
    pub mean_db: f64,
    pub limited_share: f64,
    #[serde(skip)]
    blocks: [u64; 2],
}

impl Reduction {
    fn add(&mut self, block_gains: &[f32]) {
        let [limited, all] = &mut self.blocks;
        for level in block_gains.iter().filter(|&&gain| gain < 1.0).map(|&gain| reduction_db(gain)) {
            *limited += 1;
            self.mean_db += (level - self.mean_db) / *limited as f64;
            self.most_db = self.most_db.max(level);
        }
        *all += block_gains.len() as u64;
        self.limited_share = *limited as f64 / (*all).max(1) as f64;
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (percent, Self { most_db, mean_db, .. }) = (100.0 * self.limited_share, self);
        write!(
            out,
            "Gain reduction: up to {most_db:.2} dB, {mean_db:.2} dB on average while limiting; limited {percent:.2}% of the time."
        )
    }
}

fn reduction_db(gain: f32) -> f64 {
    power_to_decibels(f64::from(gain.max(f32::MIN_POSITIVE)).powi(-2))
}

/// One input on its way through the codec.
struct Take {
    name: String,
    notes: Vec<String>,
    frames: usize,
    /// Its audio at first, and then its latents.
    signal: Spool,
    /// Every window's raw audio, whole.
    raw: Spool,
}

/// Writes each input's tracks into a folder of its own under `out`, and the page beside them.
pub fn run(
    pipeline: &Pipeline,
    executor: &Executor,
    inputs: &[PathBuf],
    conversion: Conversion,
    out: &Path,
) -> Result<Vec<Rendered>> {
    ensure!(inputs.len() <= MOST_INPUTS, "one page takes up to {MOST_INPUTS} inputs, not {}", inputs.len());
    let [recipe] = &pipeline.recipes[..] else { anyhow::bail!("listen takes one variant") };
    ensure!(
        pipeline.graft.user_limiter.is_none(),
        "listen cannot take --limiter: its gain curves and differences are the reference limiter's"
    );
    let (codec, chunking) = (&recipe.codec, pipeline.chunking);
    let (format, params) = (
        Format::new(recipe.sample_rate, codec.channels)?,
        LimiterParams::new(pipeline.graft.params.ceiling, recipe.sample_rate)?,
    );
    let folders = folder_names(inputs);
    for output in folders.iter().flat_map(|folder| tracks::TRACKS.map(|track| out.join(folder).join(track.file))) {
        ensure!(
            !inputs.iter().any(|input| files::is_same_file(input, &output)),
            "{} is an input, and would be overwritten",
            output.display()
        );
    }
    let read = |path: &PathBuf| {
        let (signal, notes) = audio::spool_for_codec(Reader::open(path)?, format, conversion)?;
        Ok(Take { name: files::name_of(path), notes, frames: signal.rows(), signal, raw: Spool::new(codec.channels)? })
    };
    let mut takes: Vec<Take> = inputs.iter().map(read).collect::<Result<_>>()?;
    let [encoder, noclip, limited] = pipeline.models(executor)?;
    let sizing = |steps| Sizing::Latents { steps, window: codec.window };
    let decode = |decoder: &mut dyn Runner, take: &Take, window: &Window| -> Result<Tensor> {
        log::info!(target: crate::progress::STATUS, "{}: latent {} of {}", take.name, window.span.start, take.signal.rows());
        let inputs = Tensors::from([(signal_input(decoder)?, codec::latent_window(&take.signal, window)?)]);
        let audio = chunking
            .select_profile(decoder)
            .and_then(|()| run_for_first(decoder, &with_ceiling(inputs, params.ceiling)))?;
        let wanted = [1, window.span.len() * codec.samples_per_latent, codec.channels];
        ensure!(audio.shape() == wanted, "the decoder: expected audio of shape {wanted:?}, found {:?}", audio.shape());
        Ok(audio)
    };

    // One model at a time, so that the full-size SAME-L needs the memory of one.
    log::info!("encoding with {}", executor.name());
    let mut runner = encoder.open(executor, sizing(codec.samples_per_latent))?;
    for take in &mut takes {
        take.signal = codec
            .encode(&mut *runner, &take.signal, chunking)
            .with_context(|| format!("cannot encode {}", take.name))?;
    }
    drop(runner);
    log::info!("decoding without the limiter");
    let mut runner = noclip.open(executor, sizing(1))?;
    for take in &mut takes {
        for window in codec.decoder_windows(take.signal.rows(), chunking)? {
            let raw = decode(&mut *runner, take, &window)?.into_f32()?;
            ensure!(
                raw.iter().all(|sample| sample.is_finite()),
                "{}: the decoder emits NaN or infinity for latents {:?}",
                take.name,
                window.span
            );
            take.raw.append(&raw)?;
        }
    }
    drop(runner);
    log::info!("decoding with the limiter");
    let (mut runner, mut rendered) = (limited.open(executor, sizing(1))?, Vec::new());
    let _lock = crate::pipeline::lock_folder(out)?;
    for (take, folder) in takes.into_iter().zip(folders) {
        let (mut tracks, mut read_to) = (Tracks::create(out, folder, format, &params, take.frames)?, 0);
        for window in codec.decoder_windows(take.signal.rows(), chunking)? {
            let pcm = decode(&mut *runner, &take, &window)?.into_pcm()?;
            let raw = take.raw.read(read_to..read_to + pcm.len() / codec.channels)?;
            read_to += pcm.len() / codec.channels;
            tracks.add(&raw, &pcm, window.kept(codec.samples_per_latent))?;
        }
        rendered.push(tracks.finish(take.name, take.notes)?);
    }
    let mut about = vec![format!(
        "{}, ceiling {}, input gain {:+} dB. {}",
        recipe.name,
        params.ceiling,
        conversion.gain_db,
        execution(executor)
    )];
    about.extend(executor.take_notes().into_iter().map(|note| format!("Note: {note}.")));
    files::write(&out.join(PAGE), page::render(&rendered, &about, format, &params)?)?;
    Ok(rendered)
}

pub fn execution(executor: &Executor) -> String {
    match executor.gpu {
        Some(_) => format!("Decoded by the engines: {}.", executor.name()),
        None => format!("Decoded by the grafted graphs in {}; no engine was executed.", executor.name()),
    }
}

/// Each input's stem, made distinct and safe as a folder name.
fn folder_names(inputs: &[PathBuf]) -> Vec<String> {
    let mut taken = HashSet::from([PAGE.to_owned()]);
    let name = |path: &PathBuf| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut stem: String = stem
            .trim_start_matches(['.', '-'])
            .chars()
            .map(|letter| if letter.is_control() || letter == '\\' { '_' } else { letter })
            .take(60)
            .collect();
        if stem.is_empty() {
            stem = "input".into();
        }
        let numbered = (1..).map(|number| if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        numbered.take(MOST_INPUTS + 2).find(|name| taken.insert(name.to_lowercase())).unwrap_or_default()
    };
    inputs.iter().map(name).collect()
}
