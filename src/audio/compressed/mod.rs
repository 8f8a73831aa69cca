//! Compressed audio: `symphonia` takes the container apart, and what is decoded is held against
//! what the file declares and against its bytes.

mod codec;
mod container;
mod ledger;
mod mp4;
mod ogg;
mod opus;
mod order;
mod span;

use super::Format;
use super::input::Input;
use super::layout::Layout;
use super::unsupported::Unsupported;
use anyhow::{Context, Result, anyhow, bail};
use codec::Codec;
use container::{Container, Spooled};
use ledger::Ledger;
use span::Span;
use std::fs::File;
use std::io::ErrorKind;
use symphonia::core::codecs::audio::well_known::CODEC_ID_OPUS;
use symphonia::core::errors::Error;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatOptions, FormatReader, Track, TrackType};
use symphonia::core::io::{
    MediaSource, MediaSourceStream, MediaSourceStreamOptions, ReadOnlySource,
};
use symphonia::core::meta::MetadataOptions;
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;

pub struct CompressedReader {
    container: Container,
    demuxer: Box<dyn FormatReader>,
    codec: Codec,
    track: u32,
    format: Format,
    pub declared_frames: Option<u64>,
    /// What is still to come of it. Ogg and bare frames trim each packet instead.
    span: Span,
    /// Where the packets end that an MP3's header counts. In joined files more follow.
    counted_end: Option<u64>,
    ledger: Option<Ledger>,
    /// The packet after one that an Ogg page wants trimmed.
    ahead: Option<Packet>,
    other_tracks: usize,
    frames_read: u64,
    longest_packet: u64,
    /// What else shows that the stream is not whole.
    damage: Option<&'static str>,
    finished: bool,
}

/// The decoders panic on some damaged headers.
fn contained<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    crate::panics::catch(work)
        .unwrap_or_else(|message| Err(anyhow!("it is damaged (the decoder says: {message})")))
}

fn demux(container: Container, file: File, is_cut: bool) -> Result<Box<dyn FormatReader>> {
    // If it can seek, `symphonia` guesses the length of bare frames from the first and stops there,
    // and it reads nothing of an MP4 whose last box is not whole.
    let source: Box<dyn MediaSource> = match (container, is_cut) {
        (Container::BareFrames, _) | (Container::Mp4, true) => Box::new(ReadOnlySource::new(file)),
        _ => Box::new(file),
    };
    let stream = MediaSourceStream::new(source, MediaSourceStreamOptions::default());
    let options = (FormatOptions::default(), MetadataOptions::default());
    match symphonia::default::get_probe().probe(&Hint::new(), stream, options.0, options.1) {
        Err(Error::Unsupported(what)) if matches!(container, Container::Caf | Container::Mp4) => {
            bail!(Unsupported(format!(
                "of a form that the demuxer lacks ({what})"
            )))
        }
        other => other.context("its header is damaged or cut short"),
    }
}

/// An Ogg file gives the time of its end, and one that was cut from another may start after zero.
fn frames_of(track: &Track) -> Option<u64> {
    let start = u64::try_from(track.start_ts.get()).unwrap_or(0);
    track.num_frames.map(|end| end.saturating_sub(start))
}

fn span_of(container: Container, track: &Track, file: &[u8], rate: u32) -> Result<Span> {
    let delay = track.delay.map_or(0, u64::from);
    let codec = track
        .codec_params
        .as_ref()
        .and_then(|params| params.audio());
    Ok(match container {
        Container::Mp4 => mp4::span(file, track.id, rate)?,
        Container::Caf => Span {
            delay,
            frames: track.num_frames,
        },
        Container::Ogg if codec.is_some_and(|params| params.codec == CODEC_ID_OPUS) => Span {
            delay,
            frames: None,
        },
        _ => Span::default(),
    })
}

impl CompressedReader {
    pub fn open(input: Input, follows_a_tag: bool) -> Result<(Self, Format)> {
        let Spooled {
            container,
            file,
            damage,
        } = Spooled::new(input, follows_a_tag)?;
        let bytes = crate::files::map(&file)?;
        if container == Container::Mp4 && !mp4::has_index(&bytes) {
            bail!("it is cut short or was never finalised: it has no whole index (moov box)");
        }
        contained(|| {
            let is_cut = damage.is_some() && !mp4::is_whole(&bytes);
            let demuxer = demux(container, file, is_cut)?;
            let no_codec = || Unsupported("a container with no audio in a known codec".into());
            let track = demuxer
                .default_track(TrackType::Audio)
                .ok_or_else(no_codec)?;
            let params = track
                .codec_params
                .as_ref()
                .and_then(|params| params.audio());
            let (codec, format) = Codec::open(params.ok_or_else(no_codec)?)?;
            let has_comments = matches!(container, Container::Flac | Container::Ogg);
            let named = has_comments.then(|| Layout::in_comments(&bytes)).flatten();
            let format = format.laid_out(named.unwrap_or_default());
            let span = span_of(container, track, &bytes, format.rate)?;
            let counted_end = track
                .num_frames
                .filter(|_| container == Container::BareFrames);
            let is_audio = |track: &&Track| track.track_type() == Some(TrackType::Audio);
            let decoder = Self {
                container,
                codec,
                track: track.id,
                format,
                declared_frames: span.frames.or(frames_of(track)
                    .filter(|_| container != Container::Mp4)
                    .map(|frames| frames.saturating_sub(span.delay))),
                span,
                counted_end: counted_end
                    .map(|frames| frames + u64::from(track.padding.unwrap_or(0))),
                ledger: matches!(container, Container::BareFrames | Container::Flac)
                    .then(|| Ledger::new(bytes, track.num_frames.is_some())),
                other_tracks: demuxer
                    .tracks()
                    .iter()
                    .filter(is_audio)
                    .count()
                    .saturating_sub(1),
                demuxer,
                ahead: None,
                frames_read: 0,
                longest_packet: 0,
                damage,
                finished: false,
            };
            Ok((decoder, format))
        })
    }

