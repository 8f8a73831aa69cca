//! The JSON file beside each graph and plan: what it is, and what it was made from.
//!
//! It is written after its file and holds that file's hash, so a run that is killed between the two
//! leaves a pair that disagrees, and is rebuilt.

use super::recipe::Recipe;
use super::{Codec, Member, Reading, earlier};
use crate::audio::SampleFormat;
use crate::audio::quantise::Rounding;
use crate::backend::profile::{Profile, Shapes};
use crate::backend::tensorrt::{BuildOptions, Targets, Version};
use crate::files::{self, Stamp};
use crate::inspect::spec::ModelSpec;
use crate::limiter::{Ceiling, LimiterParams};
use crate::onnx::{Dim, Graph};
use crate::passes::precision::shares::Shares;
use crate::passes::record::Record;
use crate::passes::step::{self, Steps};
use crate::passes::tuning::{self, Tuning};
use crate::remedy::Remedy;
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    /// A digest of everything that the file's content depends on.
    pub key: String,
    pub file: Stamp,
    /// The original model, and then its side files.
    pub sources: Vec<Source>,
    pub recipe: Option<Recipe>,
    /// The limiter's parameters and the form of the tail.
    pub graft: Option<Record>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
    /// Present where `tuning` is exact only because the default missed its bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning_fallback: Option<Fallback>,
    /// For a pipeline's graph: a digest of the program, the sources and the options that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub derivation: Option<String>,
    /// Present for a pipeline's decoders.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_to: Option<HeldTo>,
    /// For a pipeline's encoder: the graphs that its latents are compared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Member>,
    /// The share of the weights in each type.
    #[serde(default, skip_serializing_if = "Shares::is_empty")]
    pub weights: Shares,
    /// Present for the decoders of `--precision auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<Widening>,
    /// For a pipeline's graphs and plans: what their source shows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reading: Option<Reading>,
    /// For a pipeline's limited decoder or encoder: whether it was made with a step graph.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_steps: bool,
    /// Present for a step graph.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<Steps>,
    /// Present for a plan.
    #[serde(flatten)]
    pub engine: Option<PlanRecord>,
}

/// What the run asked of a pair of decoders, which `verify` asks again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeldTo {
    pub limiter: LimiterParams,
    pub rounding: Rounding,
    #[serde(default, skip_serializing_if = "SampleFormat::is_default")]
    pub sample_format: SampleFormat,
    /// The recipe's `decoder.inputs`, as absolute paths.
    pub inputs: Vec<PathBuf>,
    /// The user's limiter graph, as it was named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limiter_file: Option<PathBuf>,
    /// The graphs that the noclip decoder's audio is compared with.
    pub references: Vec<Member>,
    /// The bound on the precision's error, where the caller gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_error_db: Option<f64>,
}

/// How the fast tuning missed its bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    /// None if its audio was not finite.
    pub error_db: Option<f64>,
    pub bound_db: f64,
}

impl std::fmt::Display for Fallback {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let error = self
            .error_db
            .map_or("audio that is not finite".into(), |error_db| {
                format!("an error of {error_db:.2} dB")
            });
        write!(
            out,
            "the default tuning gave {error} against a bound of {} dB, so the exact tuning is used",
            self.bound_db
        )
    }
}

