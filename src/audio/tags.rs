//! The tags that music players and taggers put around audio of any format.

const APE_BYTES: usize = 32;
const ID3V2_BYTES: usize = 10;
/// How far back the start of a tag is looked for, where its end does not give its length.
const MOST_SEARCHED: usize = 16 << 20;

/// Enough for `leading` to tell.
pub const HEADER_BYTES: usize = APE_BYTES;

/// The length of the tag that `bytes` start with, which may pass their end.
pub fn leading(bytes: &[u8]) -> Option<usize> {
    let ape = || {
        ape(bytes)
            .filter(|tag| tag.is_header)
            .map(|tag| APE_BYTES + tag.size)
    };
    id3v2(bytes, b"ID3").or_else(ape)
}

pub fn starts_one(bytes: &[u8]) -> bool {
    let marks = [&b"ID3"[..], b"TAG", b"APETAGEX", b"LYRICSBEGIN"];
    marks.iter().any(|mark| bytes.starts_with(mark))
}

/// `bytes` without the tags at their end, however many there are and in whichever order.
pub fn without_trailing(mut bytes: &[u8]) -> &[u8] {
    while let Some(length) = trailing(bytes).filter(|length| (1..=bytes.len()).contains(length)) {
        bytes = &bytes[..bytes.len() - length];
    }
    bytes
}

fn trailing(bytes: &[u8]) -> Option<usize> {
    let last = |count: usize| bytes.get(bytes.len().checked_sub(count)?..);
    let ape = || {
        let tag = ape(last(APE_BYTES)?).filter(|tag| !tag.is_header)?;
        Some(tag.size + usize::from(tag.has_header) * APE_BYTES)
    };
    let lyrics = || {
        let (size, mark) = last(15)?.split_at(6);
        match mark {
            b"LYRICS200" => Some(15 + str::from_utf8(size).ok()?.parse::<usize>().ok()?),
            b"LYRICSEND" => search_back(bytes, |tag| tag.starts_with(b"LYRICSBEGIN")),
            _ => None,
        }
    };
    // ID3v1, and the two extensions that stand before it.
    let fixed = || {
        let forms = [(128, &b"TAG"[..]), (227, b"TAG+"), (128, b"EXT")];
        let fits = |&(length, mark): &(usize, &[u8])| {
            last(length).is_some_and(|tag| tag.starts_with(mark))
        };
        forms.into_iter().find(fits).map(|(length, _)| length)
    };
    ape()
        .or_else(lyrics)
        .or_else(|| id3v2(last(ID3V2_BYTES)?, b"3DI"))
        .or_else(fixed)
        .or_else(|| search_back(bytes, |tag| id3v2(tag, b"ID3") == Some(tag.len())))
}

fn search_back(bytes: &[u8], is_tag: impl Fn(&[u8]) -> bool) -> Option<usize> {
    (1..=bytes.len().min(MOST_SEARCHED)).find(|length| is_tag(&bytes[bytes.len() - length..]))
}

/// The whole tag's length, from its header or its footer.
fn id3v2(bytes: &[u8], mark: &[u8; 3]) -> Option<usize> {
    let &[_, _, flags, a, b, c, d] = bytes.strip_prefix(mark)?.first_chunk()?;
    let size = [a, b, c, d]
        .into_iter()
        .fold(0, |size, byte| size << 7 | usize::from(byte & 0x7F));
    let has_footer = flags & 0x10 != 0;
    Some(size + ID3V2_BYTES * (1 + usize::from(has_footer)))
}

struct Ape {
    /// Without the header.
    size: usize,
    has_header: bool,
    is_header: bool,
}

fn ape(bytes: &[u8]) -> Option<Ape> {
    let fields: &[u8; 16] = bytes.strip_prefix(b"APETAGEX")?.first_chunk()?;
    let field = |at: usize| u32::from_le_bytes(fields.as_chunks().0[at]);
    Some(Ape {
        size: field(1) as usize,
        has_header: field(3) & 1 << 31 != 0,
        is_header: field(3) & 1 << 29 != 0,
    })
}
