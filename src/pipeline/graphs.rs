//! From a recipe's source files to the graphs that engines are built from.

use super::sources::Sources;
use super::{adapted, demo, steps};
use crate::artifacts::manifest::{HeldTo, Manifest, Source, Widening};
use crate::artifacts::recipe::Part;
use crate::artifacts::{CodecSpec, Kind, MOST_LATENTS, Member, Outputs};
use crate::backend::Runnable;
use crate::backend::profile::{Profile, dynamic_inputs};
use crate::backend::tensorrt::Targets;
use crate::files::{self, Stamp};
use crate::onnx::Model;
use crate::passes::adapt::lengths::Lengths;
use crate::passes::precision::{self, Precision};
use crate::passes::sequence::{Layers, Passes, Stage};
use crate::passes::tuning::{self, Tuning};
use crate::passes::{graft, limiter};
use anyhow::{Context, Result};
use std::cell::OnceCell;
use std::path::{Path, PathBuf};

/// A graph of the run, which is on disk if it has a manifest.
pub struct Draft {
    pub member: Member,
    pub model: Model,
    pub profiles: Vec<Profile>,
    pub path: PathBuf,
    pub manifest: Option<Manifest>,
    /// None for a graph that becomes no engine.
    pub targets: Option<Targets>,
}

/// The source of a decoder or an encoder, with its inputs and outputs adapted.
pub struct SourceModel<'a> {
    spec: CodecSpec,
    kind: Kind,
    out: &'a Path,
    source: Model,
    held: Precision,
    /// Hashes that need not be computed again.
    known: Vec<Stamp>,
    /// For a decoder in auto.
    widening: Option<Widening>,
    has_steps: OnceCell<bool>,
    /// The inputs that are filled in.
    pub lengths: Lengths,
}

impl<'a> SourceModel<'a> {
    pub fn load(spec: &CodecSpec, kind: Kind, sources: &Sources, out: &'a Path) -> Result<Self> {
        let (recipe, first) = (
            &spec.recipe,
            if kind == Kind::Enc {
                Member::Encoder
            } else {
                Member::Limited
            },
        );
        let (part, mut known) = (
            recipe.part(kind)?,
            Manifest::known_stamps(&out.join(spec.names.graph(first))),
        );
        known.extend(sources.stamps());
        let (held, mut source) = if recipe.source.demo {
            (Precision::Fp32, demo::model(kind, &spec.codec)?)
        } else {
            let (held, names) = part.files_for(spec.names.precision)?;
            let (path, pinned) = sources.locate(recipe, kind, names, &known)?;
            known.extend(pinned);
            log::debug!("reading {}", path.display());
            (held, Model::load(&path)?)
        };
        let lengths = adapted::apply(&mut source, spec, kind)?;
        let mut half = Self {
            spec: spec.clone(),
            kind,
            out,
            source,
            held,
            known,
            widening: None,
            has_steps: OnceCell::new(),
            lengths,
        };
        if kind == Kind::Dec && spec.names.precision == Precision::Auto {
            half.widening = spec.widening.clone().or_else(|| half.recorded_widening());
        }
        Ok(half)
    }

    /// What an earlier run found for this very model.
    fn recorded_widening(&mut self) -> Option<Widening> {
        let manifest = Manifest::load(&self.path(Member::Limited)).ok()?;
        let rounds_alike = manifest.tuning.map(Tuning::narrows) == Some(self.spec.tuning.narrows());
        let is_same = self.is_source_of(&manifest) && rounds_alike;
        manifest.auto.filter(|_| is_same)
    }

    pub fn is_source_of(&mut self, manifest: &Manifest) -> bool {
        let hash = |source: &Source| source.stamp.sha256.clone();
        self.sources()
            .is_ok_and(|own| own.iter().map(hash).eq(manifest.sources.iter().map(hash)))
    }

    pub fn widening(&self) -> Option<&Widening> {
        self.widening.as_ref()
    }

