//! Builds a plan and its manifest, unless those on disk are current.

use crate::artifacts::manifest::{BuiltProfile, Manifest, PlanRecord, Source};
use crate::artifacts::{TIMING_CACHE, kernel_list};
use crate::backend::driver::{self, Gpu};
use crate::backend::native::Native;
use crate::backend::profile::Profile;
use crate::backend::tensorrt::{BuildOptions, Flavour, Targets, TensorRt, Version, shim};
use crate::files::{self, AtomicFile, Stamp};
use crate::inspect::contract::Contract;
use crate::inspect::spec::ModelSpec;
use crate::inspect::unbuildable;
use crate::onnx::Model;
use crate::passes::lower;
use crate::passes::record::{Mode, Record};
use crate::remedy::Remedy;
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Once;

#[derive(Clone, Debug, Default)]
pub struct Builder {
    /// Empty for the default.
    pub sm: Vec<u32>,
    pub options: BuildOptions,
    pub timing_cache: Option<PathBuf>,
    pub force: bool,
}

/// One plan to build.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub graph: &'a Path,
    pub model: &'a Model,
    /// The graph's.
    pub manifest: &'a Manifest,
    pub plan: &'a Path,
    pub profiles: &'a [Profile],
    pub targets: &'a Targets,
    pub contract: Option<&'a Contract>,
    pub is_stable_audio: bool,
}

impl Builder {
    /// Refuses what the builder would, but at once and by name. Returns the targets.
    pub fn check(&self, native: &Native, model: &Model, profiles: &[Profile]) -> Result<Targets> {
        let release = TensorRt::load(native)?.release;
        check_operators(native, model, release.version)?;
        let unshaped = Profile::default();
        for (number, profile) in profiles
            .iter()
            .chain(profiles.is_empty().then_some(&unshaped))
            .enumerate()
        {
            profile
                .check(&model.graph)
                .with_context(|| format!("profile {number}"))?;
        }
        let present = driver::find(native.device).ok().map(|gpu| gpu.sm);
        let targets =
            Targets::choose(release, &self.sm, present, Targets::needs_fp8(&model.graph))?;
        targets.check(release.version.flavour, &model.graph)?;
        Ok(targets)
    }

    /// The options as they take effect.
    fn options_in(&self, version: Version) -> BuildOptions {
        BuildOptions {
            tf32: self.options.tf32 || version.flavour == Flavour::Rtx,
            ..self.options.clone()
        }
    }

    /// Returns the manifest, and whether the builder ran.
    pub fn build(&self, native: &Native, job: &Job) -> Result<(Manifest, bool)> {
        let Job {
            graph,
            model,
            manifest,
            plan,
            profiles,
            targets,
            contract,
            ..
        } = *job;
        let tensorrt = TensorRt::load(native)?;
        let unlike_upstream = manifest.graft.as_ref().and_then(Record::unlike_upstream);
        if let Some(kind) =
            unlike_upstream.filter(|_| files::name_of(plan).ends_with("_limiter.trt"))
        {
            bail!(
                "{kind} engine must not be named {}: the Stable Audio 3 runtime would read its output as plain 16-bit PCM",
                files::name_of(plan)
            );
        }
        let (key, options) = (
            self.key(native, job, tensorrt.version)?,
            self.options_in(tensorrt.version),
        );
        let current = Manifest::of_intact(plan)
            .filter(|old| !self.force && old.key == key)
            .and_then(|old| Some((old.file, old.engine?)));
        let built = current.is_none();
        let (file, scratch): (Stamp, Vec<Option<u64>>) = match current {
            Some((file, engine)) => {
                log::info!("up to date: {}", plan.display());
                (
                    file,
                    engine
                        .profiles
                        .iter()
                        .map(|profile| profile.scratch_bytes)
                        .collect(),
                )
            }
            None => {
                log::info!("building {} with {}", plan.display(), tensorrt.version);
                let out = AtomicFile::create(plan)?;
                let timing_cache = self
                    .timing_cache
                    .clone()
                    .unwrap_or(plan.with_file_name(TIMING_CACHE));
                let chosen = native.device.map(|number| driver::find(Some(number)));
                let _current = chosen.transpose()?.map(Gpu::enter).transpose()?;
                let result = tensorrt.build(
                    graph,
                    &Profile::for_builder(profiles, &model.graph),
                    targets,
                    &options,
                    Some(&timing_cache),
                    &out,
                )?;
                let file = out.commit_stamped()?;
                if plan.is_file() {
                    kernel_list::save(plan, &file, result.kernels(&model.graph))?;
                }
                (file, result.scratch_bytes)
            }
        };
        // A noclip decoder and an encoder serve whichever limited decoder they come with.
        if job.is_stable_audio && manifest.graft.is_some() && unlike_upstream.is_none() {
            warn_unless_upstream(tensorrt.version);
        }
        let caveat = tensorrt.release.caveat(targets);
        let ignored = (options != self.options)
            .then(|| format!("TF32 cannot be turned off in {}", tensorrt.version));
        caveat
            .iter()
            .chain(&ignored)
            .for_each(|warning| log::warn!("{}: {warning}", files::name_of(plan)));

        let fixed_shapes = Profile::default();
        let describe = |(shapes, scratch_bytes): (&Profile, Option<u64>)| {
            let spec = ModelSpec::new(model, &shapes.max, contract, Some(&manifest.file))?;
            Ok(BuiltProfile {
                shapes: shapes.clone(),
                scratch_bytes,
                spec,
            })
        };
        let engine = PlanRecord {
            graph: Source {
                path: files::relative(graph, files::folder_of(plan))?
                    .display()
                    .to_string(),
                stamp: manifest.file.clone(),
            },
            tensorrt: tensorrt.version,
            targets: targets.clone(),
            options,
            caveat,
            loads_in_upstream_runtime: tensorrt.version == Version::UPSTREAM
                && manifest.steps.is_none()
                && manifest
                    .graft
                    .as_ref()
                    .is_none_or(|record| record.mode == Mode::Noclip || unlike_upstream.is_none()),
            profiles: profiles
                .iter()
                .chain([&fixed_shapes])
                .zip(scratch)
                .map(describe)
                .collect::<Result<_>>()?,
        };
        let manifest = Manifest {
            key,
            file,
            engine: Some(engine),
            derivation: None,
            ..manifest.clone()
        };
        if plan.is_file() {
            manifest.save(plan)?;
        }
        Ok((manifest, built))
    }

