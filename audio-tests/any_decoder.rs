//! `inspect`, `compare`, `transform` and `weights`.

use crate::graphs::{initializer, name_output};
use crate::support::*;
use serde_json::{Value, json};

const TIERS: [&str; 3] = ["int8", "fp8", "pot5"];
const VARIANTS: [(&str, &str); 2] = [
    ("same-l", "same-l/dec_fp16.onnx"),
    ("same-s", "same-s/dec_bf16.onnx"),
];

/// Both stand-ins in each tier, as `TIER/VARIANT/FILE`, with the report in `TIER/VARIANT.json`.
static QUANTISED: Shared = Shared::new(|folder| {
    folder.tone("take.wav", 0.5, 9000, 44_100, 2);
    let mut last = None;
    for (variant, file) in VARIANTS {
        for tier in TIERS {
            let ran = folder.ok(&format!(
                "weights fixtures/{file} --tier {tier} -o {tier}/{file} --wav take.wav --json"
            ));
            folder.write(&format!("{tier}/{variant}.json"), &ran.stdout);
            last = Some(ran);
        }
    }
    last.unwrap()
});

/// `b.onnx` is `a.onnx` with a bias of the second block zeroed.
fn with_two_graphs() -> Folder {
    let folder = Folder::new();
    folder.ok(&format!("transform {SAME_S} a.onnx --deterministic"));
    folder.edit("a.onnx", "b.onnx", |graph| {
        let bias = initializer(graph, "trunk.blocks.1.down.bias");
        bias.raw_data = Some(vec![0; bias.raw_data().len()].into());
    });
    folder
}

fn with_saved_tensors() -> Folder {
    let folder = with_two_graphs();
    folder
        .run("compare a.onnx a.onnx --tap '/enter/*' --save-inputs in.npy --save-outputs out.npz")
        .exits(0, &["3 tensors agree"]);
    folder
}

fn reports_by_tier(variant: &str) -> [Value; 3] {
    let folder = QUANTISED.folder();
    TIERS.map(|tier| folder.json(&format!("{tier}/{variant}.json")))
}

#[test]
fn inspect_explains_a_graph() {
    Folder::new().run(&format!("inspect {SAME_L}")).exits(
        0,
        &[
            "2 samel::diff_attn_swa",
            "2 blocks, width 128, 2 heads",
            "\"latent\" float32 [1, 256, latent_length]\n",
            "float32, bounded",
            "4096 frames for each latent",
            "2 latents of the past and 2 of the future",
            "8192 frames, before the limiter's",
        ],
    );
}

#[test]
fn inspect_settles_sizes_from_the_graphs_recipe() {
    let folder = Folder::new();
    let line = format!("inspect {SAME_L} --json --hash --shape latent:1x256x1292");
    let spec = &folder.ok(&line).json()["spec"];
    assert_eq!(spec["outputs"][0]["shape"], json!([1, 5_292_032, 2]));
    assert_eq!(spec["outputs"][0]["bytes"], 42_336_256);
    assert_eq!(spec["bytes"], folder.read(SAME_L).len());
}

#[test]
fn inspect_recognises_a_graft() {
    let folder = Folder::new();
    folder.ok(&format!("graft {SAME_L} g.onnx --ceiling 0.5"));
    folder
        .run("inspect g.onnx")
        .exits(0, &["the reference limiter, ceiling 0.5"]);
}

#[test]
fn compare_names_the_first_tap_where_two_graphs_part() {
    let ran = with_two_graphs().run("compare a.onnx b.onnx --tap '*/Add*' --json");
    let report = ran.exits(1, &[]).json();
    let first_apart = report["first_apart"].as_str().unwrap();
    assert!(first_apart.ends_with(".1/down/Add"), "{first_apart}");
    assert_eq!(report["tensors"][0]["agrees"], true);
}

#[test]
fn a_graph_agrees_with_its_saved_tensors() {
    with_saved_tensors()
        .run("compare a.onnx out.npz --tap '/enter/*' --inputs in.npy")
        .exits(0, &["3 tensors agree"]);
}

#[test]
fn another_graph_parts_from_the_saved_tensors() {
    with_saved_tensors()
        .run("compare b.onnx out.npz --inputs in.npy")
        .exits(1, &["first part at \"pcm\"", "would pass"]);
}

#[test]
fn a_lone_output_can_be_saved_as_npy() {
    let folder = with_two_graphs();
    folder.ok("compare a.onnx a.onnx --save-outputs out.npy");
    folder
        .run("compare a.onnx out.npy")
        .exits(0, &["1 tensors agree"]);
}

