//! Which container a compressed file is, and its bytes as the demuxer should see them.

use crate::audio::input::Input;
use crate::audio::tags;
use crate::audio::unsupported::Unsupported;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::Seek;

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
    fn of(start: &[u8]) -> Result<Self, Unsupported> {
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
            _ => Err(Unsupported::starting_with(start)),
        }
    }
}

impl Spooled {
    pub fn new(mut input: Input) -> Result<Self> {
        let container = Container::of(input.peek(4096)?)?;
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
        Container::Ogg => {
            let (end, is_last) =
                last_whole_ogg_page(untagged).context("it has no whole Ogg page")?;
            let has_more = untagged[end..].iter().any(|&byte| byte != 0);
            match (is_last, has_more) {
                (false, _) => (end, Some("it has no last page")),
                (true, true) => (end, Some("other bytes follow its last page")),
                (true, false) => (end, None),
            }
        }
        // A tag may be the content of the last box, and must then stay.
        Container::Mp4 if super::mp4::is_whole(file) => (file.len(), None),
        Container::Mp4 if super::mp4::ends_in_its_audio(untagged) => {
            (untagged.len(), Some("it ends inside a box"))
        }
        _ => (untagged.len(), None),
    })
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
