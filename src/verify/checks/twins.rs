//! The limited decoder is held to its twin's audio, which means something only if they share a trunk.

use crate::report::{Check, Test};
use crate::verify::evidence::graphs::Graphs;
use crate::verify::evidence::limited::{Limited, SharedOutput};

/// Two builds are not promised the same kernels.
const BETWEEN_ENGINES_DB: f64 = -25.0;

/// No number of calls shows that two trunks are the same, so nothing covers the skip.
pub fn trunk(graphs: Option<&Graphs>) -> Check {
    let id = Test::Trunk.id();
    let Some(Graphs {
        trunk_difference, ..
    }) = graphs
    else {
        return id.skipped("a plan has come without its graph, so there is nothing to compare");
    };
    let found = trunk_difference.as_deref();
    id.count(found.iter().len()).on_failure(|| {
        format!(
            "the trunks differ: {}; graft both twins from one decoder",
            found.unwrap_or_default()
        )
    })
}

/// None if the twins share no further output.
pub fn outputs(limited: &Limited, are_engines: bool) -> Option<Check> {
    let agrees = |output: &SharedOutput| {
        output.is_identical || are_engines && output.error_db <= BETWEEN_ENGINES_DB
    };
    let differing = Vec::from_iter(limited.shared_outputs.iter().filter_map(|(case, outputs)| {
        let name = &outputs.iter().find(|output| !agrees(output))?.name;
        Some(format!("{name:?} differs on {case:?}"))
    }));
    let check = Test::Outputs.id().count(differing.len());
    (!limited.shared_outputs.is_empty()).then(|| check.on_failure(|| differing[0].clone()))
}