#[test]
fn outputs_are_compared_though_their_names_differ() {
    let folder = with_two_graphs();
    folder.edit("b.onnx", "b.onnx", |graph| name_output(graph, "audio"));
    folder
        .run("compare a.onnx b.onnx --tap '/enter/*'")
        .exits(1, &["first part at \"pcm\""]);
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let folder = with_saved_tensors();
    let refusals = [
        (
            "b.onnx out.npz --inputs in.npy --save-outputs out.npz",
            "is an input",
        ),
        (
            "a.onnx fixtures/same-s/expected.npz",
            "lacks A's output \"pcm\"",
        ),
        ("a.onnx b.onnx --tap nothing", "matches no node"),
        ("a.onnx", "needs a GPU"),
    ];
    each(refusals, |(line, reason)| {
        folder.run(&format!("compare {line}")).exits(2, &[reason]);
    });
}

#[test]
fn weights_reports_on_every_layer() {
    each(VARIANTS, |(variant, _)| {
        for report in reports_by_tier(variant) {
            assert_eq!(list(&report["layers"]).len(), 10);
            assert_eq!(list(&report["most_sensitive"]).len(), 10);
        }
    });
}

#[test]
fn each_coarser_tier_adds_more_error() {
    each(VARIANTS, |(variant, _)| {
        let error = |report: Value| report["audio"]["error_to_signal_db"].as_f64().unwrap();
        let [int8, fp8, pot5] = reports_by_tier(variant).map(error);
        assert!(
            int8 < -35.0 && int8 + 5.0 < fp8 && fp8 + 10.0 < pot5,
            "{int8}, {fp8}, {pot5}"
        );
    });
}

#[test]
fn each_tier_still_grafts_builds_and_verifies() {
    let folder = QUANTISED.folder();
    let rows = VARIANTS.map(|(variant, _)| TIERS.map(|tier| (variant, tier)));
    each(rows.concat(), |(variant, tier)| {
        let cases = "--case random-latent/3 --case sweep";
        let line = format!(
            "--variant {variant} --model-dir {tier} --kind dec --sm 89 --out out --optimization-level 0 {cases}"
        );
        folder.run(&line).exits(0, &["PASS  codec.exact-host"]);
    });
}

#[test]
fn five_level_layers_are_written_as_c() {
    let folder = Folder::new();
    folder
        .run(&format!(
            "weights {SAME_L} --tier pot5 --layers '*/down/*' --inputs {LATENT} --emit-c c"
        ))
        .exits(0, &["wrote 2 functions"]);
    assert_eq!(folder.files("c"), ["pot5.c", "pot5.h"]);
}

/// The stand-in, with nodes that nothing reads. The parser reads them all the same.
fn with_spare_nodes(operators: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.edit(SAME_S, "a.onnx", |graph| {
        for (number, &operator) in operators.iter().enumerate() {
            let mut node = graph.node[0].clone();
            node.attribute.clear();
            (node.op_type, node.name) = (Some(operator.into()), Some(format!("spare{number}")));
            (node.input, node.output) = (vec!["latent".into()], vec![format!("unread{number}")]);
            graph.node.push(node);
        }
    });
    folder
}

#[test]
fn every_unbuildable_operator_is_named_at_once() {
    let folder = with_spare_nodes(&["Det", "NonZero", "Det", "Elu"]);
    let named = [
        "2 Det (such as \"spare0\"): TensorRT does not have the operator",
        "1 NonZero (\"spare1\"): TensorRT-RTX",
    ];
    folder.run("inspect a.onnx").exits(0, &named);
    folder
        .run("build a.onnx -o a.trt --sm 89")
        .exits(2, &named[..1]);
    let found = &folder.ok("inspect a.onnx --json").json()["unbuildable"];
    let column = |key: &str| Value::from_iter(list(found).iter().map(|it| it[key].clone()));
    assert_eq!(column("operator"), json!(["Det", "NonZero"]));
    assert_eq!(column("only_in_rtx"), json!([false, true]));
}

#[test]
fn the_second_half_of_a_cut_graph_takes_what_the_first_gives() {
    let folder = with_two_graphs();
    let tensor = "/enter/MatMul_output_0";
    folder.ok(&format!("transform a.onnx first.onnx --to {tensor},latent"));
    folder.ok(&format!("transform a.onnx second.onnx --from {tensor}"));
    folder.ok(&format!(
        "compare a.onnx a.onnx --inputs {LATENT} --save-outputs whole.npz"
    ));
    folder.ok(&format!(
        "compare first.onnx first.onnx --inputs {LATENT} --save-outputs cut.npz"
    ));
    folder
        .run("compare second.onnx whole.npz --inputs cut.npz")
        .exits(0, &["1 tensors agree"]);
}
