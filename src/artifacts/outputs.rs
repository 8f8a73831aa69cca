//! Every file that a command writes for its user is claimed here first, before any work.

use super::{INDEX, REPORT, TIMING_CACHE, folder};
use crate::audio::other_formats;
use crate::files;
use crate::remedy::Remedy;
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Deref;
use std::path::{Path, PathBuf};

/// An existing file is of this kind if its name or its content says so.
#[derive(Clone, Copy, PartialEq)]
pub struct FileKind {
    pub name: &'static str,
    pub extensions: &'static [&'static str],
    /// How its content may start. `?` stands for any byte.
    pub starts: &'static [&'static [u8]],
}

impl FileKind {
    pub const WAV: Self = Self {
        name: "a WAV",
        extensions: &["wav"],
        starts: &[b"RIFF????WAVE", b"RF64"],
    };
    pub const NPY: Self = Self {
        name: "an .npy",
        extensions: &["npy"],
        starts: &[b"\x93NUMPY"],
    };
    pub const PAGE: Self = Self {
        name: "a page",
        extensions: &["html", "htm"],
        starts: &[b"<!DOCTYPE html><html lang=\"en\"><head><meta charset"],
    };
    pub const GRAPH: Self = Self {
        name: "an ONNX graph",
        extensions: &["onnx"],
        starts: &[b"\x08"],
    };
    pub const PLAN: Self = Self {
        name: "a plan",
        extensions: &["trt", "plan", "engine"],
        starts: &[b"vtrt", b"ftrt", b"ptrt"],
    };
    /// Only TensorRT knows its content, so it is the builder that refuses another file.
    pub const TIMING_CACHE: Self = Self {
        name: "a timing cache",
        extensions: &["cache"],
        starts: &[b""],
    };
    pub const MANIFEST: Self = Self {
        name: "a manifest",
        extensions: &[],
        starts: &[b"{\n  \"format\": 1,\n  \"key\""],
    };
    const RECIPE: Self = Self {
        name: "a recipe or a suite",
        extensions: &["toml"],
        starts: &[],
    };

    fn names(self, path: &Path) -> bool {
        let extension = path.extension().unwrap_or_default();
        let mut own = self.extensions.iter();
        own.any(|own| extension.eq_ignore_ascii_case(own))
    }

    /// Refuses the name of a form that a user may hope for, but that is never written.
    pub fn check_name(self, path: &Path) -> Result<()> {
        let extension = path.extension().unwrap_or_default();
        let is_other_array = ["npz", "safetensors", "wav"]
            .iter()
            .any(|it| extension.eq_ignore_ascii_case(it));
        let advice = match self {
            _ if self == Self::WAV => other_formats::advice_for_output(path),
            _ => (self == Self::NPY && is_other_array).then(|| "name it .npy".into()),
        };
        match advice {
            Some(advice) => bail!(
                "the output is always {}, so it cannot be named .{}; {advice}",
                self.name,
                extension.display()
            ),
            None => Ok(()),
        }
    }

    /// Whether a regular file's content is of this kind.
    pub fn fills(self, path: &Path) -> bool {
        let mut start = Vec::new();
        let read = files::open(path).map(|file| file.take(256).read_to_end(&mut start));
        let fits = |own: &&[u8]| {
            let mut pairs = own.iter().zip(&start);
            own.len() <= start.len() && pairs.all(|(own, found)| own == found || *own == b'?')
        };
        read.is_ok() && self.starts.iter().any(fits)
    }
}

/// What a command reads and writes, as far as that is known yet. Either may be told first.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    /// Whether a file of another kind may be replaced.
    pub force: bool,
    read: Vec<PathBuf>,
    /// Each by where it leads, so that a batch of any size resolves each of its paths once.
    claimed: BTreeMap<PathBuf, PathBuf>,
}

/// A path that may be written.
#[derive(Clone, Debug)]
pub struct Output(PathBuf);

impl Deref for Output {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Outputs {
    pub fn forced(force: bool) -> Self {
        Self {
            force,
            ..Self::default()
        }
    }

    /// `-` is standard input, which may be a file.
    pub fn reading(mut self, inputs: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        for input in inputs {
            let input = Some(input.as_ref()).filter(|&input| input != Path::new("-"));
            let input = input.unwrap_or(Path::new("/dev/stdin"));
            let mut claimed = self.claimed.values();
            claimed.try_for_each(|output| refuse_input(output, input))?;
            self.read.push(input.into());
        }
        Ok(self)
    }

    pub fn claim(&mut self, path: &Path, kind: FileKind) -> Result<Output> {
        kind.check_name(path)?;
        let output = self.claim_in_own_folder(path)?;
        let is_held = path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        let (real, shown) = (files::resolved(path), path.display());
        // A folder of an earlier release does not have its index yet.
        if !(is_held || real.ends_with(INDEX)) || files::is_stdout(path) {
            return Ok(output);
        }
        // These two are the only files there that an option can name.
        let is_shared = [REPORT, TIMING_CACHE].map(|name| real.ends_with(name));
        if let Some(folder) = folder::owner_of(&real)
            && !(is_shared.contains(&true) && kind.names(&real))
        {
            bail!(
                "{shown} is a file of the output folder {}; choose another name",
                folder.display()
            );
        }
        ensure!(
            kind == FileKind::MANIFEST || !FileKind::MANIFEST.fills(&real),
            "{shown} is a manifest, and would be overwritten; choose another name"
        );
        for kept in [FileKind::GRAPH, FileKind::PLAN, FileKind::RECIPE] {
            ensure!(
                kept == kind || !kept.names(&real),
                "{shown} is {}, and would be overwritten; choose another name",
                kept.name
            );
        }
        let other = format!(
            "{shown} exists and is not {}, so it is not overwritten",
            kind.name
        );
        ensure!(
            !is_held || self.force || kind.names(&real) || kind.fills(&real),
            Remedy::Replace.cures(other)
        );
        Ok(output)
    }

    /// For a file that the pipeline names itself, and so may replace whatever it holds.
    pub fn claim_in_own_folder(&mut self, path: &Path) -> Result<Output> {
        files::refuse_folder(path)?;
        let mut read = self.read.iter();
        read.try_for_each(|input| refuse_input(path, input))?;
        let place = match files::is_stdout(path) {
            true => files::resolved(Path::new("/dev/stdout")),
            false => files::resolved(path),
        };
        ensure!(
            self.claimed.insert(place, path.into()).is_none(),
            "two outputs cannot both go to {}",
            path.display()
        );
        Ok(Output(path.into()))
    }
}

fn refuse_input(output: &Path, input: &Path) -> Result<()> {
    ensure!(
        !(output.is_file() && files::is_same_file(output, input)),
        "{} is an input, and would be overwritten; choose another name",
        output.display()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Were earlier claims resolved again for each new one, a batch would take quadratic time.
    #[test]
    fn a_claim_is_resolved_once_and_kept_by_where_it_led() {
        let folder = tempfile::tempdir().unwrap();
        let [real, link] = ["real", "link"].map(|name| folder.path().join(name));
        std::fs::create_dir(&real).unwrap();
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let mut outputs = Outputs::default();
        outputs.claim(&link.join("a.wav"), FileKind::WAV).unwrap();
        std::fs::remove_file(&link).unwrap();
        outputs.claim(&real.join("b.wav"), FileKind::WAV).unwrap();
        let refusal = outputs
            .claim(&real.join("a.wav"), FileKind::WAV)
            .unwrap_err();
        assert!(refusal.to_string().contains("two outputs"), "{refusal}");
    }
}