    /// The passes that make a member out of the source.
    pub fn passes(&self, member: Member) -> Result<Passes> {
        let (spec, wanted) = (&self.spec, self.spec.names.precision);
        let layers = match wanted {
            _ if matches!(member, Member::Float32 | Member::Encoder32) => Layers::Unquantised,
            _ if !self.is_narrowed() => Layers::AsTheyAre,
            Precision::Fp8 => Layers::AroundFp8,
            Precision::Auto => {
                let out = self.out.display();
                let missing = || {
                    format!(
                        "{out} records no precision auto for this model; run the pipeline first"
                    )
                };
                let wide = self.widening.as_ref().with_context(missing)?.wide.iter();
                Layers::Float16Except(wide.map(|node| node.output.clone()).collect())
            }
            _ => Layers::In(wanted),
        };
        // A recipe that has yet to be probed may not say enough for its profiles.
        let profiles = self.profiles().unwrap_or_default();
        let shapes = profiles.iter().flat_map(|profile| profile.max.0.values());
        let longest = shapes.filter_map(|shape| shape.last()).max().unwrap_or(&0);
        let longest = longest / spec.recipe.steps_per_latent(self.kind);
        Ok(Passes {
            deterministic: spec.recipe.deterministic,
            starts_from_float32: self.held != wanted,
            layers,
            tuning: Some((self.tuning_of(member), longest.max(MOST_LATENTS as u64))),
            noise: Some((
                spec.time_inputs(self.kind, &self.source.graph),
                spec.most_batch(self.kind),
            )),
            tail: (self.kind == Kind::Dec).then(|| graft::Options {
                noclip: !member.is_limited(),
                ..spec.tail.clone()
            }),
            steps: member
                .is_steps()
                .then(|| steps::options(spec, self.kind, &self.source.graph, &profiles)),
            ..Passes::default()
        })
    }

    fn tuning_of(&self, member: Member) -> Tuning {
        // An encoder has a reference only where it is narrowed, and no rewrite goes unchecked.
        let is_unchecked = self.kind == Kind::Enc && !self.is_narrowed();
        match self.spec.tuning {
            _ if member.is_reference() || member == Member::EncoderSteps => Tuning::Exact,
            Tuning::Fast if member == Member::Steps => Tuning::Layout,
            Tuning::Layout if is_unchecked => Tuning::Exact,
            tuning => tuning,
        }
    }

    /// The noclip decoder or the encoder in float32, with the profiles of its engine.
    pub fn float32_runnable(&self) -> Result<Runnable> {
        let (model, _) = self.passes(Member::Float32)?.apply(&self.source, ..)?;
        Ok(Runnable {
            profiles: self.profiles()?,
            ..Runnable::of_model(model)
        })
    }

    pub fn source(&self) -> &Model {
        &self.source
    }

    fn profiles(&self) -> Result<Vec<Profile>> {
        self.spec.profiles(self.kind, &self.source.graph)
    }

    pub fn part(&self) -> Result<&Part> {
        self.spec.recipe.part(self.kind)
    }

    /// Whether the recipe or the caller gives some, or the graph needs none.
    pub fn has_profiles(&self) -> bool {
        dynamic_inputs(&self.source.graph).is_empty()
            || self.profiles().map_or(true, |all| !all.is_empty())
    }

    /// Gives the error that says most about a model which is not the recipe's.
    pub fn check_derivable(&self) -> Result<()> {
        match self.part()?.contract == Default::default() {
            true => Ok(()),
            false => self.derive(&[Member::Limited]).map(drop),
        }
    }

    pub fn source_hashes(&mut self) -> Result<Vec<String>> {
        Ok(self
            .sources()?
            .into_iter()
            .map(|it| it.stamp.sha256)
            .collect())
    }

    pub fn into_stamps(self) -> Vec<Stamp> {
        self.known
    }

    /// Every graph that the pipeline makes of this half.
    pub fn members(&self) -> Result<Vec<Member>> {
        let has_steps = self.has_steps()?;
        let is_made = |member: &Member| match member {
            Member::Exact => tuning::matters(&self.source, self.spec.tuning),
            Member::Float32 | Member::Encoder32 => self.is_narrowed(),
            _ => has_steps || !member.is_steps(),
        };
        Ok(Member::ALL
            .into_iter()
            .filter(|member| member.kind() == self.kind)
            .filter(is_made)
            .collect())
    }

