//! From a recipe's source files to the graphs that engines are built from.

use super::demo;
use super::sources::Sources;
use super::variant::Variant;
use crate::artifacts::manifest::{HeldTo, Manifest, Source};
use crate::artifacts::{Kind, MOST_LATENTS, Member};
use crate::backend::profile::Profile;
use crate::files::{self, Stamp};
use crate::onnx::{DataType, Model};
use crate::passes::precision::{self, Precision};
use crate::passes::tuning::{self, Tuning};
use crate::passes::{dither, graft};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};

/// A graph of the run, which is on disk if it has a manifest.
pub struct Draft {
    pub member: Member,
    pub model: Model,
    pub profiles: Vec<Profile>,
    pub path: PathBuf,
    pub manifest: Option<Manifest>,
}

/// One half of a variant: its source model, loaded and otherwise untouched.
pub struct Half<'v> {
    variant: &'v Variant,
    kind: Kind,
    out: &'v Path,
    source: Model,
    held: Precision,
    /// Hashes that need not be computed again.
    known: Vec<Stamp>,
}

impl<'v> Half<'v> {
    pub fn load(
        variant: &'v Variant,
        kind: Kind,
        sources: &Sources,
        out: &'v Path,
    ) -> Result<Self> {
        let (recipe, first) = (
            &variant.recipe,
            if kind == Kind::Enc {
                Member::Encoder
            } else {
                Member::Limited
            },
        );
        let (part, mut known) = (
            recipe.part(kind)?,
            Manifest::known_stamps(&out.join(variant.names.graph(first))),
        );
        let (held, source) = if recipe.source.demo {
            (Precision::Fp32, demo::model(kind, &recipe.codec)?)
        } else {
            let (held, names) = part.files_for(variant.names.precision)?;
            let (path, pinned) = sources.locate(recipe, kind, names, &known)?;
            known.extend(pinned);
            log::info!("reading {}", path.display());
            (held, Model::load(&path)?)
        };
        Ok(Self {
            variant,
            kind,
            out,
            source,
            held,
            known,
        })
    }

    /// Every graph that the pipeline makes of this half.
    pub fn members(&self) -> Vec<Member> {
        let is_made = |member: &Member| match member {
            Member::Exact => self.variant.tuning == Tuning::Fast && tuning::matters(&self.source),
            Member::Float32 => self.is_narrowed(),
            _ => true,
        };
        Member::ALL
            .into_iter()
            .filter(|member| member.kind() == self.kind)
            .filter(is_made)
            .collect()
    }

    fn is_narrowed(&self) -> bool {
        match self.variant.names.precision {
            Precision::Fp32 => false,
            // Upstream leaves the rest of such a graph to a builder flag, which a strongly typed build lacks.
            Precision::Fp8 => !precision::has_narrow_weights(&self.source.graph),
            wanted => wanted != self.held,
        }
    }

    /// The graphs in the output folder where those are current, and otherwise new ones in memory.
    pub fn drafts(&mut self, members: &[Member], force: bool) -> Result<Vec<Draft>> {
        let profiles = self.variant.profiles(self.kind, &self.source.graph)?;
        let current = members
            .iter()
            .map(|&member| self.current(member).filter(|_| !force));
        let graphs = match current.collect::<Option<Vec<_>>>() {
            Some(current) => current,
            None => self
                .derive(members, &profiles)?
                .into_iter()
                .map(|model| (model, None))
                .collect(),
        };
        let draft = |(&member, (model, manifest))| Draft {
            member,
            model,
            profiles: profiles.clone(),
            path: self.path(member),
            manifest,
        };
        Ok(members.iter().zip(graphs).map(draft).collect())
    }

    fn path(&self, member: Member) -> PathBuf {
        self.out.join(self.variant.names.graph(member))
    }

    fn current(&mut self, member: Member) -> Option<(Model, Option<Manifest>)> {
        let path = self.path(member);
        let manifest = Manifest::of_intact(&path)?;
        (manifest.derivation == Some(self.derivation().ok()?)).then_some(())?;
        Some((Model::load(&path).ok()?, Some(manifest)))
    }

    fn sources(&mut self) -> Result<Vec<Source>> {
        let sources: Vec<Source> = self
            .source
            .source_paths()
            .map(|path| Source::of(path, &self.known))
            .collect::<Result<_>>()?;
        self.known
            .extend(sources.iter().map(|source| source.stamp.clone()));
        Ok(sources)
    }

    /// While this stays the same the passes would give the same graphs, and narrowing is slow.
    fn derivation(&mut self) -> Result<String> {
        let Variant {
            recipe,
            names,
            tuning,
            graft,
            given_profiles,
        } = self.variant;
        let hashes: Vec<String> = self
            .sources()?
            .into_iter()
            .map(|source| source.stamp.sha256)
            .collect();
        let user_limiter = graft
            .source_paths()
            .map(|path| Ok(Stamp::of(path, [])?.sha256));
        let tail = (
            self.held_to()?,
            graft.ceiling_input,
            user_limiter.collect::<Result<Vec<_>>>()?,
        );
        let tail = (self.kind == Kind::Dec).then_some(tail);
        let all = (
            files::program_identity()?,
            hashes,
            recipe,
            names.precision,
            tuning,
            given_profiles,
            tail,
        );
        Ok(files::sha256_hex(serde_json::to_string(&all)?))
    }

    fn held_to(&self) -> Result<HeldTo> {
        let (graft, references) = (
            &self.variant.graft,
            self.members()
                .into_iter()
                .filter(|member| member.is_reference()),
        );
        Ok(HeldTo {
            limiter: graft.params,
            rounding: graft.rounding,
            inputs: self.variant.recipe.input_files()?,
            references: references.collect(),
        })
    }