/// What `--precision auto` found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Widening {
    pub bound_db: f64,
    /// On the audio that it was tuned on. None for no error at all.
    pub error_db: Option<f64>,
    /// How many graphs it tried.
    pub runs: usize,
    /// A digest of that audio's files. None for the built-in cases.
    pub tuned_on: Option<String>,
    pub wide: Vec<WideNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WideNode {
    pub node: String,
    /// The tensor that it writes, which identifies it.
    pub output: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: String,
    #[serde(flatten)]
    pub stamp: Stamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanRecord {
    /// The graph that the builder read, relative to the plan's folder.
    pub graph: Source,
    pub tensorrt: Version,
    pub targets: Targets,
    pub options: BuildOptions,
    pub loads_in_upstream_runtime: bool,
    /// Says so if a target is outside NVIDIA's support matrix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    pub profiles: Vec<BuiltProfile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuiltProfile {
    #[serde(flatten)]
    pub shapes: Profile,
    pub scratch_bytes: Option<u64>,
    /// The bindings and their buffers at the profile's largest shapes.
    pub spec: ModelSpec,
}

impl HeldTo {
    pub fn by_recipe(recipe: &Recipe) -> Result<Self> {
        let limiter = LimiterParams::new(
            recipe.ceiling.unwrap_or(Ceiling::DEFAULT),
            recipe.sample_rate,
        )?;
        Ok(Self {
            limiter: limiter.with_streaming(recipe.streaming == Some(true)),
            sample_format: recipe.sample_format,
            inputs: recipe.input_files()?,
            ..Self::default()
        })
    }

    fn by_graft(record: &Record) -> Self {
        Self {
            limiter: record.limiter.unwrap_or_default(),
            rounding: record.rounding.unwrap_or_default(),
            sample_format: record.sample_format,
            ..Self::default()
        }
    }
}

impl Source {
    pub fn of(path: &Path, known: &[Stamp]) -> Result<Self> {
        Ok(Self {
            path: path.display().to_string(),
            stamp: Stamp::of(path, known)?,
        })
    }
}

impl PlanRecord {
    /// The profiles that limit its shapes.
    pub fn shapes(&self) -> Vec<Profile> {
        let shapes = self.profiles.iter().map(|profile| profile.shapes.clone());
        shapes
            .filter(|profile| *profile != Profile::default())
            .collect()
    }

    /// The graph that `plan` was built from, if it is unchanged.
    pub fn graph_beside(&self, plan: &Path) -> Option<PathBuf> {
        let path = files::folder_of(plan).join(&self.graph.path);
        (Stamp::of(&path, [&self.graph.stamp]).ok()?.sha256 == self.graph.stamp.sha256)
            .then_some(path)
    }
}

/// Of one stream's step. The profile's least shapes are those of one period.
fn step_shapes(profile: &Profile, spec: &ModelSpec, steps: &Steps, latents: u64) -> Shapes {
    let mut shapes = profile.min.clone();
    for input in &spec.inputs {
        let sizes = shapes.0.get_mut(&input.name).into_iter().flatten();
        for (size, dim) in sizes.zip(input.declared.iter().flatten()) {
            if matches!(dim, Dim::Open(name) if name.ends_with(step::LENGTH)) {
                *size = *size * latents / steps.period.max(1) as u64;
            }
        }
    }
    shapes
}

impl Manifest {
    /// What a graph says of itself.
    pub fn unsaved(graph: &Graph) -> Self {
        Self {
            format: FORMAT,
            graft: Record::find(graph),
            tuning: tuning::found_in(graph),
            weights: Shares::of(graph),
            steps: Steps::find(graph),
            ..Self::default()
        }
    }

    /// What the run asked for, or else what the graft recorded.
    pub fn holding(&self) -> Option<HeldTo> {
        let by_graft = self.graft.as_ref().map(HeldTo::by_graft);
        self.held_to.clone().or(by_graft)
    }

    /// For a plan: its one input of open length, at so many latents. An open batch is the least.
    pub fn shapes_for(&self, latents: u64) -> Result<Shapes> {
        let first = self.engine.as_ref().and_then(|it| it.profiles.first());
        let BuiltProfile { shapes, spec, .. } = first.context("its manifest has no profile")?;
        if let Some(steps) = &self.steps {
            return Ok(step_shapes(shapes, spec, steps, latents));
        }
        let mut open = Vec::new();
        for input in &spec.inputs {
            let dims = input.declared.as_deref().unwrap_or_default();
            let axes = usize::from(dims.len() > 2)..dims.len();
            let axes = axes.filter(|&axis| dims[axis].fixed().is_none());
            open.extend(
                axes.filter_map(|axis| Some((shapes.min.0.get_key_value(&input.name)?, axis))),
            );
        }
        let [((name, least), axis)] = open[..] else {
            let count = open.len();
            bail!(Remedy::GiveShapes.cures(format!(
                "a length needs one axis of open length, and it has {count}"
            )));
        };
        let steps = match &self.recipe {
            Some(recipe) if self.graft.is_none() => recipe.codec().samples_per_latent,
            None if name == "audio" => Codec::default().samples_per_latent,
            _ => 1,
        };
        let size = |(at, &size)| {
            if at == axis {
                latents * steps as u64
            } else {
                size
            }
        };
        Ok(Shapes(
            [(name.clone(), least.iter().enumerate().map(size).collect())].into(),
        ))
    }

    pub fn path_for(file: &Path) -> PathBuf {
        files::with_suffix(file, ".json")
    }

    pub fn load(file: &Path) -> Result<Self> {
        let manifest: Self = files::load_json(&Self::path_for(file), "manifest", FORMAT)?;
        Ok(manifest.migrated(file))
    }

    /// A recipe with no context has the default overlaps of 16 and 8, which give way to what the
    /// graph needs. A decoder with no `held_to` gets it from its graft and its folder's report.
    fn migrated(mut self, file: &Path) -> Self {
        if let Some(Recipe { codec, .. }) = &mut self.recipe
            && codec.decoder_context.or(codec.encoder_context).is_none()
        {
            codec.decoder_overlap.take_if(|overlap| *overlap == 16);
            codec.encoder_overlap.take_if(|overlap| *overlap == 8);
        }
        if let (None, Some(_), Some(record)) = (&self.held_to, &self.recipe, &self.graft) {
            let runs = earlier::runs(&files::folder_of(file).join("../.."));
            let run = runs.into_iter().find(|run| run.lists(&self.file.sha256));
            let limiter = record.limiter.or(run.as_ref().map(|run| run.limiter));
            self.held_to = Some(HeldTo {
                limiter: limiter.unwrap_or_default(),
                inputs: run.map(|run| run.recipe_inputs).unwrap_or_default(),
                ..HeldTo::by_graft(record)
            });
        }
        self
    }

    /// The manifest of `file`, if the file is still the one that it describes.
    pub fn of_intact(file: &Path) -> Option<Self> {
        let manifest = Self::load(file).ok()?;
        let now = Stamp::of(file, [&manifest.file]).ok()?;
        if now.sha256 != manifest.file.sha256 {
            log::warn!(
                "{} does not match its manifest: it is damaged or was replaced",
                file.display()
            );
            return None;
        }
        Some(Self {
            file: now,
            ..manifest
        })
    }

    /// Every stamp that the manifest of `file` holds, to spare hashing those files again.
    pub fn known_stamps(file: &Path) -> Vec<Stamp> {
        let Ok(manifest) = Self::load(file) else {
            return Vec::new();
        };
        let sources = manifest
            .sources
            .into_iter()
            .chain(manifest.engine.map(|engine| engine.graph));
        sources
            .map(|source| source.stamp)
            .chain([manifest.file])
            .collect()
    }

    /// Leaves an equal manifest untouched.
    pub fn save(&self, file: &Path) -> Result<()> {
        let same = Self::load(file)
            .is_ok_and(|old| serde_json::to_value(old).ok() == serde_json::to_value(self).ok());
        if same {
            Ok(())
        } else {
            files::write_json(&Self::path_for(file), self)
        }
    }
}