    /// An error if the recipe or the caller asks for steps that cannot be made.
    fn has_steps(&self) -> Result<bool> {
        if let Some(&known) = self.has_steps.get() {
            return Ok(known);
        }
        let (spec, kind) = (&self.spec, self.kind);
        // Its types change nothing of this, and narrowing is slow.
        let attempt = || {
            let member = if kind == Kind::Enc {
                Member::EncoderSteps
            } else {
                Member::Steps
            };
            let passes = Passes {
                layers: Layers::AsTheyAre,
                starts_from_float32: false,
                ..self.passes(member)?
            };
            passes.apply(&self.source, ..).map(drop)
        };
        // Nothing could feed the steps of a graph whose inputs the probe has not understood.
        let is_lone = self.source.graph.fed_inputs().len() == 1;
        let is_understood = is_lone || !self.part()?.contract.inputs.is_empty();
        let is_wanted = spec.wants_steps(kind) && (is_understood || spec.recipe.stepped.is_some());
        let found = match is_wanted.then(attempt) {
            Some(Err(why)) if kind == Kind::Dec && spec.recipe.stepped == Some(true) => {
                return Err(why.context("the decoder cannot be stepped"));
            }
            Some(Err(why)) if !self.source.graph.has_state() => {
                log::info!(
                    "found: the {}oder cannot be rewritten to keep state, since {why:#}",
                    kind.prefix()
                );
                false
            }
            outcome => outcome.is_some_and(|it| it.is_ok()),
        };
        Ok(*self.has_steps.get_or_init(|| found))
    }

    fn is_narrowed(&self) -> bool {
        match self.spec.names.precision {
            Precision::Fp32 => false,
            Precision::Auto => self.kind == Kind::Dec,
            // Upstream leaves the rest of such a graph to a builder flag, which a strongly typed
            // build lacks.
            Precision::Fp8 => !precision::has_narrow_weights(&self.source.graph),
            wanted => wanted != self.held,
        }
    }

    /// The graphs in the output folder where those are current, and otherwise new ones in memory.
    pub fn drafts(&mut self, members: &[Member], force: bool) -> Result<Vec<Draft>> {
        let profiles = self.profiles()?;
        let current = members
            .iter()
            .map(|&member| self.current(member).filter(|_| !force));
        let graphs = match current.collect::<Option<Vec<_>>>() {
            Some(current) => current,
            None => self
                .derive(members)?
                .into_iter()
                .map(|model| (model, None))
                .collect(),
        };
        let inputs = self.spec.time_inputs(self.kind, &self.source.graph);
        let draft = |(&member, (model, manifest)): (_, (Model, _))| Draft {
            member,
            profiles: steps::profile(&model.graph, &inputs).map_or(profiles.clone(), |it| vec![it]),
            model,
            path: self.path(member),
            manifest,
            targets: None,
        };
        Ok(members.iter().zip(graphs).map(draft).collect())
    }

    fn path(&self, member: Member) -> PathBuf {
        self.out.join(self.spec.names.graph(member))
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
        let spec = self.spec.clone();
        let hashes = self.source_hashes()?;
        let example = spec
            .inputs
            .first()
            .filter(|_| self.source.graph.has_state());
        let example = example.map(|path| Stamp::of(path, [])).transpose()?;
        let user_limiter = spec
            .tail
            .source_paths()
            .map(|path| Ok(Stamp::of(path, [])?.sha256));
        let tail = (
            &spec.tail,
            self.widening.as_ref().map(|widening| &widening.wide),
            user_limiter.collect::<Result<Vec<_>>>()?,
        );
        let all = (
            // The first example may hold the start of a state.
            (
                files::program_identity()?,
                hashes,
                example.map(|it| it.sha256),
            ),
            (
                self.part()?,
                spec.recipe.deterministic,
                spec.codec.channels,
                spec.codec.samples_per_latent,
                self.has_steps()?.then_some(spec.codec.window),
            ),
            (spec.names.precision, spec.tuning, &spec.given_profiles),
            (self.kind == Kind::Dec).then_some(tail),
        );
        Ok(files::sha256_hex(serde_json::to_string(&all)?))
    }

