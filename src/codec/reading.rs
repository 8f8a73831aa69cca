//! Readies a model that no run of the pipeline has read: a lone graph, or an older folder's.

use crate::artifacts::manifest::Manifest;
use crate::artifacts::{CodecSpec, Kind, Reading};
use crate::backend::{Backend, GraphSource, Runnable};
use crate::onnx::Node;
use crate::passes::noise;
use crate::time::Noise;
use anyhow::Result;

/// An engine that is built already keeps its random operators.
fn runs_its_plan(model: &Runnable, backend: &dyn Backend) -> bool {
    backend.runs_engines() && model.plan.is_some()
}

/// Gives the spec what the model's manifest or its graph shows, unless it has that.
pub fn complete(
    spec: &mut CodecSpec,
    kind: Kind,
    model: &Runnable,
    backend: &dyn Backend,
) -> Result<()> {
    if spec.reading(kind).is_some() {
        return Ok(());
    }
    let stored = model.path_on(backend).and_then(Manifest::of_intact);
    let noise = if runs_its_plan(model, backend) {
        Noise::Redrawn
    } else {
        Noise::Placed
    };
    let reading = match (stored.and_then(|manifest| manifest.reading), &model.graph) {
        (Some(stored), _) => stored,
        (None, Some(graph)) => spec.read_from(kind, &graph.load()?, noise)?,
        (None, None) => Reading::without_a_graph(),
    };
    spec.accept(kind, reading);
    Ok(())
}

/// Noise that cannot be placed stays, and keeps its model to one call.
pub fn with_placed_noise(model: &Runnable, spec: &CodecSpec, kind: Kind) -> Result<Runnable> {
    let graph = model.graph.as_ref().map(GraphSource::load).transpose()?;
    let Some(mut graph) = graph.filter(|graph| graph.all_nodes().any(Node::is_random)) else {
        return Ok(model.clone());
    };
    let inputs = spec.time_inputs(kind, &graph.graph);
    Ok(
        match noise::place(&mut graph, &inputs, spec.most_batch(kind)) {
            Ok(()) => model.with_graph(GraphSource::Memory(Box::new(graph))),
            Err(error) => {
                log::warn!("{error:#}");
                model.clone()
            }
        },
    )
}

/// As a user's calls run it.
pub(super) fn as_run(
    model: &Runnable,
    spec: &CodecSpec,
    kind: Kind,
    backend: &dyn Backend,
) -> Result<Runnable> {
    match runs_its_plan(model, backend) {
        true => Ok(model.clone()),
        false => with_placed_noise(model, spec, kind),
    }
}
