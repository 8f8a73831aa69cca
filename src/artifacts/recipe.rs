//! Recipes: which files make a variant, and how its engines are built.

use super::{Codec, CodecKeys, Kind};
use crate::audio::SampleFormat;
use crate::backend::profile::{Profile, Shapes};
use crate::inspect::contract::Contract;
use crate::limiter::Ceiling;
use crate::onnx::Graph;
use crate::passes::adapt::istft::Istft;
use crate::passes::adapt::state;
use crate::passes::precision::Precision;
use crate::passes::tuning::Tuning;
use crate::{audio, files};
use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const FORMAT: u32 = 1;
pub const MOST_BATCH: u64 = 1024;
const USUAL_TUNING_BOUND_DB: f64 = -25.0;
/// About 3% of the signal's amplitude. Sound 16-bit decoders measure from -35 to -70 dB.
pub const USUAL_ERROR_BOUND_DB: f64 = -30.0;
const BUILT_IN: [&str; 5] = [
    include_str!("../../engines/demo.toml"),
    include_str!("../../engines/same-s.toml"),
    include_str!("../../engines/same-l.toml"),
    include_str!("../../engines/mimi.toml"),
    include_str!("../../engines/mimi-codes.toml"),
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    pub format: u32,
    pub name: String,
    #[serde(default)]
    pub description: String,
    pub sample_rate: u32,
    /// The default. Where a file does not state it, it is that of the decoder's first file.
    pub precision: Precision,
    /// By default fast, except in fp32.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// The most error that the fast tuning may add to the exact one's audio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tuning_error_db: Option<f64>,
    /// The most error that the precision may add to the float32 decoder's audio.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    max_error_db: Option<ErrorBounds>,
    /// In place of 0.977.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ceiling: Option<Ceiling>,
    #[serde(default, skip_serializing_if = "SampleFormat::is_default")]
    pub sample_format: SampleFormat,
    /// By default, whether the decoder has state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streaming: Option<bool>,
    /// Whether the decoder gets a step graph. By default any does that can, except SAME's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stepped: Option<bool>,
    /// Removes dither, so that two decodes agree.
    #[serde(default)]
    pub deterministic: bool,
    #[serde(default)]
    pub source: Source,
    #[serde(default)]
    pub codec: CodecKeys,
    pub decoder: Part,
    pub encoder: Option<Part>,
    /// Where the recipe's relative paths start.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Source {
    /// A Hugging Face repository.
    pub repository: Option<String>,
    /// The repository's folder that holds the files.
    pub folder: Option<String>,
    pub licence: Option<String>,
    /// Generates the demo codec in place of any file.
    pub demo: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Part {
    /// By the precision that they hold: the names to try, in order.
    pub files: BTreeMap<Precision, Vec<String>>,
    pub profiles: Vec<Bounds>,
    /// For a decoder that is the end of a larger model: the tensors that become its inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
    /// Each input of a decoder with the output that feeds it on the next call, where the graph
    /// leaves a doubt.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub state: state::Pairs,
    /// For a decoder that emits a spectrum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub istft: Option<Istft>,
    /// The most signals in one call of a decoder, in those of its profiles that are given as lengths
    /// and no longer than its windows need.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_batch: Option<u64>,
    /// For a decoder with several outputs.
    pub output: Option<String>,
    /// Of the audio.
    pub time_axis: Option<i64>,
    /// `.npz` files with values for a decoder's inputs.
    pub inputs: Vec<PathBuf>,
    pub contract: Contract,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bounds {
    min: Extent,
    opt: Extent,
    max: Extent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a length in latents, or shapes such as \"mel:1x80x100\""
)]
enum Extent {
    Latents(u32),
    Shapes(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "decibels such as -40, or a table such as { fp16 = -40, bf16 = -25 }"
)]
enum ErrorBounds {
    Always(f64),
    ByPrecision(BTreeMap<Precision, f64>),
}

impl Bounds {
    pub fn lengths(lengths: [usize; 3]) -> Self {
        let [min, opt, max] = lengths.map(|latents| Extent::Latents(latents as u32));
        Self { min, opt, max }
    }
}

impl Extent {
    fn latents(&self) -> Option<usize> {
        match *self {
            Self::Latents(latents) => Some(latents as usize),
            Self::Shapes(_) => None,
        }
    }
}

impl ErrorBounds {
    fn get(&self, precision: Precision) -> Option<f64> {
        match self {
            Self::Always(level) => Some(*level),
            Self::ByPrecision(levels) => levels.get(&precision).copied(),
        }
    }
}

fn is_plain(letter: char) -> bool {
    letter.is_alphanumeric() || "-_.".contains(letter)
}

pub fn check_error_bound(level_db: f64) -> Result<f64> {
    ensure!(
        (-300.0..0.0).contains(&level_db),
        "a bound is the error's level under the signal, so it is negative, such as -40 dB, and not {level_db}"
    );
    Ok(level_db)
}

impl Recipe {
    pub fn built_in() -> Result<Vec<Self>> {
        BUILT_IN.into_iter().map(Self::parse).collect()
    }

    /// For a codec that no recipe describes, which is taken to be shaped like SAME.
    pub fn blank() -> Result<Self> {
        let text = "format = 1\nname = ''\nsample_rate = 44100\nprecision = 'fp32'\ndecoder = {}";
        Ok(toml::from_str(text)?)
    }

    /// For a decoder's file, with everything else left to be probed.
    pub fn of_model(path: &Path, held: Precision) -> Result<Self> {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let name = stem.trim_start_matches(|letter: char| !letter.is_alphanumeric());
        let name = name.replace(|letter| !is_plain(letter), "-");
        let mut recipe = Self::blank()?;
        recipe.name = if name.is_empty() {
            "decoder".into()
        } else {
            name
        };
        (recipe.precision, recipe.folder) = (held, files::folder_of(path).into());
        recipe
            .decoder
            .files
            .insert(held, vec![files::name_of(path)]);
        Ok(recipe)
    }

    pub fn codec(&self) -> Codec {
        self.codec.into()
    }

    /// `all` is every variant whose files are published: both SAME codecs.
    pub fn named(variant: &str) -> Result<Vec<Self>> {
        let (chosen, others): (Vec<Self>, Vec<Self>) =
            Self::built_in()?.into_iter().partition(|recipe| {
                recipe.name == variant || variant == "all" && recipe.source.repository.is_some()
            });
        let names: Vec<&str> = others.iter().map(|recipe| recipe.name.as_str()).collect();
        ensure!(
            !chosen.is_empty(),
            "there is no variant {variant:?}; the variants are {}",
            names.join(", ")
        );
        Ok(chosen)
    }

    pub fn load(path: &Path) -> Result<Self> {
        let recipe = Self::parse(&files::read_text(path)?)
            .with_context(|| format!("cannot read {} as a recipe", path.display()))?;
        Ok(Self {
            folder: files::folder_of(path).into(),
            ..recipe
        })
    }

    fn parse(text: &str) -> Result<Self> {
        let keys: toml::Table = files::parse_toml(text, FORMAT)?;
        let held = || keys.get("decoder")?.get("files")?.as_table()?.keys().next();
        let recipe: Self = match held().filter(|_| !keys.contains_key("precision")) {
            Some(held) => {
                let mut keys = keys.clone();
                keys.insert("precision".into(), held.as_str().into());
                keys.try_into()
            }
            None => toml::from_str(text),
        }?;
        ensure!(
            recipe.name.starts_with(char::is_alphanumeric) && recipe.name.chars().all(is_plain),
            "the name {:?} becomes a folder, so it takes only letters, digits, `-`, `_` and `.`",
            recipe.name
        );
        audio::check_rate(recipe.sample_rate)?;
        recipe.codec().check().context("[codec]")?;
        let tuning_bound = recipe.max_tuning_error_db.map(check_error_bound);
        tuning_bound.transpose().context("max_tuning_error_db")?;
        for level in Precision::ALL
            .into_iter()
            .filter_map(|precision| recipe.max_error_db.as_ref()?.get(precision))
        {
            check_error_bound(level).context("max_error_db")?;
        }
        for (kind, part) in recipe.parts() {
            ensure!(
                !part.files.contains_key(&Precision::Auto),
                "no file holds auto; list the float32 model as files.fp32"
            );
            let has_files =
                !part.files.is_empty() && part.files.values().all(|names| !names.is_empty());
            ensure!(
                recipe.source.demo || has_files,
                "[{}oder] names no file; write files.fp32 = [\"model.onnx\"]",
                kind.prefix()
            );
            let extents = part
                .profiles
                .iter()
                .flat_map(|bounds| [&bounds.min, &bounds.opt, &bounds.max]);
            for extent in extents {
                if let Extent::Shapes(text) = extent {
                    text.parse::<Shapes>()?;
                }
            }
        }
        Ok(recipe)
    }

    pub fn part(&self, kind: Kind) -> Result<&Part> {
        let part = self.parts().find(|(own, _)| *own == kind);
        Ok(part
            .with_context(|| format!("the recipe {} has no encoder", self.name))?
            .1)
    }

    /// Whether the Stable Audio 3 runtime is what usually loads its plans.
    pub fn is_stable_audio(&self) -> bool {
        let repository = self.source.repository.as_deref();
        repository.is_some_and(|name| name.starts_with("stabilityai/stable-audio-3"))
    }

    pub fn tuning_bound_db(&self) -> f64 {
        self.max_tuning_error_db.unwrap_or(USUAL_TUNING_BOUND_DB)
    }

    /// A copy of a built-in recipe that lacks the key has that recipe's bound.
    pub fn error_bound_db(&self, precision: Precision) -> Option<f64> {
        let namesake = || Self::named(&self.name).ok()?.pop()?.max_error_db;
        let bounds = self.max_error_db.clone().or_else(namesake);
        bounds.and_then(|bounds| bounds.get(precision))
    }

    /// The decoder's `inputs`, as absolute paths.
    pub fn input_files(&self) -> Result<Vec<PathBuf>> {
        Ok(self
            .decoder
            .inputs
            .iter()
            .map(|path| std::path::absolute(self.folder.join(path)))
            .collect::<Result<_, _>>()?)
    }

    /// How many steps of an input make one latent.
    pub fn steps_per_latent(&self, kind: Kind) -> u64 {
        if kind == Kind::Enc {
            self.codec().samples_per_latent as u64
        } else {
            1
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = (Kind, &Part)> {
        [(Kind::Dec, &self.decoder)]
            .into_iter()
            .chain(self.encoder.iter().map(|encoder| (Kind::Enc, encoder)))
    }

    /// The part of a recipe whose contract a graph meets. Among several it is the one that says
    /// most about the graph, and on a tie none.
    pub fn describing<'r>(
        recipes: &'r [Self],
        graph: &Graph,
    ) -> Option<(&'r Self, Kind, &'r Part)> {
        let parts = recipes
            .iter()
            .flat_map(|recipe| recipe.parts().map(move |(kind, part)| (recipe, kind, part)));
        let mut fitting: Vec<_> = parts
            .filter(|(recipe, kind, part)| recipe.fits(*kind, part, graph))
            .collect();
        let most = fitting
            .iter()
            .map(|(.., part)| part.contract.evidence(graph))
            .max()?;
        fitting.retain(|(.., part)| part.contract.evidence(graph) == most);
        fitting.pop().filter(|_| fitting.is_empty())
    }

    /// The channels of the built-in codec that a decoder is, if it is one.
    pub fn channels_of(graph: &Graph) -> Option<usize> {
        Some(
            Self::describing(&Self::built_in().ok()?, graph)?
                .0
                .codec()
                .channels,
        )
    }

    /// An open axis fits any contract. The demo is generated with its channels fixed, so a graph
    /// that leaves them open is something else.
    fn fits(&self, kind: Kind, part: &Part, graph: &Graph) -> bool {
        let latent = if kind == Kind::Enc {
            graph.output.first()
        } else {
            graph.input.first()
        };
        let has_fixed_width = latent
            .and_then(|latent| latent.dims()?.get(1)?.fixed())
            .is_some();
        part.contract.describes(graph) && (has_fixed_width || !self.source.demo)
    }

    pub fn profiles(&self, kind: Kind, part: &Part, graph: &Graph) -> Result<Vec<Profile>> {
        let steps = self.steps_per_latent(kind);
        let shapes = |extent: &Extent, batch| match *extent {
            Extent::Latents(latents) => match part.contract.shapes(graph, latents.into(), batch) {
                Some(shapes) => Ok(shapes),
                None => Shapes::at_length(graph, u64::from(latents) * steps),
            },
            Extent::Shapes(ref text) => text.parse().map(|mut shapes: Shapes| {
                shapes
                    .0
                    .retain(|name, _| !part.contract.lengths.contains_key(name));
                shapes
            }),
        };
        // Signals share only windows, and a batch of the longest call would need many times the scratch.
        let longest = part
            .profiles
            .iter()
            .filter_map(|bounds| bounds.max.latents());
        let for_windows = longest.filter(|&most| most >= self.codec().window).min();
        let profile = |bounds: &Bounds| {
            let is_longer = bounds
                .max
                .latents()
                .zip(for_windows)
                .is_some_and(|(own, most)| own > most);
            let batch = part.max_batch.filter(|_| !is_longer).unwrap_or(1);
            Ok(Profile {
                min: shapes(&bounds.min, 1)?,
                opt: shapes(&bounds.opt, 1)?,
                max: shapes(&bounds.max, batch)?,
            })
        };
        part.profiles.iter().map(profile).collect()
    }
}

impl Part {
    /// The files for a precision, and what they hold. Anything but fp8 can be converted to.
    pub fn files_for(&self, precision: Precision) -> Result<(Precision, &[String])> {
        let convertible = self
            .files
            .iter()
            .find(|(held, _)| **held != Precision::Fp8 && precision != Precision::Fp8);
        match self.files.get_key_value(&precision).or(convertible) {
            Some((held, names)) => Ok((*held, names)),
            None => {
                bail!("the recipe has no {precision} file, and none that can be converted to that")
            }
        }
    }
}
