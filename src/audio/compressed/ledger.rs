//! Holds the packets that were decoded against the file's bytes, since a demuxer of bare frames
//! passes over whatever it does not recognise without a word.

use crate::audio::tags;
use crate::audio::wav::unsigned;
use bytes::Bytes;

/// An ADTS frame's header, which its packet leaves out.
const FRAME_HEADER_BYTES: usize = 9;
/// The longest MP3 frame.
const MP3_FRAME_BYTES: usize = 2881;
/// More zeros than this are more likely a download that never finished.
const MOST_PADDING_BYTES: usize = 4096;

pub struct Ledger {
    file: Bytes,
    at: usize,
    /// A declared length shows by itself whether zeros stand in place of audio.
    has_length: bool,
    unread: usize,
}

impl Ledger {
    pub fn new(file: Bytes, has_length: bool) -> Self {
        let padding = zeros_at_the_start(&file);
        Self {
            at: padding + flac_header_bytes(&file[padding..]).unwrap_or(0),
            file,
            has_length,
            unread: 0,
        }
    }

    pub fn add(&mut self, packet: &[u8]) {
        let rest = &self.file[self.at..];
        let Some(gap) = (0..rest.len()).find(|&at| rest[at..].starts_with(packet)) else {
            return;
        };
        let unknown = self.unknown(&rest[..gap]);
        if unknown.len() > FRAME_HEADER_BYTES && !is_length_frame(unknown) {
            self.unread += unknown.len();
        }
        self.at += gap + packet.len();
    }

    /// Once the last packet has been added.
    pub fn unread_bytes(&self) -> usize {
        self.unread + self.unknown(&self.file[self.at..]).len()
    }

    /// What is neither a tag nor padding.
    fn unknown<'a>(&self, gap: &'a [u8]) -> &'a [u8] {
        let untagged = tags::without_trailing(gap);
        match zeros_at_the_start(untagged) {
            zeros if self.has_length || zeros <= MOST_PADDING_BYTES => &untagged[zeros..],
            _ => untagged,
        }
    }
}

fn zeros_at_the_start(bytes: &[u8]) -> usize {
    bytes.iter().take_while(|&&byte| byte == 0).count()
}

/// An MP3's first frame may hold the file's length in place of audio.
fn is_length_frame(bytes: &[u8]) -> bool {
    let is_mark = |word: &[u8]| matches!(word, b"Xing" | b"Info" | b"VBRI");
    bytes.len() <= MP3_FRAME_BYTES && bytes.windows(4).any(is_mark)
}

fn flac_header_bytes(file: &[u8]) -> Option<usize> {
    let mut rest = file.strip_prefix(b"fLaC")?;
    loop {
        let ([kind, size @ ..], body) = rest.split_first_chunk::<4>()?;
        rest = body.get(unsigned(size, true) as usize..)?;
        let is_last_block = kind & 0x80 != 0;
        if is_last_block {
            return Some(file.len() - rest.len());
        }
    }
}
