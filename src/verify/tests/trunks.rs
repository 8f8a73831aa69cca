//! Twins that may not share a trunk.

use super::*;
use crate::onnx::Node;
use crate::passes::record::Record;
use crate::verify::checks::claims::{Facts, settle};
use crate::verify::checks::twins;
use crate::verify::evidence::graphs::Graphs;

fn pair_of(limited: &Model, noclip: &Model) -> [Model; 2] {
    let ([limited, _], [_, noclip]) = (ordinary(limited), ordinary(noclip));
    [limited, noclip]
}

fn then(op: &str, constant: f32) -> Model {
    decoder(vec![latent()], |patch| {
        let constant = patch.scalar("constant", constant);
        let changed = patch.op(op, &["latent", &constant]);
        upsampled(patch, &changed, HOP)
    })
}

fn difference(twins: [Model; 2]) -> Option<String> {
    let graphs = Graphs::of(&subject_of(twins).decoders.unwrap());
    graphs.unwrap().unwrap().trunk_difference
}

/// As another tool would leave it: with names of its own, and no record of the graft.
fn from_another_tool(model: &mut Model, prefix: &str) {
    let graph = &mut model.graph;
    let made = graph
        .node
        .iter()
        .flat_map(Node::outputs)
        .chain(graph.stored());
    let inner = made.filter(|name| graph.output.iter().all(|it| it.name() != *name));
    let names = inner.map(|name| (name.to_owned(), format!("{prefix}{name}")));
    graph.rename(&names.collect());
    graph
        .node
        .iter_mut()
        .for_each(|node| node.doc_string = None);
    assert!(Record::find(graph).is_none());
}

#[test]
fn a_pair_from_another_tool_passes_with_harmless_nodes_and_other_names() {
    let spelled_out = decoder(vec![latent()], |patch| {
        let copy = patch.op("Identity", &["latent"]);
        let cast = patch.op_with(
            "Cast",
            &[&copy],
            [Attribute::int("to", DataType::F32.0.into())],
        );
        let kept = patch.op("Dropout", &[&cast]);
        let two = patch.op_with("Constant", &[], [Attribute::float("value_float", 2.0)]);
        let doubled = patch.op("Mul", &[&two, &kept]);
        let kernel = weights(patch, &[4, 2, HOP as i64], 0.4);
        let attributes = [
            Attribute::int("group", 1),
            Attribute::ints("strides", &[HOP as i64]),
        ];
        let audio = patch.op_with("ConvTranspose", &[&doubled, &kernel], attributes);
        patch.op("Identity", &[&audio])
    });
    let plain = then("Mul", 2.0);
    assert_eq!(difference(pair_of(&plain, &spelled_out)), None);
    let mut twins = pair_of(&spelled_out, &plain);
    from_another_tool(&mut twins[0], "a/");
    from_another_tool(&mut twins[1], "b/");
    let run = verified(twins);
    assert_passes(&run);
    assert_has(&run, Status::Pass, "twins.trunk");
    assert_has(&run, Status::Pass, "tail.exact-host");
}

/// Mutes `value` in a call of exactly 100 latents, which no case has.
fn gated(patch: &mut Patch, value: &str) -> String {
    let (size, muted) = (
        patch.op("Size", &["latent"]),
        patch.constant("muted", TensorProto::from_i64(&[], &[400])),
    );
    let is_muted = patch.op("Equal", &[&size, &muted]);
    let zero = patch.scalar("zero", 0.0);
    patch.op("Where", &[&is_muted, &zero, value])
}

#[test]
fn a_difference_that_no_case_shows_fails() {
    let with_gate = decoder(vec![latent()], |patch| {
        let latent = gated(patch, "latent");
        upsampled(patch, &latent, HOP)
    });
    let run = verified(pair_of(&with_gate, &plain_decoder()));
    assert_eq!(with_status(&run, Status::Fail), ["twins.trunk"]);
    assert!(assert_has(&run, Status::Fail, "twins.trunk").contains("t/Where"));
    assert_eq!(
        run.claims[1].to_string(),
        "The two decoders differ in more than the limiter: twins.trunk failed"
    );
}

