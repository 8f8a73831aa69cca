//! Each part of a step graph's state is spoilt in turn, and the checks must notice.

use super::*;
use crate::onnx::Node;
use crate::passes::sequence::Passes;
use crate::passes::step;
use crate::time::Inputs;

/// With a convolution's past, a residual that is held back, a mirrored end and a running sum.
fn source() -> Model {
    decoder(vec![latent()], |patch| {
        let branch = convolved(patch, "latent", [4, 4], [3, 2]);
        let sum = patch.op("Add", &["latent", &branch]);
        let pads = patch.ints(&[0, 0, 0, 0, 0, 2]);
        let padded = patch.op_with("Pad", &[&sum, &pads], [Attribute::text("mode", "edge")]);
        let (mixed, axis) = (
            convolved(patch, &padded, [4, 4], [2, 0]),
            TensorProto::from_i64(&[], &[2]),
        );
        let axis = patch.constant("axis", axis);
        let sums = patch.op("CumSum", &[&mixed, &axis]);
        let waves = patch.op("Sin", &[&sums]);
        upsampled(patch, &waves, HOP)
    })
}

fn stepped(source: &Model) -> Model {
    let inputs = Inputs::declared(&source.graph, 1, |_| true);
    let passes = Passes {
        tail: Some(graft::Options::default()),
        steps: Some(step::Options::for_any_runtime(inputs)),
        ..Passes::default()
    };
    passes.apply(source, ..).unwrap().0
}

fn passes(source: &Model, steps: Model) -> bool {
    let mut subject = subject_of(ordinary(source));
    subject.decoders.as_mut().unwrap().steps = Some(Runnable::of_model(steps));
    verified_with(&subject, &Selection::default()).is_ok_and(|run| run.passed())
}

/// `change` takes what the node would have given.
fn changed_after(
    model: &Model,
    node: &Node,
    change: impl FnOnce(&mut Patch, &str) -> String,
) -> Model {
    let (mut patch, mut model) = (Patch::new(model, "mutant/"), model.clone());
    let inputs = Vec::from_iter(node.inputs());
    let own = patch.op_with(node.op_type(), &inputs, node.attribute.clone());
    let changed = change(&mut patch, &own);
    patch.bind(&changed, node.output_at(0));
    patch.apply(&mut model).unwrap();
    model
}

#[test]
fn no_part_of_the_state_can_be_lost_or_drift_unnoticed() {
    let (source, steps) = (source(), stepped(&source()));
    assert!(passes(&source, steps.clone()));
    let parts = Vec::from_iter(
        steps
            .graph
            .nodes_of("Slice")
            .filter(|it| it.input_at(0) == "step_state"),
    );
    assert_eq!(parts.len(), 5);
    for (node, factor) in parts
        .into_iter()
        .flat_map(|node| [(node, 0.0), (node, 0.99)])
    {
        let mutant = changed_after(&steps, node, |patch, own| {
            let factor = patch.scalar("factor", factor);
            patch.op("Mul", &[own, &factor])
        });
        assert!(!passes(&source, mutant), "{} times {factor}", node.label());
    }
}

#[test]
fn no_wrong_position_or_end_survives() {
    let (source, steps) = (source(), stepped(&source()));
    for input in [step::POSITION_INPUT, step::END_INPUT] {
        let node = steps
            .graph
            .node
            .iter()
            .find(|it| it.input_at(0) == input)
            .unwrap();
        for by in [-1, 1] {
            let mutant = changed_after(&steps, node, |patch, own| {
                patch.op_ints("Add", own, &[&[by]])
            });
            assert!(!passes(&source, mutant), "{input} {by}");
        }
    }
}

#[test]
fn a_step_whose_limiter_only_clips_fails() {
    let (source, mut steps) = (source(), stepped(&source()));
    let mut patch = Patch::new(&steps, "mutant/");
    let needed = steps
        .graph
        .nodes_of("Where")
        .find(|it| it.name() == "lim/Where")
        .unwrap();
    let ones = patch.op("Div", &[needed.input_at(1), needed.input_at(1)]);
    let ones = patch.op("Where", &[needed.input_at(0), &ones, needed.input_at(2)]);
    patch.bind(&ones, needed.output_at(0));
    patch.apply(&mut steps).unwrap();
    assert!(!passes(&source, steps));
}