    fn key(&self, native: &Native, job: &Job, version: Version) -> Result<String> {
        // Standard TensorRT tunes a plan on the very GPU that builds it.
        let gpu = driver::find(native.device)
            .ok()
            .filter(|_| version.flavour == Flavour::Standard)
            .map(|gpu| &gpu.name);
        let plugins: Vec<String> = native
            .plugins
            .iter()
            .map(|path| Ok(Stamp::of(path, [])?.sha256))
            .collect::<Result<_>>()?;
        let graph = (&job.manifest.key, &job.manifest.file.sha256);
        Ok(files::sha256_hex(serde_json::to_string(&(
            graph,
            job.profiles,
            job.targets,
            self.options_in(version),
            version,
            gpu,
            plugins,
            // It holds the builder settings that are not options.
            shim::SOURCE,
        ))?))
    }
}

/// Names every operator that is sure to fail. A plugin may bring any operator, so with one the
/// parser decides.
fn check_operators(native: &Native, model: &Model, version: Version) -> Result<()> {
    if !native.plugins.is_empty() {
        return Ok(());
    }
    let (mut facts, mut seen) = (Vec::new(), HashSet::new());
    let custom = Vec::from_iter(lower::custom_nodes(model));
    for node in custom.iter().filter(|node| seen.insert(node.operator())) {
        let cure = match lower::can_lower(node) {
            true => {
                "; `engine-build transform --lower` or `engine-build graft --lower` rewrites it"
            }
            false => "",
        };
        let label = node.label();
        facts.push(format!(
            "{label} is a custom operator that TensorRT does not have{cure}"
        ));
    }
    let mut standard = unbuildable::find(model);
    standard.retain(|found| version.flavour == Flavour::Rtx || !found.only_in_rtx);
    facts.extend(standard.iter().map(ToString::to_string));
    if standard
        .iter()
        .any(|found| found.is_shaped_by_data && !found.can_be_lowered)
    {
        facts.push("`engine-build inspect` suggests where to cut a text-to-speech graph".into());
    }
    let all = match &facts[..] {
        [] => return Ok(()),
        [only] if standard.is_empty() => only.clone(),
        _ => format!(
            "{version} cannot build these nodes:\n  {}",
            facts.join("\n  ")
        ),
    };
    ensure!(
        custom.into_iter().all(lower::can_lower),
        Remedy::NamePlugin.cures(all)
    );
    bail!(all)
}

fn warn_unless_upstream(version: Version) {
    static ONCE: Once = Once::new();
    if version != Version::UPSTREAM {
        ONCE.call_once(|| {
            log::warn!(
                "plans from {version} will not load in the Stable Audio 3 runtime, which needs {}",
                Version::UPSTREAM
            )
        });
    }
}