#[test]
fn a_gate_after_the_last_shared_layer_is_a_difference() {
    let with_gate = decoder(vec![latent()], |patch| {
        let audio = upsampled(patch, "latent", HOP);
        gated(patch, &audio)
    });
    let mut twins = pair_of(&with_gate, &plain_decoder());
    assert!(difference(twins.clone()).is_some());
    from_another_tool(&mut twins[0], "a/");
    assert!(difference(twins).unwrap().contains("also reads \"latent\""));
}

#[test]
fn another_operator_constant_or_rounding_is_a_difference() {
    let why = difference(pair_of(&then("Mul", 2.0), &then("Div", 0.5))).unwrap();
    assert!(why.contains("t/Mul") && why.contains("t/Div"), "{why}");
    let why = difference(pair_of(&then("Min", 30.0), &then("Min", 1e9))).unwrap();
    assert!(why.contains("constant"), "{why}");
    let rounded = decoder(vec![latent()], |patch| {
        let narrow = patch.cast("latent", DataType::F16);
        let wide = patch.cast(&narrow, DataType::F32);
        upsampled(patch, &wide, HOP)
    });
    assert!(difference(pair_of(&rounded, &plain_decoder())).is_some());
}

#[test]
fn two_draws_of_noise_are_not_one() {
    let [one, two] = [0, 1].map(|second| {
        decoder(vec![latent()], |patch| {
            let draws = [(); 2].map(|()| patch.op("RandomNormalLike", &["latent"]));
            let noise = patch.op("Sub", &[&draws[0], &draws[second]]);
            upsampled(patch, &noise, HOP)
        })
    });
    assert_eq!(difference(ordinary(&two)), None);
    assert!(difference(pair_of(&one, &two)).is_some());
}

#[test]
fn plans_without_graphs_are_not_said_to_share_a_trunk() {
    let mut checks = verified(ordinary(&plain_decoder())).checks;
    checks.retain(|check| &*check.id != "twins.trunk");
    checks.push(twins::trunk(None));
    let mut run = Run {
        checks,
        ..Run::default()
    };
    settle(
        &mut run,
        Facts {
            has_decoders: true,
            ..Facts::default()
        },
    );
    assert!(
        assert_has(&run, Status::Fail, "run.claims")
            .contains("It is not shown that the two decoders differ only in the limiter")
    );
}

#[test]
fn a_silent_twin_fails_although_both_add_noise() {
    let scaled = |gain| {
        decoder(vec![latent()], |patch| {
            let (audio, gain) = (upsampled(patch, "latent", HOP), patch.scalar("gain", gain));
            let noise = patch.op_with(
                "RandomNormalLike",
                &[&audio],
                [Attribute::float("scale", 1e-3)],
            );
            let dithered = patch.op("Add", &[&audio, &noise]);
            patch.op("Mul", &[&dithered, &gain])
        })
    };
    assert_has(
        &verified(pair_of(&scaled(0.0), &scaled(1.0))),
        Status::Fail,
        "codec.exact-host",
    );
}

#[test]
fn a_wrong_state_output_fails() {
    let run = verified(pair_of(&with_a_cache(0.0), &with_a_cache(1.0)));
    assert!(assert_has(&run, Status::Fail, "twins.outputs").contains("next_cache"));
}

/// A causal decoder that keeps its last two latents, times `kept`.
pub fn with_a_cache(kept: f32) -> Model {
    let cache = |name| binding(name, DataType::F32, &[1, 4, 2]);
    let mut source = Model::blank("cached", 17, vec![latent(), cache("cache")]);
    let mut patch = Patch::new(&source, "t/");
    let (joined, kept) = (
        patch.concat(&["cache", "latent"], 2),
        patch.scalar("kept", kept),
    );
    let latest = patch.slice(&joined, 2, -2, i64::MAX);
    let next = patch.op("Mul", &[&latest, &kept]);
    patch.bind(&next, "next_cache");
    let (kernel, bias) = (
        weights(&mut patch, &[4, 4, 3], 0.4),
        patch.scalar("bias", 0.3),
    );
    let mixed = patch.op("Conv", &[&joined, &kernel]);
    let biased = patch.op("Add", &[&mixed, &bias]);
    let active = patch.op("Relu", &[&biased]);
    let audio = upsampled(&mut patch, &active, HOP);
    patch.bind(&audio, "audio");
    patch.outputs = vec![
        binding("audio", DataType::F32, &[1, 2, -1]),
        cache("next_cache"),
    ];
    patch.apply(&mut source).unwrap();
    source
}
