use super::{grafted, noclip, tuned};
use crate::audio::distance::Distance;
use crate::backend::Sizing;
use crate::inspect::kernels::Costs;
use crate::onnx::{Attribute, DataType, Index, Model, Node, Patch};
use crate::passes::graft::Options;
use crate::passes::precision::{self, Precision};
use crate::passes::tuning::{self, Tuning};
use crate::passes::{dither, taps};
use crate::testing::*;

/// A stand-in in the precision that its name says, as the pipeline hands it to the tuning.
fn prepared(name: &str) -> Model {
    let mut model = stand_in(name);
    dither::remove(&mut model).unwrap();
    if name.contains("same-s") {
        precision::narrow_layers(&mut model, DataType::BF16, &|_| true, &[]).unwrap();
    }
    model
}

/// The kernels at 256 latents, and the scratch for that many.
fn built(name: &str, tuning: Tuning) -> (Costs, u64) {
    let model = tuned(&prepared(name), tuning);
    let (model, input, steps) = match name.contains("dec_") {
        true => (grafted(&model, Options::default()), "latent:1x256", 1),
        false => (model, "audio:1x2", 4096),
    };
    let sizing = Sizing::Lengths([steps, 256 * steps, 256 * steps]);
    let profiles = sizing.profiles(&model.graph).unwrap();
    kernels(&model, &profiles, &format!("{input}x{}", 256 * steps))
}

fn kernels_with<'c>(costs: &'c Costs, part: &str) -> Vec<(&'c str, Option<bool>)> {
    let kernels = costs.kernels.iter();
    let having = kernels.filter(|kernel| kernel.nodes.iter().any(|node| node.contains(part)));
    having.map(|it| (it.kind.as_str(), it.vectorised)).collect()
}

#[test]
fn tensorrt_fuses_every_attention_and_vectorises_what_prepares_it() {
    // SAME-L's two halves are a kernel each. The scratch is a ceiling, in MB.
    for (name, attentions, most_scratch) in [
        ("same-l/dec_fp16", 4, 24.4),
        ("same-l/enc_fp16", 4, 24.4),
        ("unfolded/same-l/dec_fp16", 4, 24.4),
        ("unfolded/same-l/dec_fp8", 4, 24.4),
        ("unfolded/same-l/enc_fp8", 4, 24.4),
        ("same-s/dec_bf16", 2, 23.0),
        ("same-s/enc_bf16", 2, 23.0),
        ("unfolded/same-s/dec_bf16", 2, 23.0),
        ("unfolded/same-s/dec_fp8", 2, 26.2),
        ("unfolded/same-s/enc_fp8", 2, 26.2),
    ] {
        let (costs, scratch) = built(name, Tuning::Fast);
        assert_eq!(costs.fused_attentions, attentions, "{name}");
        let norms = ["norm_q/Tanh", "norm_k/Tanh"].map(|norm| kernels_with(&costs, norm));
        let is_vectorised = |kernels: &Vec<(_, _)>| {
            kernels.len() >= 2 && kernels.iter().all(|it| it.1 == Some(true))
        };
        assert!(norms.iter().all(is_vectorised), "{name}: {norms:?}");
        assert!(scratch as f64 <= most_scratch * 1e6, "{name}: {scratch}");
    }
}

#[test]
fn tensorrt_stores_same_l_values_once_and_gates_inside_the_products() {
    let (costs, _) = built("same-l/dec_fp16", Tuning::Fast);
    let attentions = costs.kernels.iter().filter(|it| it.kind == "attention");
    let values: Vec<&str> = attentions
        .map(|kernel| kernel.reads.last().unwrap().tensor.as_str())
        .collect();
    assert!(
        values[0] == values[1] && values[1] != values[2],
        "{values:?}"
    );
    assert_eq!(kernels_with(&costs, "Sigmoid"), [("runtime_fusion", None)]);
}

#[test]
fn on_the_stand_ins_fast_is_within_45_db_of_exact() {
    for name in [
        "same-l/dec_fp16",
        "unfolded/same-l/dec_fp16",
        "same-s/dec_bf16",
        "unfolded/same-s/dec_bf16",
    ] {
        let source = prepared(name);
        let [exact, fast] = [Tuning::Exact, Tuning::Fast].map(|tuning| tuned(&source, tuning));
        assert!(
            tuning::matters(&source, Tuning::Fast) && !tuning::matters(&fast, Tuning::Fast),
            "{name}"
        );
        assert_eq!(tuning::found_in(&fast.graph), Some(Tuning::Fast));
        assert_ne!(tuning::found_in(&exact.graph), Some(Tuning::Fast));
        let [exact, fast] = [exact, fast].map(|model| grafted(&model, noclip()));
        for latents in [1, 9] {
            let decode = |model| run(model, [("latent", noise(&[1, 256, latents], 1))]).to_f64();
            let error = Distance::between(&decode(&exact), &decode(&fast)).error_to_signal_db();
            assert!(error.is_finite() && error < -45.0, "{name}: {error} dB");
        }
    }
}

