//! A recipe's models for work that does not verify them, such as a decode.

use super::products::Products;
use super::{Pipeline, fallback};
use crate::artifacts::index::Index;
use crate::artifacts::{Member, folder};
use crate::backend::{Backend, Runnable};
use crate::codec::Models;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The subfolder for engines that such work has to build.
pub const SPARE_FOLDER: &str = "unverified";

impl Pipeline {
    /// The files in its folder if they are current, and otherwise new ones. On a GPU new engines go
    /// in `spare`, so that verified ones are never replaced.
    pub(crate) fn models(&self, members: &[Member], spare: &Path) -> Result<Models> {
        let (native, out, asked) = (&self.runtime.native, &self.out, self.spec()?);
        let mut locks = Vec::from_iter(folder::lock_to_read(out));
        let index = Index::to_update(out)?;
        let backend = match index.choose(&members[..1], |names| names.is_same_codec(&asked.names)) {
            Ok(built) => built.backend(members[0], &self.runtime),
            Err(_) => self.runtime.backend(),
        }?;
        let sources = self.sources();
        let spec = self.probed(&asked, members, &sources)?;
        let spec = fallback::recalled(&spec, members, &sources, out)?;
        let mut products = Products::prepare(&spec, members, &sources, out, false)?;
        sources.require_pins_used()?;
        if !self.unverified && products.has_failed(&index)? {
            return Err(index.refusal(&spec.names, true));
        }
        let read = products.source_paths().map(PathBuf::from);
        let read = read.chain(self.recipe_file().cloned()).collect();
        let runnables = if !backend.runs_engines() {
            products.build(&self.builder, native)?.runnables
        } else if let Some(current) = current_engines(&products, &index, &*backend) {
            current
        } else {
            let mut products = Products::prepare(&spec, members, &sources, spare, false)?;
            products.choose_targets(&self.builder, native, None)?;
            // `spare` may be the folder itself.
            locks.clear();
            locks.push(folder::lock(spare)?);
            products.save(&mut Index::to_update(spare)?, false)?;
            products.build(&self.builder, native)?.runnables
        };
        Ok(Models {
            name: spec.names.to_string(),
            spec,
            backend,
            runnables,
            sources: read,
            locks,
        })
    }
}

/// The pipeline's own engines, if its graphs are current and they were built from those for this
/// GPU.
fn current_engines(
    products: &Products,
    index: &Index,
    backend: &dyn Backend,
) -> Option<BTreeMap<Member, Runnable>> {
    products
        .iter()
        .all(|draft| draft.manifest.is_some())
        .then_some(())?;
    let members = &Vec::from_iter(products.iter().map(|draft| draft.member));
    let built = index
        .choose(members, |names| *names == products.spec.names)
        .ok()?;
    let current = |&member: &Member| {
        backend
            .check_runs(built.plan_for(member, backend)?.targets()?)
            .ok()?;
        let (name, _) = built.intact_file(member, backend).ok()?;
        let runnable = folder::runnable_at(&index.folder.join(name)).ok()?;
        runnable.graph.is_some().then_some((member, runnable))
    };
    members.iter().map(current).collect()
}
