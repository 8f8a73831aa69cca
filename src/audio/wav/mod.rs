//! A chunk walker for RIFF, RIFX, RF64, Wave64, AIFF and uncompressed CAF.
//!
//! `hound` and `symphonia` each misread some common forms without an error, and refuse files that
//! are cut short, so uncompressed input is read here. Nothing is allocated from a declared length.

mod encoding;
mod framing;

use super::input::Input;
use super::unsupported::Unsupported;
use super::{Format, tags};
use anyhow::{Context, Result, bail, ensure};
use encoding::Encoding;
pub(super) use encoding::unsigned;
use framing::Framing;
use std::io::{self, Read, Seek};

const PIECE_BYTES: usize = 1 << 17;
const MAX_CHUNKS: usize = 10_000;

/// Audio of unknown length is read this far behind the stream, so that tags at its end are seen
/// in time.
const TAG_BYTES: usize = 1 << 16;
/// Enough for `is_uncompressed` to tell.
pub const SIGNATURE_BYTES: usize = 32;

pub fn is_uncompressed(start: &[u8]) -> bool {
    Framing::of(start).is_some()
}

pub struct Decoder {
    input: Input,
    framing: Framing,
    encoding: Encoding,
    frame_bytes: usize,
    /// None while reading to the end of the stream.
    declared_bytes: Option<u64>,
    bytes_read: u64,
    finished: bool,
    buffer: Vec<u8>,
}

impl Decoder {
    pub fn open(mut input: Input) -> Result<(Self, Format)> {
        let framing = Framing::of(input.peek(SIGNATURE_BYTES)?).context("it has no chunks")?;
        let (form_at, first_chunk) = framing.file_header();
        let form = input
            .peek(first_chunk)?
            .get(form_at..form_at + 4)
            .context("it ends inside its header")?;
        match form {
            b"WAVE" | b"wave" | b"AIFF" | b"AIFC" | b"caff" => {}
            b"AVI " => bail!(Unsupported("AVI".into())),
            _ => bail!(Unsupported(
                "a RIFF or IFF file other than WAV and AIFF".into()
            )),
        }
        input.skip(first_chunk as u64)?;

        let (mut described, mut long_size, mut early_data) = (None, None, None);
        for _ in 0..MAX_CHUNKS {
            let Some((mut name, mut size)) = framing.header(input.peek(framing.header_bytes())?)
            else {
                bail!(
                    "it ends inside its header, with no {} chunk",
                    if described.is_some() { "data" } else { "fmt" }
                );
            };
            input.skip(framing.header_bytes() as u64)?;
            if &name == b"SSND" {
                // AIFF's audio follows an offset, a block size, and as many bytes as the offset
                // says.
                let before = 8 + unsigned(input.peek(4)?, true);
                input.skip(before)?;
                (name, size) = (
                    *b"data",
                    if size == u64::from(u32::MAX) {
                        size
                    } else {
                        size.saturating_sub(before)
                    },
                );
            } else if &name == b"data" && framing == Framing::Caf {
                // The audio follows a count of edits.
                size = size.saturating_sub(input.skip(4)?);
            } else if &name == b"data" {
                size = long_size
                    .filter(|_| size == u64::from(u32::MAX))
                    .unwrap_or(size);
            }
            match (&name, described) {
                (b"data", Some(described)) => {
                    return Self::at_data(input, framing, described, size);
                }
                (b"data", None) => {
                    let mut kept = tempfile::tempfile()?;
                    let length = io::copy(&mut (&mut input).take(size), &mut kept)?;
                    kept.rewind()?;
                    early_data = Some((Input::new(kept, Some(length)), size));
                }
                _ => {
                    let start = input.peek(size.min(40) as usize)?.to_vec();
                    ensure!(
                        input.skip(size)? == size,
                        "it ends inside its header, in chunk \"{}\"",
                        name.escape_ascii()
                    );
                    match &name {
                        b"fmt " => {
                            described = Some(Encoding::parse(&start, framing.is_big_endian())?)
                        }
                        b"desc" if framing == Framing::Caf => {
                            described = Some(Encoding::parse_caf(&start)?)
                        }
                        b"COMM" if framing == Framing::BigEndian => {
                            described = Some(Encoding::parse_aiff(&start)?)
                        }
                        b"ds64" => long_size = start.get(8..16).map(|size| unsigned(size, false)),
                        _ => {}
                    }
                }
            }
            if let Some(described) = described
                && let Some((data, size)) = early_data
            {
                return Self::at_data(data, framing, described, size);
            }
            // Some writers leave out the byte that pads an odd chunk.
            if !matches!(input.peek(4)?, b"fmt " | b"data" | b"LIST" | b"fact") {
                input.skip(framing.padding(size))?;
            }
        }
        bail!("it has more than {MAX_CHUNKS} chunks before its audio")
    }

