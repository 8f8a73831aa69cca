//! Suites of test signals: the embedded one, and the user's own.

use crate::artifacts::MOST_LATENTS;
use crate::files;
use crate::report::Part;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Quick,
    Nightly,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// Through the encoder and both decoders.
    Codec,
    /// Straight into the splice point.
    Tail,
}

impl Route {
    pub fn part(self) -> Part {
        if self == Self::Codec {
            Part::Codec
        } else {
            Part::Tail
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Silence,
    Dc,
    Tone,
    Square,
    Sweep,
    Noise,
    Burst,
    /// A short tone that peaks between two samples, 3 dB above both.
    Crest,
    Denormals,
    Ties,
    File,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "a frame number, \"last\" or \"seams\"")]
pub enum Position {
    Frame(usize),
    Named(Landmark),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Landmark {
    Last,
    Seams,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub signal: Kind,
    pub peak: Option<f64>,
    /// The peak, relative to the ceiling.
    pub ceiling_db: Option<f64>,
    pub hz: Option<f64>,
    pub to_hz: Option<f64>,
    #[serde(default)]
    pub at: Vec<Position>,
    /// The one channel that carries the signal.
    pub channel: Option<usize>,
    /// A tone wherever the signal is not, relative to the ceiling.
    #[serde(default)]
    pub floor: f64,
    #[serde(default)]
    pub seed: u64,
    pub file: Option<PathBuf>,
    #[serde(default)]
    pub gain_db: f64,
    #[serde(default = "usual_lengths")]
    pub latents: Vec<usize>,
    #[serde(default = "both_routes")]
    pub routes: Vec<Route>,
    #[serde(default)]
    pub suite: Level,
    #[serde(default)]
    pub true_peak_only: bool,
}

fn usual_lengths() -> Vec<usize> {
    vec![4]
}

fn both_routes() -> Vec<Route> {
    vec![Route::Codec, Route::Tail]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Suite {
    #[serde(rename = "format")]
    _format: u32,
    case: Vec<Case>,
}

pub fn built_in() -> Result<Vec<Case>> {
    parse(include_str!("../../../audio-tests/suite.toml"))
}

/// Audio files are found relative to the suite.
pub fn load(path: &Path) -> Result<Vec<Case>> {
    let mut cases = parse(&files::read_text(path)?)
        .with_context(|| format!("cannot read {} as a suite", path.display()))?;
    cases
        .iter_mut()
        .filter_map(|case| case.file.as_mut())
        .for_each(|file| *file = files::folder_of(path).join(&file));
    Ok(cases)
}

fn parse(text: &str) -> Result<Vec<Case>> {
    let cases = files::parse_toml::<Suite>(text, FORMAT)?.case;
    cases.iter().try_for_each(|case| {
        case.check()
            .with_context(|| format!("case {:?}", case.name))
    })?;
    Ok(cases)
}

impl Case {
    fn check(&self) -> Result<()> {
        let fits = |latents: &usize| (1..=MOST_LATENTS).contains(latents);
        ensure!(
            !self.latents.is_empty() && self.latents.iter().all(fits),
            "latents must be lengths from 1 to {MOST_LATENTS}"
        );
        ensure!(
            !self.routes.is_empty(),
            "routes is empty, so it would never run"
        );
        ensure!(
            self.peak.is_none() || self.ceiling_db.is_none(),
            "give peak or ceiling_db, not both"
        );
        ensure!(
            self.peak
                .into_iter()
                .chain([self.floor])
                .all(|level| level.abs() <= 1e6),
            "peak and floor must be within ±1e6"
        );
        ensure!(
            self.ceiling_db
                .into_iter()
                .chain([self.gain_db])
                .all(|level| level.abs() <= 120.0),
            "levels must be within ±120 dB"
        );
        ensure!(
            self.hz
                .into_iter()
                .chain(self.to_hz)
                .all(|hertz| hertz > 0.0 && hertz <= 1e6),
            "hz and to_hz must be above 0 and at most 1e6"
        );
        ensure!(
            (self.signal == Kind::File) == self.file.is_some(),
            "signal = \"file\" and the key file go together"
        );
        ensure!(
            matches!(self.signal, Kind::Burst | Kind::Crest) != self.at.is_empty(),
            "signal = \"burst\" or \"crest\" and the key at go together"
        );
        Ok(())
    }
}
