//! Reads a folder's index, and makes one for a folder that has none.
//!
//! Such a folder is of format 1, or is a copy of some files. Its plans are known by their names, and
//! its verdicts are in `verdicts.json` or, before that, in its report. Nothing is written here until
//! the index is saved, so a read-only folder opens too.

use super::index::{self, Index};
use super::manifest::Manifest;
use super::{FAILED_INPUTS, INDEX, LOCK, Member, Names, Overrides, earlier};
use crate::files;
use anyhow::Result;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const VERDICTS: &str = "verdicts.json";
/// Linked folders are followed, so the depth is bounded.
const MOST_DEPTH: usize = 4;

#[derive(Default, Deserialize)]
struct Verdicts {
    /// By form, and then by path.
    forms: BTreeMap<String, BTreeMap<String, Verdict>>,
    newest_sources: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
struct Verdict {
    sha256: String,
    passed: bool,
}

impl Index {
    pub fn load(folder: &Path) -> Result<Self> {
        let mut index = match folder.join(INDEX) {
            file if file.exists() => files::load_json(&file, "folder's index", index::FORMAT)?,
            _ => Self::migrated(folder)?,
        };
        index.folder = folder.into();
        index.forget_what_was_removed();
        Ok(index)
    }

    /// For a run that will record its own verdicts. A damaged index vouches for nothing, but that of
    /// a newer release is left alone.
    pub fn to_update(folder: &Path) -> Result<Self> {
        let is_newer =
            |index: serde_json::Value| index["format"].as_u64() > Some(index::FORMAT.into());
        let has_newer = || {
            files::load_json(&folder.join(INDEX), "folder's index", u32::MAX).is_ok_and(is_newer)
        };
        let mut index = match Self::load(folder) {
            Err(_) if !has_newer() => Self::empty(folder),
            index => index?,
        };
        index.note_plans();
        Ok(index)
    }

    /// Then removes what it no longer refers to.
    pub fn save(&mut self) -> Result<()> {
        self.write()?;
        _ = std::fs::remove_file(self.folder.join(VERDICTS));
        let needed = self
            .failed_inputs
            .values()
            .flat_map(|failed| failed.files());
        let needed =
            BTreeSet::from_iter(needed.map(|file| self.folder.join(files::folder_of(file))));
        let is_ours =
            |name: String| name.len() == 64 && name.bytes().all(|it| it.is_ascii_hexdigit());
        for kept in files::entries(&self.folder.join(FAILED_INPUTS)) {
            if is_ours(files::name_of(&kept)) && !needed.contains(&kept) {
                _ = std::fs::remove_dir_all(kept);
            }
        }
        _ = std::fs::remove_dir(self.folder.join(FAILED_INPUTS));
        Ok(())
    }

    fn migrated(folder: &Path) -> Result<Self> {
        let (mut index, runs) = (Self::empty(folder), earlier::runs(folder));
        index.note_plans();
        let stored = folder.join(VERDICTS);
        let stored = stored
            .exists()
            .then(|| files::load_json::<Verdicts>(&stored, "record of verdicts", 1));
        let stored = stored.transpose()?;
        for built in index.forms() {
            let Ok(spec) = built.spec(&Overrides::default()) else {
                continue;
            };
            let form = built.names.to_string();
            let run = runs.iter().find(|run| run.name == form);
            // A verdict did not name its windows, but the report does.
            let had_other_windows = stored.is_some()
                && run.is_some_and(|run| run.has_other_decoder_windows(&spec.codec));
            for (path, file) in index
                .files
                .clone()
                .iter()
                .filter(|(_, file)| file.names == built.names.of_member(file.member))
            {
                let passed = match &stored {
                    Some(stored) => {
                        let verdict = stored.forms.get(&form).and_then(|files| files.get(path));
                        verdict
                            .filter(|it| it.sha256 == file.sha256)
                            .map(|it| it.passed)
                    }
                    None => run.and_then(|run| run.verdict_on(&file.sha256)),
                };
                if let Some(passed) = passed.filter(|&passed| !(passed && had_other_windows)) {
                    index.record(path, &spec, passed, true);
                }
            }
        }
        index.newest_sources = stored.unwrap_or_default().newest_sources;
        Ok(index)
    }

    /// Adds each plan that has one of the pipeline's names, and its codec's graphs.
    fn note_plans(&mut self) {
        for path in self.plans_on_disk() {
            let Some((names, member)) = Names::of_plan(&path) else {
                continue;
            };
            let graphs = Member::ALL.map(|member| (names.graph(member), member));
            let graphs = graphs
                .into_iter()
                .filter(|(_, own)| !own.is_limited() || member == *own);
            for (path, member) in [(path, member)].into_iter().chain(graphs) {
                let file = self.folder.join(&path);
                if !self.files.contains_key(&path) && is_there(&file) {
                    let sha256 = Manifest::load(&file).unwrap_or_default().file.sha256;
                    self.note_file(&path, &names, member, &sha256);
                }
            }
        }
    }

    /// A plan that is gone with its manifest was removed on purpose, unless its graph is left with no
    /// plan at all.
    fn forget_what_was_removed(&mut self) {
        let (folder, all) = (&self.folder, self.files.clone());
        self.files.retain(|path, file| {
            let graph = file.names.graph(file.member);
            let mut others = all.iter().filter(|(other, it)| {
                **other != graph && (&it.names, it.member) == (&file.names, file.member)
            });
            is_there(&folder.join(path))
                || is_there(&folder.join(&graph))
                    && !others.any(|(other, _)| is_there(&folder.join(other)))
        });
    }

    /// Every plan by its own file or by its manifest.
    pub fn plans_on_disk(&self) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        find_plans(&self.folder, "", &mut found);
        found
    }
}

fn is_there(file: &Path) -> bool {
    file.exists() || Manifest::path_for(file).exists()
}

fn find_plans(folder: &Path, prefix: &str, found: &mut BTreeSet<String>) {
    for path in files::entries(folder) {
        let name = format!("{prefix}{}", files::name_of(&path));
        let plan = name.strip_suffix(".json").unwrap_or(&name);
        // A folder with a lock of its own is another run's output.
        if path.is_dir() && !path.join(LOCK).exists() && prefix.matches('/').count() < MOST_DEPTH {
            find_plans(&path, &format!("{name}/"), found);
        } else if plan.ends_with(".trt") {
            found.insert(plan.into());
        }
    }
}
