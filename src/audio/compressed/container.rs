//! Which container a compressed file is, and its bytes as the demuxer should see them.

use super::{mp4, ogg};
use crate::audio::input::Input;
use crate::audio::tags;
use crate::audio::unsupported::Unsupported;
use anyhow::Result;
use std::fs::File;
use std::io::Seek;

/// Taggers leave up to about this much padding after a tag's stated end.
const LOOKED_AT_BYTES: usize = 1 << 19;

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    /// MP3's frames, or AAC's in ADTS.
    BareFrames,
    Flac,
    Ogg,
    Mp4,
    Caf,
}

/// A copy of the input, since the containers find their length, and so what to trim, by seeking.
pub struct Spooled {
    pub container: Container,
    pub file: File,
    /// What shows already that it is not whole.
    pub damage: Option<&'static str>,
}

impl Container {
    fn of(start: &[u8], follows_a_tag: bool) -> Result<Self, Unsupported> {
        let first = start.iter().position(|&byte| byte != 0).unwrap_or(0);
        let boxes = [b"ftyp", b"moov", b"mdat", b"wide"];
        match &start[first..] {
            _ if boxes.iter().any(|name| start.get(4..8) == Some(&name[..])) => Ok(Self::Mp4),
            // Also the byte-order mark of UTF-16 text, and hardly ever MPEG audio's first layer.
            [0xFF, 0xFE, ..] => Err(Unsupported::starting_with(start)),
            [0xFF, 0xE0..=0xFF, ..] => Ok(Self::BareFrames),
            [b'f', b'L', b'a', b'C', ..] => Ok(Self::Flac),
            _ if start.starts_with(b"OggS") => Ok(Self::Ogg),
            _ if start.starts_with(b"caff") => Ok(Self::Caf),
            // A recording of a broadcast starts inside a frame.
            _ if follows_a_tag && Unsupported::known(start).is_none() => Ok(Self::BareFrames),
            _ => Err(Unsupported::starting_with(start)),
        }
    }
}

impl Spooled {
    pub fn new(mut input: Input, follows_a_tag: bool) -> Result<Self> {
        let container = Container::of(input.peek(LOOKED_AT_BYTES)?, follows_a_tag)?;
        let mut file = tempfile::tempfile()?;
        std::io::copy(&mut input, &mut file)?;
        let (end, damage) = extent(container, &crate::files::map(&file)?)?;
        file.set_len(end as u64)?;
        file.rewind()?;
        Ok(Self {
            container,
            file,
            damage,
        })
    }
}

/// Where the container ends. `symphonia` loses a FLAC's last block to anything after it, and refuses
/// an Ogg file that ends inside a page.
fn extent(container: Container, file: &[u8]) -> Result<(usize, Option<&'static str>)> {
    let untagged = tags::without_trailing(file);
    Ok(match container {
        Container::Ogg => ogg::extent(untagged)?,
        // A tag may be the content of the last box, and must then stay.
        Container::Mp4 if mp4::is_whole(file) => (file.len(), mp4::damage(file)),
        Container::Mp4 => (untagged.len(), mp4::damage(untagged)),
        _ => (untagged.len(), None),
    })
}
