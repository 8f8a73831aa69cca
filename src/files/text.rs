//! Text files, and the format version of those that users keep.

use super::paths::open;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use std::io::Read;
use std::path::Path;

/// Reads a text file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    const MAX_BYTES: u64 = 64 << 20;
    let mut bytes = Vec::new();
    open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "{} is larger than the 64 MiB allowed for text",
        path.display()
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed,
        "{} is not UTF-8 or UTF-16 text; save it as UTF-8",
        path.display()
    );
    Ok(text.into_owned())
}

/// Reads a JSON file whose `format` is at most `newest`.
pub fn load_json<T: DeserializeOwned>(path: &Path, kind: &str, newest: u32) -> Result<T> {
    let text = read_text(path)?;
    let load = || {
        let value: serde_json::Value = serde_json::from_str(&text)?;
        check_format(value["format"].as_i64(), newest)?;
        anyhow::Ok(serde_json::from_value(value)?)
    };
    load().with_context(|| format!("cannot read {} as a {kind}", path.display()))
}

/// Reads TOML whose `format` is at most `newest`.
pub fn parse_toml<T: DeserializeOwned>(text: &str, newest: u32) -> Result<T> {
    check_format(
        text.parse::<toml::Table>()?
            .get("format")
            .and_then(toml::Value::as_integer),
        newest,
    )?;
    Ok(toml::from_str(text)?)
}

fn check_format(found: Option<i64>, newest: u32) -> Result<()> {
    let found = found.with_context(|| {
        format!("it has no format version; expected `format` to be the number {newest}")
    })?;
    ensure!(
        (1..=newest.into()).contains(&found),
        "it has format {found}, and this version reads up to {newest}; update engine-build"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn text_reads_the_same_in_every_encoding() {
        let folder = tempfile::tempdir().unwrap();
        let units = || "\u{FEFF}zoë = 1".encode_utf16();
        let forms: [Vec<u8>; 4] = [
            "zoë = 1".into(),
            "\u{FEFF}zoë = 1".into(),
            units().flat_map(u16::to_le_bytes).collect(),
            units().flat_map(u16::to_be_bytes).collect(),
        ];
        for bytes in forms {
            fs::write(folder.path().join("a"), bytes).unwrap();
            assert_eq!(read_text(&folder.path().join("a")).unwrap(), "zoë = 1");
        }
    }
}
