//! What `symphonia` does not say of an MP4: whether it is whole, and the part that is to be heard.

use super::span::Span;
use crate::audio::unsupported::Unsupported;
use crate::audio::wav::unsigned;

/// Each whole box's name and body, and the bytes after it.
fn boxes(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8], &[u8])> {
    std::iter::from_fn(move || {
        let (header, size) = match number(bytes, 0, 4)? {
            0 if bytes.get(4..8)? == b"mdat" => (8, bytes.len()),
            1 => (16, usize::try_from(number(bytes, 8, 8)?).ok()?),
            size => (8, size as usize),
        };
        let (name, body) = (bytes.get(4..8)?, bytes.get(header..size)?);
        bytes = &bytes[size..];
        Some((name, body, bytes))
    })
}

fn child<'a>(bytes: &'a [u8], path: &[&[u8; 4]]) -> Option<&'a [u8]> {
    path.iter().try_fold(bytes, |bytes, wanted| {
        boxes(bytes)
            .find(|(name, ..)| name == wanted)
            .map(|(_, body, _)| body)
    })
}

fn number(bytes: &[u8], at: usize, width: usize) -> Option<u64> {
    Some(unsigned(bytes.get(at..at + width)?, true))
}

/// Version 1 of a box has times of 64 bits.
fn time_bytes(body: &[u8]) -> usize {
    if body.first() == Some(&1) { 8 } else { 4 }
}

pub fn is_whole(file: &[u8]) -> bool {
    boxes(file).last().is_some_and(|(.., rest)| rest.is_empty())
}

/// What shows that audio is lost. A fragmented file declares no length, so only its boxes can.
pub fn damage(file: &[u8]) -> Option<&'static str> {
    let rest = boxes(file).last().map_or(file, |(.., rest)| rest);
    let is_fragmented = child(file, &[b"moov", b"mvex"]).is_some();
    if rest.get(4..8) == Some(b"mdat") || is_fragmented && !rest.is_empty() {
        return Some("a box is not whole");
    }
    if boxes(file).filter(|(name, ..)| name == b"moov").count() > 1 {
        return Some("a second file is joined on");
    }
    let names = boxes(file)
        .map(|(name, ..)| name)
        .skip_while(|name| name != b"moof");
    let parts: Vec<&[u8]> = names
        .filter(|name| name == b"moof" || name == b"mdat")
        .collect();
    let are_paired = parts.chunks(2).all(|pair| pair == [b"moof", b"mdat"]);
    (!are_paired).then_some("a fragment lacks its index or its audio")
}

pub fn has_index(file: &[u8]) -> bool {
    child(file, &[b"moov"]).is_some()
}

/// The ticks per second and the duration in `mvhd` or `mdhd`.
fn timing(body: &[u8]) -> Option<(u64, u64)> {
    let width = time_bytes(body);
    let scale = number(body, 4 + 2 * width, 4).filter(|&scale| scale > 0)?;
    Some((scale, number(body, 8 + 2 * width, width)?))
}

/// Each edit's duration and start in the media. Those that only insert silence are left out.
fn edits(list: &[u8]) -> Vec<(u64, u64)> {
    let width = time_bytes(list);
    let entries = list
        .get(8..)
        .unwrap_or_default()
        .chunks_exact(2 * width + 4);
    let heard = entries.filter(|entry| entry[width] & 0x80 == 0);
    heard
        .map(|entry| {
            (
                unsigned(&entry[..width], true),
                unsigned(&entry[width..2 * width], true),
            )
        })
        .collect()
}

/// Apple's encoders write the delay, the padding and the length as hexadecimal text.
fn itunes_span(movie: &[u8]) -> Option<Span> {
    let items = child(child(movie, &[b"udta", b"meta"])?.get(4..)?, &[b"ilst"])?;
    let is_gapless =
        |item: &&[u8]| child(item, &[b"name"]).is_some_and(|name| name.ends_with(b"iTunSMPB"));
    let item = boxes(items).map(|(_, item, _)| item).find(is_gapless)?;
    let text = str::from_utf8(child(item, &[b"data"])?.get(8..)?).ok()?;
    let field = |at: usize| u64::from_str_radix(text.split_whitespace().nth(at)?, 16).ok();
    Some(Span {
        delay: field(1)?,
        frames: Some(field(3).filter(|&frames| frames > 0)?),
    })
}

/// Of the track with this id, in frames at `rate`.
pub fn span(file: &[u8], track: u32, rate: u32) -> Result<Span, Unsupported> {
    let Some(movie) = child(file, &[b"moov"]) else {
        return Ok(Span::default());
    };
    let id = |body: &[u8]| {
        child(body, &[b"tkhd"]).and_then(|head| number(head, 4 + 2 * time_bytes(head), 4))
    };
    let own =
        boxes(movie).find(|(name, body, _)| *name == b"trak" && id(body) == Some(track.into()));
    let own = own.map_or(&[][..], |(_, body, _)| body);
    let edits = child(own, &[b"edts", b"elst"])
        .map(edits)
        .unwrap_or_default();
    if edits.len() > 1 {
        return Err(Unsupported(
            "an MP4 that is cut together from several edits".into(),
        ));
    }
    let timings = child(movie, &[b"mvhd"])
        .and_then(timing)
        .zip(child(own, &[b"mdia", b"mdhd"]).and_then(timing));
    let Some(((movie_scale, _), (media_scale, media_ticks))) = timings else {
        return Ok(Span::default());
    };
    let frames =
        |ticks: u64, scale: u64| (ticks as f64 * f64::from(rate) / scale as f64).round() as u64;
    let (edit_ticks, start) = edits.first().copied().unwrap_or_default();
    let (delay, edited) = (frames(start, media_scale), frames(edit_ticks, movie_scale));
    // A fragmented file has more audio than its index counts.
    let is_counted = media_ticks > 0 && child(movie, &[b"mvex"]).is_none();
    let stored = frames(media_ticks, media_scale).saturating_sub(delay);
    // An edit's length is often in whole milliseconds, where the media's is exact.
    let is_cut = edit_ticks > 0 && edited.saturating_add(frames(1, movie_scale)) < stored;
    let by_edit = Span {
        delay,
        frames: is_counted.then_some(if is_cut { edited } else { stored }),
    };
    // A tag is often copied along when a file is converted or cut, and then no longer fits.
    let fits = |tagged: &Span| {
        let end = tagged.delay.saturating_add(tagged.frames.unwrap_or(0));
        let padding = (delay + stored).checked_sub(end);
        (delay == 0 || delay == tagged.delay)
            && !is_cut
            && padding.is_some_and(|padding| padding < 4096)
    };
    Ok(itunes_span(movie).filter(fits).unwrap_or(by_edit))
}
