//! WAV output.

use super::Format;
use anyhow::Result;
use std::io::Cursor;
use std::path::Path;

pub fn write_float_wav(path: &Path, format: Format, samples: impl IntoIterator<Item = f32>) -> Result<()> {
    let spec = hound::WavSpec {
        channels: format.channels as u16,
        sample_rate: format.rate,
        bits_per_sample: 32,
        sample_format: hound::SampleFormat::Float,
    };
    let mut bytes = Cursor::new(Vec::new());
    let mut writer = hound::WavWriter::new(&mut bytes, spec)?;
    samples.into_iter().try_for_each(|sample| writer.write_sample(sample))?;
    writer.finalize()?;
    crate::files::write(path, bytes.into_inner())
}
