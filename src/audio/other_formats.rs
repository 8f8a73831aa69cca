//! The names of audio formats that are not WAV, and what ffmpeg needs to be told of each.

use std::path::Path;

/// With no header, so that nothing in them says what they hold: their extensions, and ffmpeg's name.
const RAW: [(&[&str], &str); 4] = [
    (&["ulaw", "mulaw", "ul", "pcmu"], "mulaw"),
    (&["alaw", "al", "pcma"], "alaw"),
    (&["pcm", "raw", "s16", "s16le", "sw", "sln"], "s16le"),
    (&["f32", "f32le"], "f32le"),
];

/// Their extensions, and the options that ffmpeg needs to write them.
#[rustfmt::skip]
const WITH_A_HEADER: [(&[&str], &str); 9] = [
    (&[
        "aac", "ac3", "adts", "aif", "aifc", "aiff", "au", "caf", "eac3", "flac", "m4a", "m4b", "mka",
        "mp2", "mp3", "mp4", "oga", "ogg", "opus", "spx", "tta", "voc", "w64", "webm", "wma", "wv",
    ], ""),
    (&["alac"], "-c:a alac -f ipod "),
    (&["dts"], "-strict experimental -ar 48000 "),
    (&["g722"], "-ar 16000 -ac 1 "),
    (&["gsm"], "-ar 8000 -ac 1 "),
    (&["3gp"], "-c:a aac "),
    (&["snd"], "-f au "),
    (&["vorbis"], "-f ogg "),
    (&["weba"], "-f webm "),
];

/// Usual builds of ffmpeg cannot write these.
const READ_ONLY: [&str; 8] = ["amr", "ape", "awb", "dff", "dsf", "mpc", "shn", "tak"];

fn is_among(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().unwrap_or_default();
    extensions
        .iter()
        .any(|it| extension.eq_ignore_ascii_case(it))
}

/// ffmpeg's name for the headerless format that a file is named for.
pub fn raw_format(path: &Path) -> Option<&'static str> {
    RAW.iter().find(|it| is_among(path, it.0)).map(|it| it.1)
}

/// A file's name as one word of a command line for ffmpeg.
pub fn for_ffmpeg(name: &str) -> String {
    // It takes whatever stands before a colon for a protocol.
    let is_odd = name.contains(':') || name.starts_with('-') && name != "-";
    let name = format!("{}{name}", if is_odd { "file:" } else { "" });
    shlex::try_quote(&name).unwrap_or_default().into()
}

/// What to do in place of writing a WAV under this name, if it is that of another format.
pub fn advice_for_output(path: &Path) -> Option<String> {
    if is_among(path, &READ_ONLY) {
        return Some("name it .wav".into());
    }
    let with_a_header = WITH_A_HEADER.iter().find(|it| is_among(path, it.0));
    let options = raw_format(path).map(|format| format!("-f {format} "));
    let options = options.or(with_a_header.map(|it| it.1.into()))?;
    let name = for_ffmpeg(&path.to_string_lossy());
    Some(format!(
        "name the output - and add: | ffmpeg -i - {options}{name}"
    ))
}
