//! FLAC, MP3 and Ogg Vorbis, through `symphonia`.

use super::Format;
use super::input::Input;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::io::ErrorKind;
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatOptions, FormatReader, TrackType};
use symphonia::core::io::{
    MediaSource, MediaSourceStream, MediaSourceStreamOptions, ReadOnlySource,
};
use symphonia::core::meta::MetadataOptions;
use symphonia::core::units::Duration;

pub struct Decoder {
    container: Box<dyn FormatReader>,
    codec: Box<dyn AudioDecoder>,
    track: u32,
    format: Format,
    pub declared_frames: Option<u64>,
    /// Where the packets end that an MP3's header counts. In joined files more follow.
    counted_end: Option<u64>,
    frames_read: u64,
    /// What else shows that the stream is not whole.
    damage: Option<&'static str>,
    finished: bool,
}

/// `symphonia` panics on some damaged headers.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    crate::panics::catch(work)
        .unwrap_or_else(|message| Err(anyhow!("it is damaged (the decoder says: {message})")))
}

impl Decoder {
    pub fn open(mut input: Input) -> Result<(Self, Format)> {
        let start = input.peek(4096)?;
        let first = start.iter().position(|&byte| byte != 0).unwrap_or(0);
        let is_ogg = start.starts_with(b"OggS");
        let is_mp3 = matches!(start[first..], [0xFF, 0xE0..=0xFF, ..]);
        ensure!(
            is_mp3 || is_ogg || start[first..].starts_with(b"fLaC"),
            "it is not WAV, FLAC, AIFF, MP3 or Ogg Vorbis: it starts with \"{}\"",
            start[..start.len().min(12)].escape_ascii()
        );
        // The containers find their length, and so what to trim, by seeking.
        let mut file = tempfile::tempfile()?;
        std::io::copy(&mut input, &mut file)?;
        let mut unended = false;
        if is_ogg {
            // `symphonia` refuses a file that ends inside a page.
            let (end, is_last) = last_whole_ogg_page(&crate::files::map(&file)?)
                .context("it has no whole Ogg page")?;
            unended = !is_last;
            file.set_len(end as u64)?;
        }
        std::io::Seek::rewind(&mut file)?;
        contained(|| {
            // If it can seek, `symphonia` guesses an MP3's length from its first frames, and stops
            // there.
            let source: Box<dyn MediaSource> = if is_mp3 {
                Box::new(ReadOnlySource::new(file))
            } else {
                Box::new(file)
            };
            let stream = MediaSourceStream::new(source, MediaSourceStreamOptions::default());
            let container = symphonia::default::get_probe()
                .probe(
                    &Hint::new(),
                    stream,
                    FormatOptions::default(),
                    MetadataOptions::default(),
                )
                .context("its header is damaged or cut short")?;
            let track = container
                .default_track(TrackType::Audio)
                .context("it has no audio track")?;
            let params = track
                .codec_params
                .as_ref()
                .and_then(|params| params.audio())
                .context("its codec is unknown")?;
            let channels = params
                .channels
                .as_ref()
                .map_or(0, |channels| channels.count());
            let format = Format::new(params.sample_rate.unwrap_or(0), channels)?;
            let codec = symphonia::default::get_codecs()
                .make_audio_decoder(params, &AudioDecoderOptions::default())
                .context("its codec is not FLAC, MP3 or Vorbis")?;
            let counted_end = track
                .num_frames
                .filter(|_| is_mp3)
                .map(|frames| frames + u64::from(track.padding.unwrap_or(0)));
            let (track, declared_frames) = (track.id, track.num_frames);
            let damage = unended.then_some("it has no last page");
            Ok((
                Self {
                    container,
                    codec,
                    track,
                    format,
                    declared_frames,
                    counted_end,
                    frames_read: 0,
                    damage,
                    finished: false,
                },
                format,
            ))
        })
    }

    /// Replaces `out` with the next frames; it is empty at the end.
    pub fn read(&mut self, out: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
        out.clear();
        while out.is_empty() && !self.finished {
            contained(|| self.decode_packet(out))?;
            self.frames_read += (out.len() / self.format.channels) as u64;
            let frames = self.frames_read;
            match (self.declared_frames, self.damage) {
                _ if !self.finished => {}
                (Some(declared), _) if frames < declared => {
                    warnings.push(format!(
                        "cut short or damaged: recovered {frames} of {declared} frames"
                    ));
                }
                (Some(declared), _) if frames > declared && self.counted_end.is_some() => {
                    warnings.push(format!(
                        "the header counts {declared} frames; recovered the audio that follows too"
                    ));
                }
                (_, Some(damage)) => warnings.push(format!(
                    "cut short or damaged ({damage}): recovered {frames} frames"
                )),
                _ => {}
            }
        }
        Ok(())
    }

    fn decode_packet(&mut self, out: &mut Vec<f32>) -> Result<()> {
        let mut packet = match self.container.next_packet() {
            Ok(packet) => packet,
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                self.damage = Some("it ends inside a packet");
                None
            }
            Err(Error::ResetRequired) => {
                bail!(
                    "a second stream is chained on at frame {}; split the file",
                    self.frames_read
                )
            }
            Err(error) => bail!("it is damaged at frame {}: {error}", self.frames_read),
        };
        self.finished = packet.is_none();
        if let Some((packet, end)) = packet.as_mut().zip(self.counted_end)
            && u64::try_from(packet.pts.get()).is_ok_and(|start| start >= end)
        {
            packet.trim_end = Duration::ZERO;
        }
        match packet
            .filter(|packet| packet.track_id == self.track)
            .map(|packet| self.codec.decode(&packet))
        {
            Some(Ok(audio)) => {
                let format = Format {
                    rate: audio.spec().rate(),
                    channels: audio.spec().channels().count(),
                };
                ensure!(
                    format == self.format,
                    "its rate or channels change at frame {}",
                    self.frames_read
                );
                audio.copy_to_vec_interleaved(out);
            }
            Some(Err(Error::DecodeError(_) | Error::IoError(_))) => {
                self.damage = Some("a packet does not decode")
            }
            Some(Err(error)) => bail!("it is damaged at frame {}: {error}", self.frames_read),
            None => {}
        }
        Ok(())
    }
}

/// Where that page ends, and whether it ends the stream. Ogg declares no length, so only this flag
/// shows that a file is complete.
fn last_whole_ogg_page(file: &[u8]) -> Option<(usize, bool)> {
    const HEADER_BYTES: usize = 27;
    (0..file.len()).rev().find_map(|at| {
        let page = Some(&file[at..]).filter(|page| page.starts_with(b"OggS\0"))?;
        let sizes =
            page.get(HEADER_BYTES..HEADER_BYTES + usize::from(*page.get(HEADER_BYTES - 1)?))?;
        let length =
            HEADER_BYTES + sizes.len() + sizes.iter().map(|&size| usize::from(size)).sum::<usize>();
        (length <= page.len()).then_some((at + length, page[5] & 4 != 0))
    })
}