    /// Replaces `out` with the next frames; it is empty at the end.
    pub fn read(&mut self, out: &mut Vec<f32>, warnings: &mut Vec<String>) -> Result<()> {
        out.clear();
        while out.is_empty() && !self.finished {
            let at = self.frames_read;
            contained(|| self.decode_packet(out)).with_context(|| format!("at frame {at}"))?;
            let decoded = (out.len() / self.format.channels) as u64;
            self.longest_packet = self.longest_packet.max(decoded);
            self.span.keep(out, self.format.channels);
            self.frames_read += (out.len() / self.format.channels) as u64;
            if self.finished {
                warnings.extend(self.loss());
                let others = self.other_tracks;
                warnings.extend(
                    (others > 0)
                        .then(|| format!("only one of its {} audio tracks was read", others + 1)),
                );
            }
        }
        Ok(())
    }

    /// What was not read, or not as the file declares it.
    fn loss(&self) -> Option<String> {
        let (frames, unread) = (
            self.frames_read,
            self.ledger.as_ref().map_or(0, Ledger::unread_bytes),
        );
        // ffmpeg declares a CAF's last packet as whole, and an Ogg's first one may yield no audio.
        let is_rough =
            matches!(self.container, Container::Caf | Container::Ogg) && self.damage.is_none();
        let slack = u64::from(is_rough) * self.longest_packet;
        let skipped = (unread > 0).then(|| format!("{unread} bytes are neither audio nor a tag"));
        let signs: Vec<&str> = self.damage.into_iter().chain(skipped.as_deref()).collect();
        let recovered = match self.declared_frames {
            Some(declared) if frames + slack < declared => format!("{frames} of {declared}"),
            _ if !signs.is_empty() => frames.to_string(),
            Some(declared) if frames > declared && self.ledger.is_some() => {
                return Some(format!(
                    "the header counts {declared} frames; recovered the audio that follows too"
                ));
            }
            _ => return None,
        };
        let signs: String = signs.iter().map(|sign| format!("; {sign}")).collect();
        Some(format!(
            "cut short or damaged: recovered {recovered} frames{signs}"
        ))
    }

    fn next_packet(&mut self) -> Result<Option<Packet>> {
        Ok(match self.demuxer.next_packet() {
            Ok(packet) => packet,
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                // Bare frames have no other end, and their ledger tells.
                let is_usual = self.ledger.is_some();
                self.damage = self
                    .damage
                    .or((!is_usual).then_some("it ends inside a packet"));
                None
            }
            Err(Error::ResetRequired) => bail!("a second stream is chained on; split the file"),
            Err(error) => bail!("it is damaged: {error}"),
        })
    }

    fn own_packet(&mut self) -> Result<Option<Packet>> {
        loop {
            match self.next_packet()? {
                Some(packet) if packet.track_id != self.track => {}
                packet => return Ok(packet),
            }
        }
    }

    fn decode_packet(&mut self, out: &mut Vec<f32>) -> Result<()> {
        let follows_a_trim = self.ahead.is_some();
        let Some(mut packet) = self
            .ahead
            .take()
            .map_or_else(|| self.own_packet(), |it| Ok(Some(it)))?
        else {
            self.finished = true;
            return Ok(());
        };
        // Padding lies within the last packet. A page that counts still fewer frames was cut from
        // another file, and those that it does not count come first.
        if self.container == Container::Ogg && packet.trim_end > Duration::ZERO {
            self.ahead = self.own_packet()?;
            if follows_a_trim || self.ahead.is_some() {
                packet.trim_end = Duration::ZERO;
            }
        }
        let start = u64::try_from(packet.pts.get()).ok();
        if start
            .zip(self.counted_end)
            .is_some_and(|(start, end)| start >= end)
        {
            packet.trim_end = Duration::ZERO;
        }
        self.ledger
            .iter_mut()
            .for_each(|ledger| ledger.add(&packet.data));
        if !self.codec.decode(&packet, self.format, out)? {
            self.damage = Some("a packet does not decode");
        }
        Ok(())
    }
}
