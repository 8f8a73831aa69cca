//! `inspect`, `compare`, `transform`, `weights`, and recipes of the user's own.

use crate::support::*;
use serde_json::json;

const LATENT: &str = "fixtures/same-l/expected.npz";

#[test]
fn inspect_explains_a_graph_and_settles_sizes_from_its_recipe() {
    let folder = Folder::new();
    folder.run(&format!("inspect {SAME_L}")).exits(
        0,
        &[
            "2 samel::diff_attn_swa",
            "2 blocks, width 128, 2 heads",
            "unknown bytes",
            "float32, bounded",
        ],
    );
    let spec = &folder
        .ok(&format!(
            "inspect {SAME_L} --json --hash --shape latent:1x256x1292"
        ))
        .json()["spec"];
    assert_eq!(
        (&spec["outputs"][0]["shape"], &spec["outputs"][0]["bytes"]),
        (&json!([1, 5_292_032, 2]), &json!(42_336_256))
    );
    assert_eq!(spec["bytes"], folder.read(SAME_L).len());
    folder.ok(&format!("graft {SAME_L} g.onnx --ceiling 0.5"));
    folder
        .run("inspect g.onnx")
        .exits(0, &["the reference limiter, ceiling 0.5"]);
}

#[test]
fn compare_names_the_first_tap_where_two_graphs_part() {
    let folder = Folder::new();
    folder.ok(&format!("transform {SAME_S} a.onnx --deterministic"));
    folder.edit("a.onnx", "b.onnx", |graph| {
        let bias = graph
            .initializer
            .iter_mut()
            .find(|tensor| tensor.name() == "trunk.blocks.1.down.bias")
            .unwrap();
        bias.raw_data = Some(vec![0; bias.raw_data().len()].into());
    });
    let report = folder
        .run("compare a.onnx b.onnx --tap '*/Add*' --json")
        .exits(1, &[])
        .json();
    assert!(
        report["first_apart"]
            .as_str()
            .unwrap()
            .ends_with(".1/down/Add")
            && report["tensors"][0]["agrees"] == true,
        "{}",
        report["first_apart"]
    );
    folder
        .run("compare a.onnx a.onnx --tap '/enter/*' --save-inputs in.npy --save-outputs out.npz")
        .exits(0, &["3 tensors agree"]);
    folder
        .run("compare a.onnx out.npz --tap '/enter/*' --inputs in.npy")
        .exits(0, &["3 tensors agree"]);
    folder
        .run("compare b.onnx out.npz --inputs in.npy")
        .exits(1, &["first part at \"pcm\"", "would pass"]);
    folder.edit("b.onnx", "renamed.onnx", |graph| {
        graph.node.last_mut().unwrap().output = vec!["audio".into()];
        graph.output[0].name = Some("audio".into());
    });
    folder
        .run("compare a.onnx renamed.onnx --tap '/enter/*'")
        .exits(1, &["first part at \"pcm\""]);
    folder
        .run("compare b.onnx out.npz --inputs in.npy --save-outputs out.npz")
        .exits(2, &["save to another file"]);
    folder
        .run("compare a.onnx fixtures/same-s/expected.npz")
        .exits(2, &["lacks A's output \"pcm\""]);
    folder.ok("compare a.onnx a.onnx --save-outputs out.npy");
    folder
        .run("compare a.onnx out.npy")
        .exits(0, &["1 tensors agree"]);
    folder
        .run("compare a.onnx b.onnx --tap nothing")
        .exits(2, &["matches no node"]);
    folder.run("compare a.onnx").exits(2, &["needs a GPU"]);
}

#[test]
fn a_recipe_takes_a_float_vocoder_through_the_whole_pipeline() {
    let folder = Folder::new();
    folder.ok(&format!("transform {SAME_L} lowered.onnx --lower"));
    folder.edit("lowered.onnx", "mine/vocoder.onnx", |graph| {
        graph.node.truncate(graph.node.len() - 10);
        graph.node.last_mut().unwrap().output = vec!["wave".into()];
        graph.output[0].name = Some("wave".into());
        graph.output[0]
            .value_type
            .as_mut()
            .unwrap()
            .tensor
            .as_mut()
            .unwrap()
            .elem_type = Some(1);
    });
    let decoder = format!(
        "files.fp32 = ['vocoder.onnx']\ntime_axis = 2\ninputs = ['../{LATENT}']\nprofiles = [{{ min = 'latent:1x256x1', opt = 'latent:1x256x5', max = 'latent:1x256x9' }}]"
    );
    folder.write(
        "mine/r.toml",
        format!("format = 1\nname = 'mine'\nsample_rate = 22050\nprecision = 'fp32'\n[decoder]\n{decoder}\n"),
    );
    folder
        .run("--recipe mine/r.toml --sm 89 --out out")
        .exits(0, &["PASS  codec.exact-host", "PASS  tail.exact-host"]);
    folder
        .run("verify out --baseline out/report.json")
        .exits(0, &["0 regressions"]);
    assert!(
        folder
            .path("out/sm_89/mine/dec_fp32_chunkable_limiter.trt")
            .is_file()
    );
    let recipe = String::from_utf8(folder.read("mine/r.toml")).unwrap();
    let contract = "[decoder.contract]\ninputs.latent.shape = [1, 256, 'L']\noutputs.wave.shape = [1, '4000*L', 2]";
    for (text, reason) in [
        (recipe.replace("'mine'", "'../mine'"), "becomes a folder"),
        (
            recipe.replace("x5'", "x2'").replace("x9'", "x3'"),
            "no profile takes",
        ),
        (format!("{recipe}{contract}"), "expected 20000 on axis 1"),
    ] {
        folder.write("mine/r.toml", text);
        folder
            .run("--recipe mine/r.toml --sm 89 --out out")
            .exits(2, &[reason]);
    }
}

#[test]
fn each_tier_still_grafts_builds_and_verifies() {
    let folder = Folder::new();
    folder.tone("take.wav", 0.5, 9000, 44_100, 2);
    for (variant, precision) in [("same-l", "fp16"), ("same-s", "bf16")] {
        let mut errors = Vec::new();
        for tier in ["int8", "fp8", "pot5"] {
            let file = format!("{variant}/dec_{precision}.onnx");
            let report = folder
                .ok(&format!(
                    "weights fixtures/{file} --tier {tier} -o models/{file} --wav take.wav --json"
                ))
                .json();
            assert_eq!(
                (
                    report["layers"].as_array().unwrap().len(),
                    report["most_sensitive"].as_array().unwrap().len()
                ),
                (10, 10)
            );
            errors.push(report["audio"]["error_to_signal_db"].as_f64().unwrap());
            folder.ok(&format!("--variant {variant} --model-dir models --kind dec --sm 89 --out out --case random-latent/3 --case sweep"));
        }
        assert!(
            errors[0] < -35.0 && errors[0] + 5.0 < errors[1] && errors[1] + 10.0 < errors[2],
            "{errors:?}"
        );
    }
    folder
        .run(&format!(
            "weights {SAME_L} --tier pot5 --layers '*/down/*' --inputs {LATENT} --emit-c c"
        ))
        .exits(0, &["wrote 2 functions"]);
    assert_eq!(folder.files("c"), ["pot5.c", "pot5.h"]);
}
