//! Each input on its way through the codec.

use super::page;
use super::tracks::{Rendered, TRACKS, Tracks};
use crate::artifacts::{FileKind, Member, Outputs, folder};
use crate::audio::{self, Conversion, Format, Reader};
use crate::backend::execution;
use crate::codec::{Chunking, Models, Piece};
use crate::files::{self, Spool};
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

const MOST_INPUTS: usize = 64;
pub const PAGE: &str = "index.html";
/// The models that a listening check runs.
pub const MEMBERS: [Member; 3] = [Member::Limited, Member::Noclip, Member::Encoder];

struct Clip {
    name: String,
    folder: String,
    notes: Vec<String>,
    frames: usize,
    /// Its audio at first, and then its latents.
    signal: Spool,
    /// Every window's raw audio, whole.
    raw: Spool,
    /// The frames of each call in `raw`, and those of them that the whole signal takes.
    calls: Vec<(usize, Range<usize>)>,
}

/// The inputs, read before any model is opened.
pub struct Clips<'a> {
    clips: Vec<Clip>,
    format: Format,
    gain_db: f64,
    out: &'a Path,
    outputs: Outputs,
}

impl<'a> Clips<'a> {
    pub fn read(
        inputs: &[PathBuf],
        format: Format,
        conversion: Conversion,
        out: &'a Path,
        outputs: Outputs,
    ) -> Result<Self> {
        ensure!(
            inputs.len() <= MOST_INPUTS,
            "one page takes up to {MOST_INPUTS} inputs, not {}",
            inputs.len()
        );
        let folders = folder_names(inputs);
        let mut outputs = outputs.reading(inputs)?;
        outputs.claim(&out.join(PAGE), FileKind::PAGE)?;
        for (folder, track) in folders
            .iter()
            .flat_map(|it| TRACKS.map(|track| (it, track)))
        {
            outputs.claim(&out.join(folder).join(track.file), FileKind::WAV)?;
        }
        let read = |(path, folder): (&PathBuf, String)| {
            let (signal, notes) = audio::spool_for_codec(Reader::open(path)?, format, conversion)?;
            Ok(Clip {
                name: shown_name(path, inputs),
                folder,
                notes,
                frames: signal.rows(),
                signal,
                calls: Vec::new(),
                raw: Spool::new(format.channels)?,
            })
        };
        Ok(Self {
            clips: inputs
                .iter()
                .zip(folders)
                .map(read)
                .collect::<Result<_>>()?,
            format,
            gain_db: conversion.gain_db,
            out,
            outputs,
        })
    }

    /// Writes each input's tracks into a folder of its own, and the page beside them. One model is
    /// open at a time, so that the full-size SAME-L needs the memory of one.
    pub fn render(mut self, mut models: Models, chunking: Chunking) -> Result<Vec<Rendered>> {
        self.outputs.clone().reading(models.files())?;
        self.encode(&models, chunking)?;
        self.decode_raw(&models, chunking)?;

        log::info!("decoding with the limiter");
        let (mut limited, mut rendered) =
            (models.scheduler(Member::Limited, chunking)?, Vec::new());
        // The models are loaded, and may be in this very folder.
        models.locks.clear();
        let _lock = folder::lock(self.out)?;
        let params = &models.spec.tail.params;
        for clip in self.clips {
            let mut tracks =
                Tracks::create(self.out, clip.folder, self.format, params, clip.frames)?;
            let mut pcm = Spool::new(self.format.channels)?;
            limited.decode(&clip.signal, None, |piece| pcm.append(&piece.values()?))?;
            let (mut raw_frames, mut pcm_frames) = (0..0, 0..0);
            for (frames, keep) in clip.calls {
                raw_frames = raw_frames.end..raw_frames.end + frames;
                pcm_frames = pcm_frames.end..pcm_frames.end + keep.len();
                let raw = clip.raw.read(raw_frames.clone())?;
                tracks.add(&raw, &pcm.read(pcm_frames.clone())?, keep)?;
            }
            rendered.push(tracks.finish(clip.name, clip.notes)?);
        }
        let (name, ceiling) = (&models.name, models.spec.params().ceiling);
        let mut about = vec![format!(
            "{name}, ceiling {ceiling}, input gain {:+} dB. Decoded {}",
            self.gain_db,
            execution(&models.backend.name(), models.backend.runs_engines())
        )];
        let notes = models.backend.take_notes();
        about.extend(notes.iter().map(|note| format!("Note: {note}.")));
        let page = page::render(&rendered, &about, self.format, params)?;
        files::write(&self.out.join(PAGE), page)?;
        Ok(rendered)
    }

    fn encode(&mut self, models: &Models, chunking: Chunking) -> Result<()> {
        log::info!("encoding with {}", models.backend.name());
        let mut encoder = models.scheduler(Member::Encoder, chunking)?;
        for clip in &mut self.clips {
            clip.signal = encoder
                .encode(&clip.signal, None)
                .with_context(|| format!("cannot encode {}", clip.name))?;
        }
        Ok(())
    }

    fn decode_raw(&mut self, models: &Models, chunking: Chunking) -> Result<()> {
        log::info!("decoding without the limiter");
        let (mut noclip, channels) = (
            models.scheduler(Member::Noclip, chunking)?,
            self.format.channels,
        );
        for Clip {
            name,
            signal,
            raw,
            calls,
            ..
        } in &mut self.clips
        {
            let keep = |piece: Piece| {
                ensure!(
                    piece.channels() == channels,
                    "expected {channels} channels (codec.channels), found {}",
                    piece.channels()
                );
                let whole = 0..piece.audio.shape[1];
                calls.push((whole.end, piece.keep.clone()));
                raw.append(
                    &Piece {
                        keep: whole,
                        ..piece
                    }
                    .values()?,
                )
            };
            noclip
                .decode(signal, None, keep)
                .with_context(|| format!("cannot decode {name}"))?;
        }
        Ok(())
    }
}

/// With as many of its folders as tell it from the other inputs.
fn shown_name(path: &Path, inputs: &[PathBuf]) -> String {
    let parts = Vec::from_iter(path.iter());
    let mut ends = (0..parts.len())
        .rev()
        .map(|first| PathBuf::from_iter(&parts[first..]));
    let end = ends.find(|end| {
        inputs
            .iter()
            .all(|other| other == path || !other.ends_with(end))
    });
    end.as_deref().unwrap_or(path).display().to_string()
}

/// Each input's stem, made distinct and safe as a folder name.
fn folder_names(inputs: &[PathBuf]) -> Vec<String> {
    let mut taken = HashSet::from([PAGE.to_owned()]);
    let name = |path: &PathBuf| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.trim_start_matches(['.', '-']);
        let stem = stem.replace(|letter: char| letter.is_control() || letter == '\\', "_");
        let mut stem: String = stem.chars().take(60).collect();
        if stem.is_empty() {
            stem = "input".into();
        }
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        std::iter::once(stem.clone())
            .chain(numbered)
            .take(MOST_INPUTS + 2)
            .find(|name| taken.insert(name.to_lowercase()))
            .unwrap_or_default()
    };
    inputs.iter().map(name).collect()
}
