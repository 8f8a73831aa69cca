//! Audio that is not read here: its name, and the command that converts it.

use super::other_formats;

const TO_WAV: &str = "-c:a pcm_f32le converted.wav";

/// What a file is, in words.
#[derive(Debug, thiserror::Error)]
#[error("it is {0}, which is not supported")]
pub struct Unsupported(pub String);

const SIGNATURES: [(&[u8], &str); 15] = [
    (b"\x1A\x45\xDF\xA3", "Matroska or WebM"),
    (b"\x30\x26\xB2\x75", "Windows Media (WMA)"),
    (b"wvpk", "WavPack"),
    (b"MAC ", "Monkey's Audio"),
    (b"MPCK", "Musepack"),
    (b"MP+", "Musepack"),
    (b"TTA1", "True Audio"),
    (b"#!AMR", "AMR"),
    (b".snd", "Sun AU"),
    (b"DSD ", "DSD"),
    (b"FRM8", "DSD"),
    (b"\x0B\x77", "Dolby AC-3"),
    (b"\x7F\xFE\x80\x01", "DTS"),
    (b"FLV", "Flash Video"),
    (b".RMF", "RealMedia"),
];

impl Unsupported {
    pub fn known(start: &[u8]) -> Option<Self> {
        let known = SIGNATURES
            .iter()
            .find(|(signature, _)| start.starts_with(signature));
        known.map(|&(_, name)| Self(name.into()))
    }

    pub fn starting_with(start: &[u8]) -> Self {
        let unknown = "not WAV, AIFF, CAF, FLAC, MP3, M4A or Ogg, but of an unknown kind";
        Self::known(start).unwrap_or(Self(unknown.into()))
    }

    /// `input` is the file as ffmpeg should be given it.
    pub fn with_remedy(&self, input: &str) -> String {
        let words = other_formats::for_ffmpeg(input);
        format!("{self}; convert it with: ffmpeg -i {words} {TO_WAV}")
    }
}

/// For a file that cannot be read and is named for a format with no header.
pub fn headerless(input: &str) -> Option<String> {
    let format = other_formats::raw_format(input.as_ref())?;
    let (rate, words) = (
        if format.ends_with("law") {
            8000
        } else {
            24_000
        },
        other_formats::for_ffmpeg(input),
    );
    Some(format!(
        "it has no header that gives its rate and channels; put in your own, and convert it with: ffmpeg -f {format} -ar {rate} -ac 1 -i {words} {TO_WAV}"
    ))
}
