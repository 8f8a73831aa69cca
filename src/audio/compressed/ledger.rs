//! Holds the packets that were decoded against the file's bytes, since a demuxer of bare frames
//! passes over whatever it does not recognise without a word.

use crate::audio::tags;
use bytes::Bytes;

/// An ADTS frame's header, which its packet leaves out.
const FRAME_HEADER_BYTES: usize = 9;

pub struct Ledger {
    file: Bytes,
    at: usize,
    /// What may stand before the first packet.
    header_bytes: usize,
    unread: usize,
}

impl Ledger {
    pub fn new(file: Bytes, header_bytes: usize) -> Self {
        Self {
            file,
            at: 0,
            header_bytes,
            unread: 0,
        }
    }

    pub fn add(&mut self, packet: &[u8]) {
        let rest = &self.file[self.at..];
        let Some(gap) = (0..rest.len()).find(|&at| rest[at..].starts_with(packet)) else {
            return;
        };
        let (unknown, allowed) = (
            unknown_bytes(&rest[..gap]),
            std::mem::take(&mut self.header_bytes),
        );
        if unknown > allowed.max(FRAME_HEADER_BYTES) {
            self.unread += unknown;
        }
        self.at += gap + packet.len();
    }

    /// Once the last packet has been added.
    pub fn unread_bytes(&self) -> usize {
        self.unread + unknown_bytes(&self.file[self.at..])
    }
}

/// Those that are neither tags nor padding.
fn unknown_bytes(gap: &[u8]) -> usize {
    let untagged = tags::without_trailing(gap);
    untagged.len() - untagged.iter().take_while(|&&byte| byte == 0).count()
}