    fn derive(&self, members: &[Member], profiles: &[Profile]) -> Result<Vec<Model>> {
        let (variant, what) = (
            self.variant,
            format!(
                "the {} {}oder",
                self.variant.recipe.name,
                self.kind.prefix()
            ),
        );
        let longest = profiles
            .iter()
            .flat_map(|profile| profile.max.0.values())
            .filter_map(|shape| shape.last())
            .max();
        let most_latents = longest
            .map_or(0, |steps| {
                steps / variant.recipe.steps_per_latent(self.kind)
            })
            .max(MOST_LATENTS as u64);
        let (wide, narrow) = self
            .in_precision()
            .with_context(|| format!("cannot prepare {what}"))?;
        let tuned = |model: &Model, tuning| {
            let mut model = model.clone();
            tuning::apply(&mut model, tuning, most_latents)
                .with_context(|| format!("cannot prepare {what}"))
                .map(|_| model)
        };
        let shipped = tuned(&narrow, variant.tuning)?;
        let derive = |&member: &Member| {
            let model = match member {
                Member::Encoder => Ok(shipped.clone()),
                Member::Limited | Member::Noclip => self.grafted(shipped.clone(), member),
                Member::Exact => self.grafted(tuned(&narrow, Tuning::Exact)?, member),
                Member::Float32 => self.grafted(tuned(&wide, Tuning::Exact)?, member),
            };
            let model = model.with_context(|| format!("cannot graft {what}"))?;
            if matches!(member, Member::Encoder | Member::Limited) {
                self.check_contract(&model)?;
            }
            Ok(model)
        };
        members.iter().map(derive).collect()
    }

    /// The source without its dither, before and after it is narrowed.
    fn in_precision(&self) -> Result<(Model, Model)> {
        let (mut wide, wanted) = (self.source.clone(), self.variant.names.precision);
        if self.variant.recipe.deterministic {
            dither::remove(&mut wide)?;
        }
        if self.held != wanted {
            precision::apply(&mut wide, Precision::Fp32)?;
        }
        let mut narrow = wide.clone();
        match wanted {
            _ if !self.is_narrowed() => {}
            Precision::Fp8 => drop(precision::narrow_layers(
                &mut narrow,
                DataType::BF16,
                &|_| true,
            )?),
            _ => precision::apply(&mut narrow, wanted)?,
        }
        Ok((wide, narrow))
    }

    fn grafted(&self, mut model: Model, member: Member) -> Result<Model> {
        let grafted = graft::apply(
            &mut model,
            &graft::Options {
                noclip: member != Member::Limited,
                ..self.variant.graft.clone()
            },
        )?;
        if member == Member::Limited {
            log::info!(
                "grafted the limiter at {:?} (tail: {})",
                grafted.record.splice,
                grafted.tail_form
            );
        }
        // Runners take the first output as the audio, and the upstream runtime knows it by name.
        model
            .graph
            .output
            .sort_by_key(|output| output.name != grafted.output.name);
        let promised: Vec<&String> = self
            .variant
            .recipe
            .decoder
            .contract
            .outputs
            .keys()
            .collect();
        if let ([wanted], [_]) = (&promised[..], &model.graph.output[..])
            && !model.graph.all_names().contains(*wanted)
        {
            model
                .graph
                .rename(&[(grafted.output.name().to_owned(), (*wanted).clone())].into());
        }
        Ok(model)
    }

    fn check_contract(&self, model: &Model) -> Result<()> {
        let what = self
            .source
            .source_paths()
            .next()
            .map_or("the model".into(), |path| path.display().to_string());
        let (recipe, remedy) = (
            &self.variant.recipe,
            "if the model is right, relax that in a copy of the recipe and pass --recipe",
        );
        let broken = || {
            format!(
                "{what} breaks the contract of the recipe {} ({remedy})",
                recipe.name
            )
        };
        recipe
            .part(self.kind)?
            .contract
            .check(&model.graph)
            .with_context(broken)
    }

    pub fn source_paths(&self) -> impl Iterator<Item = &Path> {
        self.source.source_paths()
    }

    /// Writes a graph unless the one on disk is the same, and returns its manifest.
    pub fn save(&mut self, draft: &Draft, force: bool) -> Result<Manifest> {
        let (Draft { model, path, .. }, sources) = (draft, self.sources()?);
        ensure!(
            !self
                .source_paths()
                .any(|source| files::is_same_file(source, path)),
            "{} would overwrite its own source; choose another --out",
            path.display()
        );
        let key = match &draft.manifest {
            Some(current) => current.key.clone(),
            None => files::sha256_hex(sources.iter().fold(model.fingerprint(), |text, source| {
                text + &source.stamp.sha256
            })),
        };
        // A graph that has lost its side file is not the same either.
        let file = match Manifest::of_intact(path)
            .filter(|old| !force && old.key == key && Model::load(path).is_ok())
        {
            Some(old) => old.file,
            None => {
                log::info!("writing {}", path.display());
                model.stage(path)?.commit_stamped()?
            }
        };
        let manifest = Manifest {
            recipe: Some(self.variant.recipe.clone()),
            tuning: Some(if draft.member.is_reference() {
                Tuning::Exact
            } else {
                self.variant.tuning
            }),
            derivation: Some(self.derivation()?),
            held_to: (self.kind == Kind::Dec)
                .then(|| self.held_to())
                .transpose()?,
            ..Manifest::new(key, file, sources, &model.graph)
        };
        manifest.save(path).map(|()| manifest)
    }
}
