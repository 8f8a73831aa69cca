//! Whether an Ogg file is whole. It declares no length, and `symphonia` passes over a bad page.

use anyhow::{Context, Result};
use std::collections::HashMap;
use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;

const HEADER_BYTES: usize = 27;
const CHECKSUM_AT: usize = 22;

struct Page<'a>(&'a [u8]);

impl<'a> Page<'a> {
    fn starting(bytes: &'a [u8]) -> Option<Self> {
        let count = *bytes
            .get(HEADER_BYTES - 1)
            .filter(|_| bytes.starts_with(b"OggS\0"))?;
        let sizes = bytes.get(HEADER_BYTES..HEADER_BYTES + usize::from(count))?;
        let body: usize = sizes.iter().map(|&size| usize::from(size)).sum();
        bytes.get(..HEADER_BYTES + sizes.len() + body).map(Self)
    }

    fn field(&self, at: usize) -> u32 {
        u32::from_le_bytes(self.0[at..].as_chunks().0[0])
    }

    fn is_intact(&self) -> bool {
        let mut checksum = Crc32::new(0);
        for part in [&self.0[..CHECKSUM_AT], &[0; 4], &self.0[CHECKSUM_AT + 4..]] {
            checksum.process_buf_bytes(part);
        }
        checksum.crc() == self.field(CHECKSUM_AT)
    }

    fn ends_its_stream(&self) -> bool {
        self.0[5] & 4 != 0
    }
}

/// Where its last whole page ends, and what shows that it is damaged.
pub fn extent(file: &[u8]) -> Result<(usize, Option<&'static str>)> {
    let page_at = |at: usize| Some((at, Page::starting(&file[at..])?));
    let last = (0..file.len()).rev().find_map(page_at);
    let (start, last) = last.context("it has no whole Ogg page")?;
    let end = start + last.0.len();
    let has_more = file[end..].iter().any(|&byte| byte != 0);
    let damage = first_fault(&file[..end])
        .or((!last.ends_its_stream()).then_some("it has no last page"))
        .or(has_more.then_some("other bytes follow its last page"));
    Ok((end, damage))
}

fn first_fault(mut pages: &[u8]) -> Option<&'static str> {
    let mut latest = HashMap::new();
    while !pages.is_empty() {
        let Some(page) = Page::starting(pages).filter(Page::is_intact) else {
            return Some("a page is corrupt");
        };
        let (stream, number) = (page.field(14), page.field(18));
        if latest
            .insert(stream, number)
            .is_some_and(|before| number.wrapping_sub(before) > 1)
        {
            return Some("a page is missing");
        }
        pages = &pages[page.0.len()..];
    }
    None
}
