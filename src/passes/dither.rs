//! Takes the noise out of a decoder, so that two decodes agree.

use super::noise::refuse_enclosed;
use crate::onnx::{Changes, Index, Model, Node, Patch};
use anyhow::{Context, Result, bail, ensure};

/// SAME-S scales its noise by 0.001. Louder noise is a model's sampling, and part of its sound.
const LOUDEST_DITHER: f64 = 0.01;

/// Removes noise such as SAME-S adds to its input. Fails if a random operator would remain.
pub fn remove(model: &mut Model) -> Result<Changes> {
    refuse_enclosed(model)?;
    let index = Index::new(&model.graph);
    let mut patch = Patch::new(model, "deterministic/");
    for noise in model.graph.node.iter().filter(|node| node.is_random()) {
        let (add, clean) = added_back(&index, noise)
            .with_context(|| format!("{} is not dither that can be removed", noise.label()))?;
        patch.pass_on(clean, add.output_at(0));
    }
    patch.apply(model)
}

/// Follows `RandomNormalLike(x)` through its scaling to the Add onto `x`; returns that and `x`.
fn added_back<'a>(index: &Index<'a>, noise: &'a Node) -> Result<(&'a Node, &'a str)> {
    ensure!(
        noise.is("RandomNormalLike"),
        "expected RandomNormalLike, found {}",
        noise.op_type()
    );
    let origin = |tensor| index.source_through(tensor, &["Cast", "Identity"]);
    let drawn =
        noise.float("scale").unwrap_or(1.0).abs() + noise.float("mean").unwrap_or(0.0).abs();
    let (mut node, mut level) = (noise, f64::from(drawn));
    loop {
        let tensor = node.output_at(0);
        let readers = index.consumers(tensor).len();
        node = index
            .only_consumer(tensor)
            .with_context(|| format!("expected one consumer of {tensor:?}, found {readers}"))?;
        let other = node.input_at(usize::from(node.input_at(0) == tensor));
        match node.standard_op() {
            "Mul" => level *= constant_factors(index, other),
            "Cast" | "Identity" => {}
            "Add" => {
                let shaped_like = noise.input_at(0);
                ensure!(
                    origin(other) == origin(shaped_like),
                    "expected {} to add it to {shaped_like:?}, found {other:?}",
                    node.label()
                );
                ensure!(
                    level <= LOUDEST_DITHER,
                    "expected noise that constants scale to at most {LOUDEST_DITHER} before {}, found {}",
                    node.label(),
                    level as f32
                );
                return Ok((node, other));
            }
            _ => bail!("expected Mul nodes and then an Add, found {}", node.label()),
        }
    }
}

/// The size of a constant, or of the constants in a product that the exporter did not fold.
fn constant_factors(index: &Index, tensor: &str) -> f64 {
    let size = |name: &str| {
        index
            .constant(name)?
            .values()
            .ok()?
            .into_iter()
            .map(f64::abs)
            .reduce(f64::max)
    };
    match index.written_by(tensor, "Mul") {
        Some(product) => product
            .input
            .iter()
            .filter_map(|factor| size(factor))
            .product(),
        None => size(tensor).unwrap_or(1.0),
    }
}
