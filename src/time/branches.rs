//! Takes the branch of each If whose condition is the same at every length. PyTorch writes one for a
//! `squeeze` of an axis whose size it does not know.

use super::inputs::Inputs;
use super::scope::{Along, Scope};
use crate::onnx::{Model, Node, Patch};
use std::borrow::Cow;

/// An If hides the shapes after it, so each round may decide only one.
const MOST_ROUNDS: usize = 32;

pub fn decided<'m>(model: &'m Model, inputs: &Inputs, along: Along) -> Cow<'m, Model> {
    let mut model = Cow::Borrowed(model);
    for _ in 0..MOST_ROUNDS {
        if model.graph.nodes_of("If").next().is_none() {
            break;
        }
        let (scope, mut patch) = (
            Scope::new(&model.graph, inputs, along),
            Patch::new(&model, ""),
        );
        let taken = |node: &Node| {
            let name = match scope.sizes.integers(node.input_at(0))?[..] {
                [0] => "else_branch",
                _ => "then_branch",
            };
            node.attribute(name)?.g.clone()
        };
        for (node, body) in model
            .graph
            .nodes_of("If")
            .filter_map(|it| Some((it, taken(it)?)))
        {
            patch.nodes.extend(body.node);
            patch.initializers.extend(body.initializer);
            for (result, name) in body.output.iter().zip(&node.output) {
                patch.pass_on(result.name(), name);
            }
        }
        drop(scope);
        if !patch.apply_if_any(model.to_mut()).unwrap_or(false) {
            break;
        }
    }
    model
}