#[test]
fn the_rotary_tables_are_unchanged_past_the_longest_profile() {
    let source = prepared("same-l/dec_fp16");
    let [exact, fast] = [Tuning::Exact, Tuning::Fast].map(|tuning| {
        let mut model = source.clone();
        tuning::apply(&mut model, tuning, 4).unwrap();
        let first = "/trunk/blocks/blocks.0/Cos";
        let node = match tuning {
            Tuning::Fast => format!("{first}/apart/ReduceMax"),
            _ => first.into(),
        };
        taps::add(&mut model, &[node]).unwrap();
        let inputs = named([("latent", noise(&[1, 256, 40], 1))]);
        open(&model).run(&inputs).unwrap().remove(1)
    });
    assert!(exact.shape() == [17 * 40, 1, 16] && exact == fast);
}

/// Attention in which `weigh` takes the scores to the weights.
fn attention(weigh: impl FnOnce(&mut Patch, &str) -> String) -> Model {
    let tensor = |name| binding(name, DataType::F32, &[1, 2, 8, 8]);
    model(
        17,
        ["q", "k", "v"].map(tensor).into(),
        tensor("y"),
        |patch| {
            let scores = patch.op("MatMul", &["q", "k"]);
            let weights = weigh(patch, &scores);
            patch.op("MatMul", &[&weights, "v"])
        },
    )
}

fn softmax(patch: &mut Patch, scores: &str, axis: i64) -> String {
    patch.op_with("Softmax", &[scores], [Attribute::int("axis", axis)])
}

#[test]
fn a_core_is_found_however_it_is_scaled_and_its_scale_moves_to_q() {
    let scaled = |op: &str, number: f32, is_first: bool| {
        attention(|patch, scores| {
            let number = patch.scalar("number", number);
            let mut inputs = [scores, &number];
            inputs.rotate_left(is_first.into());
            let scaled = patch.op(op, &inputs);
            softmax(patch, &scaled, 3)
        })
    };
    for source in [
        scaled("Div", 3.0, false),
        scaled("Mul", 0.3, false),
        scaled("Mul", 0.3, true),
        attention(|patch, scores| softmax(patch, scores, -1)),
    ] {
        let fast = tuned(&source, Tuning::Fast);
        let index = Index::new(&fast.graph);
        let softmax = fast.graph.node.iter().find(|node| node.is("Softmax"));
        let before = index.producer(softmax.unwrap().input_at(0)).unwrap();
        assert!(before.is("MatMul") && tuning::found_in(&fast.graph) == Some(Tuning::Fast));
        let inputs =
            [("q", 1), ("k", 2), ("v", 3)].map(|(it, seed)| (it, noise(&[1, 2, 8, 8], seed)));
        let [exact, fast] = [&source, &fast].map(|model| run(model, inputs.clone()).to_f64());
        let error = Distance::between(&exact, &fast).error_to_signal_db();
        assert!(error < -55.0, "{error} dB");
    }
}

#[test]
fn what_is_not_a_plain_core_is_left_alone() {
    let then_softmax = |op: &str, inputs: fn([&str; 2]) -> [&str; 2]| {
        attention(|patch, scores| {
            let number = patch.scalar("number", 2.0);
            let changed = patch.op(op, &inputs([scores, &number]));
            softmax(patch, &changed, -1)
        })
    };
    let mut tapped = attention(|patch, scores| softmax(patch, scores, -1));
    taps::add(&mut tapped, &["*Softmax".into()]).unwrap();
    for source in [
        then_softmax("Sub", |[scores, _]| ["q", scores]),
        then_softmax("Mul", |[scores, _]| [scores, "q"]),
        then_softmax("Div", |[scores, number]| [number, scores]),
        attention(|patch, scores| softmax(patch, scores, 2)),
        tapped,
    ] {
        assert!(!tuning::matters(&source, Tuning::Fast));
        assert!(tuned(&source, Tuning::Fast).graph == source.graph);
    }
}

#[test]
fn only_a_narrow_silu_gate_on_two_halves_is_split() {
    let split = |model: &Model| {
        let fast = tuned(model, Tuning::Fast);
        let is_gate = |node: &&Node| node.name().ends_with("/gate/MatMul");
        fast.graph.node.iter().filter(is_gate).count()
    };
    // The second block has a sine gate.
    let source = prepared("same-l/dec_fp16");
    assert_eq!(split(&source), 1);
    assert_eq!(split(&prepared("unfolded/same-l/dec_fp8")), 0);

    let mut wide = source.clone();
    precision::apply(&mut wide, Precision::Fp32).unwrap();
    assert_eq!(split(&wide), 0);

    let mut overlapping = source;
    let mut nodes = overlapping.graph.node.iter_mut();
    let gate = nodes.find(|node| node.name().ends_with("blocks.0/Slice_1"));
    let gate = gate.unwrap();
    gate.input[1] = gate.input[3].clone();
    assert_eq!(split(&overlapping), 0);
}
