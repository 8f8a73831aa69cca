//! A model repository for Triton Inference Server, whose models run on the Python package.

mod config;

use crate::artifacts::Member;
use crate::artifacts::folder::Built;
use crate::artifacts::index::Index;
use crate::artifacts::manifest::Manifest;
use crate::backend::tensorrt::plan;
use crate::codec::Scheduler;
use crate::files::{self, ScratchDir};
use crate::onnx::Model;
use crate::remedy::Remedy;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};

/// Each model's folder has all that it needs, and appears whole or not at all.
pub fn export(
    (built, mut index): (&Built, Index),
    decoder: &Scheduler,
    repository: &Path,
    force: bool,
) -> Result<Vec<PathBuf>> {
    let name = &built.names.variant;
    let mut models = vec![(name.clone(), config::whole(decoder)?)];
    if decoder.can_stream() {
        models.push((format!("{name}_stream"), config::streamed(decoder)?));
    }
    let places = Vec::from_iter(models.iter().map(|(name, _)| repository.join(name)));
    for place in places
        .iter()
        .filter(|place| place.symlink_metadata().is_ok())
    {
        let (shown, is_ours) = (place.display(), place.join("1/engines").is_dir());
        let holds_the_source = files::resolved(&built.folder).starts_with(files::resolved(place));
        ensure!(
            is_ours && !holds_the_source,
            "{shown} exists, and is not only an earlier export; choose another repository"
        );
        ensure!(
            force,
            Remedy::Replace.cures(format!("{shown} exists, and may have been edited"))
        );
    }
    index
        .files
        .retain(|_, file| file.names == built.names && file.member.is_limited());
    index.failed_inputs.clear();
    files::create_dir(repository)?;
    let scratch = ScratchDir::inside(repository)?;
    for (name, config) in &models {
        let folder = scratch.path().join(name);
        files::write(&folder.join("config.pbtxt"), config)?;
        files::write(&folder.join("1/model.py"), include_str!("model.py"))?;
        index.folder = folder.join("1/engines");
        for member in [Member::Limited, Member::Steps] {
            copy_decoder(built, member, &index.folder)?;
        }
        index.save()?;
    }
    for (name, _) in &models {
        let place = repository.join(name);
        if place.exists() {
            fs::rename(&place, scratch.path().join(format!("{name}.old")))?;
        }
        fs::rename(scratch.path().join(name), &place)
            .with_context(|| format!("cannot write {}", place.display()))?;
    }
    Ok(places)
}

/// A member's plans with their kernels, and its graph for a machine with no GPU.
fn copy_decoder(built: &Built, member: Member, to: &Path) -> Result<()> {
    let plans = built.plans.iter().filter(|plan| plan.member == member);
    let graph = built.graph(member);
    let mut all = Vec::from_iter(
        plans
            .map(|plan| built.folder.join(&plan.name))
            .chain([graph.clone()]),
    );
    let beside = |file: &PathBuf| [Manifest::path_for(file), plan::compiled_kernels(file)];
    all.extend(all.clone().iter().flat_map(beside));
    if graph.exists() {
        all.extend(
            Model::load(&graph)?
                .source_paths()
                .skip(1)
                .map(|side| graph.with_file_name(files::name_of(side))),
        );
    }
    for file in all.iter().filter(|file| file.exists()) {
        let copy = to.join(file.strip_prefix(&built.folder)?);
        files::create_dir(files::folder_of(&copy))?;
        fs::copy(file, &copy).with_context(|| format!("cannot copy {}", file.display()))?;
    }
    Ok(())
}