    fn at_data(
        input: Input,
        framing: Framing,
        (encoding, format): (Encoding, Format),
        size: u64,
    ) -> Result<(Self, Format)> {
        // What ffmpeg, sox and arecord write when they cannot go back to fill the length in.
        let placeholder =
            matches!(size, 0x7EFF_0000..=0x8000_0000 | 0xFFFF_FFFF | 0x7FFF_FFFF_FFFF_0000..);
        let really_that_long = input
            .remaining
            .is_some_and(|remaining| (size..size.saturating_add(1 << 20)).contains(&remaining));
        let declared_bytes = Some(size).filter(|_| !placeholder || really_that_long);
        let frame_bytes = encoding.sample_bytes * format.channels;
        let decoder = Self {
            input,
            framing,
            encoding,
            frame_bytes,
            declared_bytes,
            bytes_read: 0,
            finished: false,
            buffer: Vec::new(),
        };
        Ok((decoder, format))
    }

    /// Before any audio is read. A header's word alone is not taken: a pipe's is often a
    /// placeholder.
    pub fn expected_frames(&self) -> Option<u64> {
        let declared = self
            .declared_bytes
            .filter(|&bytes| bytes > 0)
            .unwrap_or(u64::MAX);
        Some(self.input.remaining?.min(declared) / self.frame_bytes as u64)
    }

    /// Replaces `out` with the next frames; it is empty at the end.
    pub fn read(&mut self, out: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
        out.clear();
        let frame_bytes = self.frame_bytes as u64;
        while out.is_empty() && !self.finished {
            let left = self
                .declared_bytes
                .map_or(u64::MAX, |declared| declared - self.bytes_read);
            if left < frame_bytes {
                warnings.extend(self.look_past_declared_end(left)?);
                continue;
            }
            let wanted = (left.min(PIECE_BYTES as u64) / frame_bytes * frame_bytes) as usize;
            self.buffer.resize(wanted, 0);
            let before_tags = self.bytes_before_tags(wanted, left)?;
            let count = read_fully(&mut self.input, &mut self.buffer[..before_tags])?;
            self.bytes_read += count as u64;
            self.encoding
                .decode(&mut self.buffer[..count - count % self.frame_bytes], out);
            self.finished = count < wanted;
            let frames = self.bytes_read / frame_bytes;
            match self.declared_bytes {
                Some(declared) if self.finished => {
                    warnings.push(format!(
                        "cut short: recovered {frames} of {} frames",
                        declared / frame_bytes
                    ));
                }
                None if count % self.frame_bytes
                    > self.framing.padding(frames * frame_bytes) as usize =>
                {
                    warnings.push(format!(
                        "cut short inside a frame: recovered {frames} frames"
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Up to `wanted`. Only a declared length that the file reaches keeps tags apart by itself.
    fn bytes_before_tags(&mut self, wanted: usize, left: u64) -> Result<usize> {
        let is_cut = self.input.remaining.is_some_and(|bytes| bytes < left);
        if self.declared_bytes.is_some() && !is_cut {
            return Ok(wanted);
        }
        let ahead = self.input.peek(wanted + TAG_BYTES)?;
        let has_the_end = ahead.len() < wanted + TAG_BYTES;
        Ok(wanted.min(
            if has_the_end {
                tags::without_trailing(ahead)
            } else {
                ahead
            }
            .len(),
        ))
    }

    /// Tells metadata after the audio from audio that the header does not count.
    fn look_past_declared_end(&mut self, partial_frame: u64) -> Result<Option<String>> {
        const LOOK: usize = 4096;
        let (framing, remaining, frame_bytes) =
            (self.framing, self.input.remaining, self.frame_bytes as u64);
        let padding = framing.padding(self.bytes_read + partial_frame);
        let after = self.input.peek(TAG_BYTES)?;
        let is_metadata = [partial_frame, partial_frame + padding]
            .into_iter()
            .any(|skip| {
                let rest = after.get(skip as usize..).unwrap_or_default();
                framing.starts_chunk(rest, remaining)
                    || tags::starts_one(rest)
                    || !rest.is_empty() && tags::without_trailing(rest).is_empty()
            });
        let only_padding = after.len() as u64 <= partial_frame + padding
            || self.bytes_read > 0 && after.len() < LOOK && after.iter().all(|&byte| byte == 0);
        let counted = self.bytes_read / frame_bytes;
        self.finished = true;
        Ok(match remaining {
            _ if is_metadata || only_padding => None,
            // Any more than this is taken for audio, since a recorder may die inside a frame.
            Some(extra) if counted > 0 && extra < LOOK as u64 && extra % frame_bytes != 0 => {
                Some(format!(
                    "ignored {extra} bytes after the audio that are neither a chunk nor whole frames"
                ))
            }
            _ => {
                (self.finished, self.declared_bytes) = (false, None);
                Some(format!(
                    "unfinalised: the header counts {counted} frames; recovered the audio that follows too"
                ))
            }
        })
    }
}

fn read_fully(input: &mut Input, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match input.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
