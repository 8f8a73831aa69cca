//! Checks on one model alone: it repeats itself, keeps no state, depends on its input, and as an
//! engine computes what its graph does.

use super::against_graph;
use crate::report::{Check, Part, Test};
use crate::verify::evidence::behaviour::Behaviour;

pub fn checks(part: Part, found: &Behaviour) -> Vec<Check> {
    let id = |test: Test| test.of(part, found.profile);
    let repeatable = id(Test::Repeatable).count(found.repeated).on_failure(|| {
        "two runs on one input differ; the command `graft`, with `--deterministic`, removes SAME-S's dither"
            .into()
    });
    let stateless = match found.after_short_call {
        Some(differing) => id(Test::LongShortLong).count(differing).on_failure(|| {
            "the same input gives another output after a shorter one has run".into()
        }),
        None => id(Test::LongShortLong).skipped("the input has only one shape"),
    };
    let dependent = match found.on_other_input {
        Some(differing) => id(Test::InputDependent)
            .count(differing)
            .on_failure(|| "two different inputs give the same output".into()),
        None => id(Test::InputDependent).skipped("no second input can be made by reversing one"),
    };
    let matches_graph = found.on_cpu.as_ref().map(|on_cpu| match on_cpu {
        Ok(graph) => against_graph::check(part, found.profile, graph, &found.output),
        // A graph that needs a plugin, for one, runs only as an engine.
        Err(reason) => id(Test::MatchesGraph).skipped(format!("on the CPU: {reason}")),
    });
    [repeatable, stateless, dependent]
        .into_iter()
        .chain(matches_graph)
        .collect()
}
