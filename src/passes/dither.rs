//! Removes the noise that SAME-S adds to its input, so that two decodes agree.

use crate::onnx::{Changes, Index, Model, Node, Patch};
use anyhow::{Context, Result, bail, ensure};

/// SAME-S scales its noise by 0.001. Louder noise is a model's sampling, and part of its sound.
const LOUDEST_DITHER: f64 = 0.01;

/// Fails if a random operator would remain.
pub fn remove(model: &mut Model) -> Result<Changes> {
    let index = Index::new(&model.graph);
    let mut patch = Patch::new(model, "deterministic/");
    if let Some(node) = model.enclosed_nodes().find(|node| node.is_random()) {
        bail!("cannot remove {}, which is inside an If or Loop body or a local function", node.label());
    }
    for noise in model.graph.node.iter().filter(|node| node.is_random()) {
        let (add, clean) = added_back(&index, noise)
            .with_context(|| format!("{} is not dither that can be removed", noise.label()))?;
        let passed_on = patch.op("Identity", &[clean]);
        patch.bind(&passed_on, add.output_at(0));
    }
    patch.apply(model)
}

/// Follows `RandomNormalLike(x)` through its scaling to the Add onto `x`; returns that and `x`.
fn added_back<'a>(index: &Index<'a>, noise: &'a Node) -> Result<(&'a Node, &'a str)> {
    ensure!(noise.is("RandomNormalLike"), "expected RandomNormalLike, found {}", noise.op_type());
    let origin = |tensor| index.source_through(tensor, &["Cast", "Identity"]);
    let (mut node, mut level) = (noise, 1.0);
    loop {
        let tensor = node.output_at(0);
        let readers = index.consumers(tensor).len();
        node = index
            .only_consumer(tensor)
            .with_context(|| format!("expected one consumer of {tensor:?}, found {readers}"))?;
        match node.standard_op() {
            "Mul" => level *= node.input.iter().find_map(|factor| largest_magnitude(index, factor)).unwrap_or(1.0),
            "Cast" | "Identity" => {}
            "Add" => {
                let clean = node.input_at(usize::from(node.input_at(0) == tensor));
                let shaped_like = noise.input_at(0);
                ensure!(
                    origin(clean) == origin(shaped_like),
                    "expected {} to add it to {shaped_like:?}, found {clean:?}",
                    node.label()
                );
                ensure!(
                    level <= LOUDEST_DITHER,
                    "expected constant factors of at most {LOUDEST_DITHER} before {}, found {}",
                    node.label(),
                    level as f32
                );
                return Ok((node, clean));
            }
            _ => bail!("expected Mul nodes and then an Add, found {}", node.label()),
        }
    }
}

fn largest_magnitude(index: &Index, constant: &str) -> Option<f64> {
    index.constant(constant)?.values().ok()?.into_iter().map(f64::abs).reduce(f64::max)
}
