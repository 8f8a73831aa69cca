//! One call of the builder.

use super::kernels::{self, ProfileKernels};
use super::library::c_path;
use super::shim::Sink;
use super::{Targets, TensorRt, is_rtx_target, messages, shim};
use crate::backend::profile::Profile;
use crate::backend::stage;
use crate::cancel::Cancel;
use crate::files::{self, AtomicFile};
use crate::onnx::{Graph, Model};
use crate::progress;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;

/// Engines are always strongly typed: precision is a property of the graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BuildOptions {
    pub tf32: bool,
    pub workspace_bytes: Option<u64>,
    pub optimization_level: Option<u8>,
    /// Zero by default: branches that run side by side each need their own scratch.
    pub max_aux_streams: u8,
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self {
            tf32: true,
            workspace_bytes: None,
            optimization_level: None,
            max_aux_streams: 0,
        }
    }
}

/// TensorRT-RTX's name for the GPU that is present, whatever its compute capability.
const CURRENT_GPU: i32 = 1;

/// Past some tens of gigabytes, TensorRT-RTX leaves most scratch out of its figure, and logs this.
const ALLOCATES_AS_IT_RUNS: &str = "Enable Runtime Tensor Allocation";

pub struct Built {
    /// Per profile, as the builder reports it.
    pub scratch_bytes: Vec<Option<u64>>,
    profiles: Vec<Profile>,
    log: Vec<String>,
}

impl Built {
    /// Per profile, or empty if the builder gave no list. `graph` is the one that it read.
    pub fn kernels(&self, graph: &Graph) -> Vec<ProfileKernels> {
        kernels::from_log(&self.log, graph, &self.profiles)
    }
}

/// # Safety
/// `cancel` must point to a `Cancel`, and `name` must be a C string.
unsafe extern "C" fn phase(
    cancel: *const c_void,
    name: *const c_char,
    done: i32,
    steps: i32,
) -> bool {
    // SAFETY: the caller's contract.
    let (cancel, name) = unsafe {
        (
            &*cancel.cast::<Cancel>(),
            CStr::from_ptr(name).to_string_lossy(),
        )
    };
    progress::step(
        format_args!("TensorRT: {name}"),
        done.max(0) as usize,
        steps.max(0) as usize,
    );
    !cancel.is_cancelled()
}

impl TensorRt {
    /// Writes a plan to `plan`, which the caller commits. TensorRT-RTX has no timing cache.
    pub fn build(
        &self,
        graph: &Path,
        profiles: &[Profile],
        targets: &Targets,
        options: &BuildOptions,
        timing_cache: Option<&Path>,
        plan: &AtomicFile,
    ) -> Result<Built> {
        let (mut names, mut ranges) = (Vec::new(), Vec::new());
        for (number, profile) in (0..).zip(profiles) {
            for name in profile.min.0.keys() {
                let [Some(min), Some(opt), Some(max)] = profile.bounds().map(|it| it.0.get(name))
                else {
                    continue;
                };
                let [min, opt, max] =
                    [min, opt, max].map(|it| shim::Shape::new(it.iter().copied()));
                let input = CString::new(name.as_str())?;
                ranges.push(shim::Range {
                    profile: number,
                    input: input.as_ptr(),
                    bounds: [min?, opt?, max?],
                });
                names.push(input);
            }
        }
        let onnx_path = c_path(graph)?;
        let target = |sm: &u32| match is_rtx_target(sm) {
            true => *sm as i32,
            false => CURRENT_GPU,
        };
        let targets: Vec<i32> = targets.0.iter().map(target).collect();
        let old_timings = timing_cache
            .and_then(|path| std::fs::read(path).ok())
            .unwrap_or_default();
        let (mut plan_file, mut new_timings) = (plan.file(), Vec::new());
        let (mut plan_sink, mut timing_sink) =
            (Sink::new(&mut plan_file), Sink::new(&mut new_timings));
        let cancel = Cancel::of_this_thread();
        let mut request = shim::Build {
            onnx_path: onnx_path.as_ptr(),
            ranges: ranges.as_ptr(),
            range_count: ranges.len(),
            profile_count: profiles.len() as i32,
            targets: targets.as_ptr(),
            target_count: targets.len(),
            workspace_bytes: options
                .workspace_bytes
                .map_or(-1, |bytes| bytes.min(i64::MAX as u64) as i64),
            optimization_level: options.optimization_level.map_or(-1, i32::from),
            max_aux_streams: options.max_aux_streams.into(),
            tf32: options.tf32,
            only_measures: false,
            timing_cache: if old_timings.is_empty() {
                std::ptr::null()
            } else {
                old_timings.as_ptr().cast()
            },
            timing_cache_size: old_timings.len(),
            may_replace_timing_cache: timing_cache
                .is_none_or(|path| path.extension().is_some_and(|it| it == "cache")),
            phase,
            cancel: (&raw const cancel).cast(),
            write: Sink::write,
            plan_sink: (&raw mut plan_sink).cast(),
            timing_cache_sink: (&raw mut timing_sink).cast(),
        };
        let run = |request: &shim::Build| {
            // SAFETY: everything that `request` points to outlives the call, with the lengths given.
            messages::during_build(&stage::TENSORRT_BUILD, || unsafe {
                (self.shim.build)(request)
            })
        };
        let (built, log) = run(&request);
        let mut scratch_bytes = scratch_from_log(&log.notes, profiles.len().max(1));
        if built
            && log
                .notes
                .iter()
                .any(|note| note.contains(ALLOCATES_AS_IT_RUNS))
        {
            log::warn!(
                "a profile needs so much scratch that the engine allocates it while it runs, and so runs without CUDA graphs"
            );
            let mut nowhere = std::io::sink();
            let mut discarded = Sink::new(&mut nowhere);
            (request.only_measures, request.plan_sink) = (true, (&raw mut discarded).cast());
            scratch_bytes = scratch_from_log(&run(&request).1.notes, profiles.len().max(1));
        }
        cancel.check()?;
        plan_sink.outcome.context("cannot write the plan")?;
        let advice = self
            .unseen_resources
            .as_ref()
            .map_or(String::new(), |folder| {
                format!(
                    "; its builder needs {} on LD_LIBRARY_PATH when the process starts",
                    folder.display()
                )
            });
        ensure!(
            built,
            "{} cannot build {}: {}{advice}",
            self.version,
            graph.display(),
            with_nodes_named(log.reason(), graph)
        );
        if let Some(path) = timing_cache.filter(|_| !new_timings.is_empty()) {
            files::write(path, new_timings)?;
        }
        Ok(Built {
            scratch_bytes,
            profiles: profiles.to_vec(),
            log: log.notes,
        })
    }
}

/// A plan cannot be loaded without a GPU, so the figures come from the builder's log.
fn scratch_from_log(notes: &[String], profiles: usize) -> Vec<Option<u64>> {
    let figure = |note: &String| {
        note.strip_prefix("Total Activation Memory:")?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let figures: Vec<Option<u64>> = notes.iter().filter_map(figure).map(Some).collect();
    match figures.len() == profiles {
        true => figures,
        false => vec![None; profiles],
    }
}

/// The parser gives a node by its place in the graph.
fn with_nodes_named(mut reason: String, graph: &Path) -> String {
    let nodes = Model::load(graph)
        .map(|it| it.graph.node)
        .unwrap_or_default();
    for (at, node) in nodes.iter().enumerate() {
        reason = reason.replace(
            &format!("parse #{at}:"),
            &format!("parse {}:", node.label()),
        );
    }
    reason.replace("parse #-1:", "parse the graph:")
}
