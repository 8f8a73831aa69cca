//! WAV files of the audio around a failure.

use super::cases::material::Selection;
use super::subject::Subject;
use crate::artifacts::{FileKind, Outputs};
use crate::audio::{Format, SampleFormat, WavWriter};
use crate::report::Excerpt;
use anyhow::Result;
use std::path::Path;

/// Returns their paths. None may replace a file of `selection`.
pub fn write(
    folder: &Path,
    subject: &Subject,
    selection: &Selection,
    check: &str,
    excerpt: &Excerpt,
) -> Result<Vec<String>> {
    let format = Format::new(subject.spec.params().sample_rate(), excerpt.channels)?;
    let scaled = |pcm: &[f32]| {
        pcm.iter()
            .map(|&sample| sample / subject.spec.output().format.full_scale())
            .collect()
    };
    let plain = |letter: char| {
        if letter.is_alphanumeric() {
            letter
        } else {
            '-'
        }
    };
    let run: String = subject.name.chars().map(plain).take(80).collect();
    let mut outputs = Outputs::default().reading(selection.files())?;
    let write = |(name, samples): (&str, Vec<f32>)| {
        let path = folder.join(format!("{run}.{check}.{name}.wav"));
        let path = outputs.claim(&path, FileKind::WAV)?;
        let mut writer = WavWriter::create(&path, format, SampleFormat::F32, None)?;
        writer
            .write(&samples)
            .and_then(|()| writer.finish())
            .map(|()| path.display().to_string())
    };
    let tracks = [
        ("raw", excerpt.raw.clone()),
        ("expected", scaled(&excerpt.expected)),
        ("actual", scaled(&excerpt.actual)),
    ];
    tracks.into_iter().map(write).collect()
}
