//! `build`, on one graph.

use crate::graphs::*;
use crate::proto::Graph;
use crate::support::*;
use serde_json::json;

static PLAN: Shared = Shared::new(|folder| {
    folder.ok(&format!("graft {SAME_L} m.onnx --lower --ceiling-input"));
    folder.ok("build m.onnx -o a.trt --sm 89 --json")
});

/// Builds the demo's limited graph, which is the quickest to build.
fn build_demo(folder: &Folder, options: &str) -> Ran {
    folder.run(&format!(
        "build out/onnx/demo/dec_fp32_limiter.onnx -o a.trt --sm 89 {options}"
    ))
}

#[test]
fn a_same_decoder_gets_two_profiles_with_their_scratch() {
    let profiles = &PLAN.ran().json()["profiles"];
    let [narrow, wide] = [0, 1].map(|at| profiles[at]["scratch_bytes"].as_u64().unwrap());
    assert!(
        narrow > 1 << 20 && wide > 10 * narrow,
        "{narrow} and {wide}"
    );
    assert_eq!(profiles[1]["opt"]["latent"], json!([1, 256, 1024]));
}

#[test]
fn the_manifest_that_is_printed_is_the_one_beside_the_plan() {
    let (folder, printed) = (PLAN.folder(), PLAN.ran().json());
    assert_eq!(printed, folder.json("a.trt.json"));
    assert_eq!(printed["file"]["bytes"], folder.read("a.trt").len());
}

#[test]
fn trtexecs_spelling_of_the_options_is_taken() {
    let shapes =
        "--minShapes=latent:1x8192x2 --optShapes=latent:1x8192x4 --maxShapes=latent:1x8192x8";
    build_demo(&BUILT.folder(), &format!("{shapes} --workspace 1G --tf32"))
        .exits(0, &["profile 0: latent:1x8192x2 to latent:1x8192x8"]);
}

#[test]
fn on_rtx_nothing_claims_that_tf32_is_off() {
    let folder = BUILT.folder();
    build_demo(&folder, "--no-tf32").exits(0, &["TF32 cannot be turned off"]);
    assert_eq!(folder.json("a.trt.json")["options"]["tf32"], true);
}

#[test]
fn a_custom_operator_is_refused_with_the_way_to_lower_it() {
    Folder::new()
        .run(&format!("build {SAME_L} -o a.trt"))
        .exits(2, &["samel::diff_attn_swa node", "--lower"]);
}

#[test]
fn bad_options_are_refused() {
    let folder = Folder::with_pair(SAME_L, "");
    let refusals: [(&str, &[&str]); 4] = [
        (
            "limited.onnx -o a.trt --opt-shapes latent:1x64x2",
            &["expected the shape", "[1, 64, 2]"],
        ),
        ("limited.onnx -o a.trt --plugin p.so", &["has no plugins"]),
        ("limited.onnx -o ./limited.onnx", &["is an input"]),
        (
            "noclip.onnx -o dec_fp16_chunkable_limiter.trt",
            &["must not be named"],
        ),
    ];
    each(refusals, |(line, words)| {
        folder.run(&format!("build {line}")).exits(2, words);
    });
}

#[test]
fn a_plan_cannot_be_verified_without_a_gpu() {
    PLAN.folder()
        .run("verify --limited a.trt --noclip a.trt")
        .exits(2, &["needs a GPU"]);
}

#[test]
fn a_node_that_the_parser_refuses_is_named_and_no_plan_is_left() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.edit("noclip.onnx", "odd.onnx", |graph| {
        let tanh = position(graph, "Tanh").unwrap();
        graph.node[tanh].op_type = Some("Det".into());
    });
    folder
        .run("build odd.onnx -o b.trt --sm 89")
        .exits(2, &["cannot build these nodes", "1 Det"]);
    assert!(!folder.path("b.trt").exists());
}

#[test]
fn the_scratch_is_true_where_tensorrt_allocates_it_at_run_time() {
    let (folder, mut graph) = (Folder::new(), Graph::default());
    (graph.input, graph.output) = (vec![mono("latent", FLOAT)], vec![mono("audio", FLOAT)]);
    let mut signal = "latent".to_owned();
    for dims in [[512, 1, 1], [512, 512, 3], [512, 512, 3], [1, 512, 3]] {
        let weights = floats(&dims, vec![0.01; dims.iter().product()]);
        signal = append(&mut graph, "Conv", &signal, vec![weights], vec![]);
    }
    name_output(&mut graph, "audio");
    folder.write("wide.onnx", model_file(graph));
    let [small, large] = [1, 16].map(|millions| {
        let shapes = "--min-shapes latent:1x1x9 --opt-shapes latent:1x1x9 --max-shapes latent:1x1x";
        let built = folder.ok(&format!(
            "build wide.onnx -o a.trt --sm 89 --json {shapes}{millions}000000"
        ));
        assert_eq!(
            built.stderr.contains("allocates it while it runs"),
            millions > 1
        );
        built.json()["profiles"][0]["scratch_bytes"]
            .as_f64()
            .unwrap()
    });
    assert!(
        (15.0..17.0).contains(&(large / small)),
        "{small} and {large}"
    );
}
