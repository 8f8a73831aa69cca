//! `inspect --kernels`, and what it shows of the default tuning.

use crate::graphs::*;
use crate::proto::{Attribute, Graph};
use crate::support::*;
use serde_json::{Value, json};

const LIST: &str = "m.trt.kernel-list.json";
const BUILD: &str = "build m.onnx -o m.trt --sm 89";

static PLAN: Shared = Shared::new(|folder| {
    folder.ok(&format!("graft {SAME_L} m.onnx --tuning fast"));
    folder.ok(BUILD)
});

fn listed(folder: &Folder, options: &str) -> Value {
    folder
        .ok(&format!("inspect {options} --kernels --json"))
        .json()
}

#[test]
fn the_table_gives_a_floor_and_calls_it_no_measurement() {
    PLAN.folder()
        .run("inspect m.trt --kernels --latents 1292")
        .exits(
            0,
            &[
                "Profile 1, at latent:1x256x1292.",
                "Fused attentions: 4",
                "Largest scalar generated kernel: ",
                "700 TFLOP/s and 2.8 TB/s. It is not a measurement",
            ],
        );
}

#[test]
fn the_totals_follow_from_the_kernels_and_the_rates() {
    let folder = PLAN.folder();
    std::fs::remove_file(folder.path("m.onnx")).unwrap();
    let costs = listed(&folder, "m.trt --latents 100 --tflops 2 --bandwidth 0.1");
    let figure = |of: &Value, name: &str| of[name].as_f64().unwrap();
    let sum = |each: &dyn Fn(&Value) -> f64| list(&costs["kernels"]).iter().map(each).sum::<f64>();
    assert_eq!(
        sum(&|it| figure(it, "bytes")),
        figure(&costs["total"], "bytes")
    );
    assert!((sum(&|it| figure(it, "share_of_bytes")) - 1.0).abs() < 1e-9);
    let seconds = sum(&|it| (figure(it, "flop") / 2e12).max(figure(it, "bytes") / 1e11));
    assert!((seconds * 1e3 / figure(&costs["total"], "floor_ms") - 1.0).abs() < 1e-9);
    assert_eq!(
        listed(&folder, "m.trt --shape latent:1x256x100")["total"]["bytes"],
        costs["total"]["bytes"]
    );
}

#[test]
fn a_pipelines_plans_take_their_length_in_latents() {
    each(
        [
            (
                "dec_fp32_chunkable_limiter",
                json!({"latent": [1, 8192, 3]}),
            ),
            ("enc_fp32_chunkable", json!({"audio": [1, 2, 3 * 4096]})),
        ],
        |(plan, shapes)| {
            let costs = listed(
                &BUILT.folder(),
                &format!("out/sm_89/demo/{plan}.trt --latents 3"),
            );
            assert_eq!(
                (&costs["shapes"], &costs["total"]["unknown"]),
                (&shapes, &json!(0))
            );
        },
    );
}

#[test]
fn what_cannot_be_listed_is_refused_with_the_reason() {
    let folder = PLAN.folder();
    each(
        [
            ("m.trt", "--kernels lists its kernels"),
            ("m.onnx --kernels", "it is not a plan"),
            ("m.onnx --latents 3", "--kernels"),
            (
                "m.trt --kernels --latents 5000",
                "no profile takes latent:1x256x5000",
            ),
            (
                "m.trt --kernels --latents 300 --profile 0",
                "profile 0 does not take",
            ),
            ("m.trt --kernels --profile 2", "there is no profile 2"),
            ("m.trt --kernels --shape other:3", "no input of open shape"),
            ("m.trt --kernels --bandwidth 0", "0 is not from"),
        ],
        |(line, reason)| drop(folder.run(&format!("inspect {line}")).exits(2, &[reason])),
    );
}

#[test]
fn a_list_that_is_empty_or_of_another_plan_is_not_shown() {
    each(
        [
            ("profiles", json!([]), "gave no kernel list"),
            ("plan_sha256", json!("0"), "the kernels of another plan"),
        ],
        |(key, value, reason)| {
            let folder = PLAN.folder();
            let mut list = folder.json(LIST);
            list[key] = value;
            folder.write(LIST, list.to_string());
            folder.run("inspect m.trt --kernels").exits(2, &[reason]);
        },
    );
}

#[test]
fn a_plan_without_a_list_is_kept_until_it_is_forced() {
    let folder = PLAN.folder();
    std::fs::remove_file(folder.path(LIST)).unwrap();
    assert!(folder.ok(BUILD).built().is_empty());
    folder
        .run("inspect m.trt --kernels")
        .exits(2, &["no kernel list", "--force"]);
    folder.ok(&format!("{BUILD} --force"));
    folder.ok("inspect m.trt --kernels");
}

/// From one channel to 16 bins, and from those to audio as an inverse STFT does it.
fn synthesis_decoder() -> Vec<u8> {
    let mut graph = Graph {
        name: Some("decoder".into()),
        input: vec![mono("latent", FLOAT)],
        output: vec![mono("audio", FLOAT)],
        ..Default::default()
    };
    let weights = |dims: [usize; 3]| {
        let places = 0..dims.iter().product::<usize>();
        vec![floats(
            &dims,
            places.map(|at| ((at * at) as f32).sin() / 4.0).collect(),
        )]
    };
    let ints = |name: &str, values: &[i64]| Attribute {
        name: Some(name.into()),
        kind: Some(7),
        ints: values.into(),
        ..Default::default()
    };
    let bins = append(&mut graph, "Conv", "latent", weights([16, 1, 1]), vec![]);
    let hops = vec![ints("strides", &[64]), ints("pads", &[96, 96])];
    append(
        &mut graph,
        "ConvTranspose",
        &bins,
        weights([16, 1, 256]),
        hops,
    );
    name_output(&mut graph, "audio");
    model_file(graph)
}

#[test]
fn a_float32_decoder_is_tuned_unasked_and_held_to_its_untuned_form() {
    each(
        [("", true), ("--tuning exact", false)],
        |(option, is_tuned)| {
            let folder = Folder::new();
            folder.write("m.onnx", synthesis_decoder());
            let ran = folder.ok(&format!(
                "--model m.onnx --sample-rate 24000 --sm 89 --out out {option}"
            ));
            assert_eq!(ran.stdout.contains("PASS  tuning.error"), is_tuned);
            let costs = listed(&folder, "out/sm_89/m/dec_fp32_chunkable_limiter.trt");
            let mut kernels = list(&costs["kernels"]).iter();
            assert_eq!(kernels.all(|kernel| kernel["kind"] != "deconv"), is_tuned);
        },
    );
}

#[test]
fn the_default_tuning_gives_way_to_a_gpu_that_lacks_its_operators() {
    let folder = Folder::new();
    folder.write("m.onnx", synthesis_decoder());
    let pipeline = "--model m.onnx --sample-rate 24000 --sm 75 --out out";
    folder.run(pipeline).exits(0, &["using the exact tuning"]);
    let asked = format!("{pipeline} --tuning layout");
    folder.run(&asked).exits(2, &["cannot build for SM 75"]);
}