    fn derive(&self, members: &[Member]) -> Result<Vec<Model>> {
        let what = format!("the {} {}oder", self.spec.recipe.name, self.kind.prefix());
        let shared = || {
            let passes = self.passes(Member::Noclip)?;
            let (wide, _) = passes.apply(&self.source, ..Stage::Layers)?;
            let (narrow, _) = passes.apply(&wide, Stage::Layers..Stage::Tuning)?;
            let (tuned, _) = passes.apply(&narrow, Stage::Tuning..Stage::Tail)?;
            anyhow::Ok([wide, narrow, tuned])
        };
        let [wide, narrow, tuned] = shared().with_context(|| format!("cannot prepare {what}"))?;
        let derive = |&member: &Member| {
            let (start, rest) = match member {
                Member::Float32 | Member::Encoder32 => (&wide, Stage::Layers..),
                Member::Exact | Member::Steps | Member::EncoderSteps => (&narrow, Stage::Tuning..),
                _ => (&tuned, Stage::Tail..),
            };
            let made = self.passes(member)?.apply(start, rest);
            let (mut model, _) = made.with_context(|| format!("cannot graft {what}"))?;
            if member == Member::Limited {
                log::info!("putting the limiter in the decoder");
            }
            if self.kind == Kind::Dec {
                self.name_audio(&mut model);
            }
            if matches!(member, Member::Encoder | Member::Limited) {
                self.check_contract(&model)?;
            }
            Ok(model)
        };
        members.iter().map(derive).collect()
    }

    /// The upstream runtime knows the audio by name.
    fn name_audio(&self, model: &mut Model) {
        let names = model.graph.output.iter().map(|output| output.name());
        let is_state = |name: &str| limiter::is_binding(name) || model.graph.is_state_output(name);
        let own = Vec::from_iter(names.filter(|name| !is_state(name)));
        let promised = Vec::from_iter(self.spec.recipe.decoder.contract.outputs.keys());
        if let (&[wanted], &[own]) = (&promised[..], &own[..])
            && !model.graph.all_names().contains(wanted)
        {
            model
                .graph
                .rename(&[(own.to_owned(), wanted.clone())].into());
        }
    }

    fn check_contract(&self, model: &Model) -> Result<()> {
        let what = self
            .source
            .source_paths()
            .next()
            .map_or("the model".into(), |path| path.display().to_string());
        let (recipe, remedy) = (
            &self.spec.recipe,
            "if the model is right, relax that in a copy of the recipe, and use that",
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

    /// Equal for graphs of equal content, whichever release made them.
    pub fn key(&mut self, draft: &Draft) -> Result<String> {
        if let Some(current) = &draft.manifest {
            return Ok(current.key.clone());
        }
        let all = draft.model.fingerprint() + &self.source_hashes()?.concat();
        Ok(files::sha256_hex(all))
    }

    /// Writes a graph unless the one on disk is the same, and returns its manifest.
    pub fn save(&mut self, draft: &Draft, force: bool) -> Result<Manifest> {
        let (Draft { model, path, .. }, sources) = (draft, self.sources()?);
        Outputs::default()
            .reading(self.source_paths())?
            .claim_in_own_folder(path)?;
        let key = self.key(draft)?;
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
        let mut references = self.members()?;
        references.retain(|member| member.is_reference());
        let held_to = (self.kind == Kind::Dec).then(|| HeldTo {
            references: std::mem::take(&mut references),
            ..self.spec.held_to()
        });
        let manifest = Manifest {
            recipe: Some(self.spec.recipe.clone()),
            tuning: Some(self.tuning_of(draft.member)),
            tuning_fallback: self.spec.fallback,
            derivation: Some(self.derivation()?),
            held_to,
            references,
            has_steps: draft.member.stepped().is_some() && self.has_steps()?,
            auto: self.widening.clone(),
            reading: self.spec.reading(self.kind).cloned(),
            key,
            file,
            sources,
            ..Manifest::unsaved(&model.graph)
        };
        manifest.save(path).map(|()| manifest)
    }
}
