//! A chunk walker for RIFF, RIFX, RF64, Wave64, AIFF and uncompressed CAF.
//!
//! `hound` and `symphonia` each misread some common forms without an error, and refuse files that
//! are cut short, so uncompressed input is read here. Nothing is allocated from a declared length.
//! Files that were joined, as speech servers send them, are read as one.

mod encoding;
mod framing;
mod header;

use super::input::Input;
use super::{Format, tags};
use anyhow::{Context, Result, ensure};

pub(super) use encoding::unsigned;
use framing::{Framing, START_BYTES};
use header::{Header, MAX_CHUNKS};
use std::io::{self, Read};

const PIECE_BYTES: usize = 1 << 17;

/// Audio of unknown length is read this far behind the stream, so that tags at its end are seen
/// in time.
const TAG_BYTES: usize = 1 << 16;
/// Enough for `is_uncompressed` to tell.
pub const SIGNATURE_BYTES: usize = 32;

pub fn is_uncompressed(start: &[u8]) -> bool {
    Framing::of(start).is_some()
}

pub struct WavReader {
    input: Input,
    /// Of the part that is being read, as are the counts below.
    header: Header,
    frame_bytes: usize,
    /// None while reading to the end of the stream.
    declared_bytes: Option<u64>,
    bytes_read: u64,
    finished: bool,
    buffer: Vec<u8>,
}

impl WavReader {
    pub fn open(mut input: Input) -> Result<(Self, Format)> {
        let header = Header::read(&mut input)?;
        let mut decoder = Self {
            frame_bytes: header.encoding.sample_bytes * header.format.channels,
            input,
            header,
            declared_bytes: None,
            bytes_read: 0,
            finished: false,
            buffer: Vec::new(),
        };
        decoder.start_part(header);
        Ok((decoder, header.format))
    }

    fn start_part(&mut self, header: Header) {
        let (size, input) = (header.size, &self.input);
        // What ffmpeg, sox and arecord write when they cannot go back to fill the length in.
        let placeholder =
            matches!(size, 0x7EFF_0000..=0x8000_0000 | 0xFFFF_FFFF | 0x7FFF_FFFF_FFFF_0000..);
        let really_that_long = input
            .remaining
            .is_some_and(|remaining| (size..size.saturating_add(1 << 20)).contains(&remaining));
        self.declared_bytes = Some(size).filter(|_| !placeholder || really_that_long);
        (self.header, self.bytes_read, self.finished) = (header, 0, false);
    }

    /// Passes over the chunks and tags after a part's audio, to the next part if there is one.
    fn find_next_part(&mut self) -> Result<()> {
        let framing = self.header.framing;
        for _ in 0..MAX_CHUNKS {
            let remaining = self.input.remaining;
            let ahead = self.input.peek(2 * START_BYTES)?;
            if Framing::starts_file(ahead) {
                let next = Header::read(&mut self.input).context("in a file that is joined on")?;
                ensure!(
                    (next.encoding, next.format) == (self.header.encoding, self.header.format),
                    "it is several files joined, and they differ in rate, channels or kind of sample; convert each by itself"
                );
                self.start_part(next);
                return Ok(());
            }
            let chunk = framing
                .header(ahead)
                .filter(|_| framing.starts_chunk(ahead, remaining));
            let known = tags::leading(ahead)
                .map(|length| length as u64)
                .or(chunk.map(|(_, size)| framing.header_bytes() as u64 + size));
            // What is neither may be padding, or a tag that gives its length only at its end.
            let unknown =
                (1..START_BYTES).find(|&at| ahead.get(at..).is_some_and(Framing::starts_file));
            if self
                .input
                .skip(known.unwrap_or(unknown.unwrap_or(START_BYTES) as u64))?
                == 0
            {
                break;
            }
        }
        Ok(())
    }

    /// Before any audio is read. A header's word alone is not taken: a pipe's is often a
    /// placeholder.
    pub fn expected_frames(&self) -> Option<u64> {
        let declared = self
            .declared_bytes
            .filter(|&bytes| bytes > 0)
            .unwrap_or(u64::MAX);
        let remaining = self.input.remaining?;
        // Far more than metadata takes is audio that is joined on.
        let is_joined = remaining.saturating_sub(declared) > 1 << 20;
        Some(
            if is_joined {
                remaining
            } else {
                remaining.min(declared)
            } / self.frame_bytes as u64,
        )
    }

    /// Replaces `out` with the next frames; it is empty at the end.
    pub fn read(&mut self, out: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
        self.read_part(out, warnings)?;
        while out.is_empty() {
            self.find_next_part()?;
            if self.finished {
                break;
            }
            self.read_part(out, warnings)?;
        }
        Ok(())
    }

    fn read_part(&mut self, out: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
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
            let count = self.before_next_part(count)?;
            self.bytes_read += count as u64;
            self.header
                .encoding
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
                    > self.header.framing.padding(frames * frame_bytes) as usize =>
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

    /// Of the `count` bytes that were just read. The rest is put back. A declared length cannot be
    /// trusted to keep the next header out, since a part may have been cut short.
    fn before_next_part(&mut self, count: usize) -> Result<usize> {
        self.buffer.truncate(count);
        self.buffer.extend_from_slice(self.input.peek(START_BYTES)?);
        let start = self
            .header
            .framing
            .file_within(&self.header.form, &self.buffer);
        let Some(start) = start.filter(|&start| start < count) else {
            return Ok(count);
        };
        self.input.unread(&self.buffer[start..count]);
        Ok(tags::without_trailing(&self.buffer[..start]).len())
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
        let (framing, remaining, frame_bytes) = (
            self.header.framing,
            self.input.remaining,
            self.frame_bytes as u64,
        );
        let padding = framing.padding(self.bytes_read + partial_frame);
        let after = self.input.peek(TAG_BYTES)?;
        let is_metadata = [partial_frame, partial_frame + padding]
            .into_iter()
            .any(|skip| {
                let rest = after.get(skip as usize..).unwrap_or_default();
                Framing::starts_file(rest)
                    || framing.starts_chunk(rest, remaining)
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
