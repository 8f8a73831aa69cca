//! The bound on what reduced precision costs, and `--precision auto`, on a tiny vocoder.

use crate::arrays::Array;
use crate::graphs::*;
use crate::proto::Graph;
use crate::support::*;
use serde_json::json;

const WIDTH: usize = 16;
const HOP: usize = 256;
const RECIPE: &str = "
format = 1
name = 'tiny'
sample_rate = 24000
precision = 'fp32'

[decoder]
files.fp32 = ['dec.onnx']
time_axis = 2
profiles = [{ min = 1, opt = 32, max = 256 }]

[codec]
channels = 1
samples_per_latent = 256
";
const PIPELINE: &str = "--recipe r.toml --sm 89 --out out --optimization-level 0";
const AUTO: &str = "--precision auto --latent z.npy";
const DECODE_AUTO: &str = "decode z.npy out.wav --recipe r.toml --out out --precision auto";
const SEARCHING: &str = "looking for";
/// The layer that leaves float16's range when the vocoder has a large inner gain.
const SECOND_LAYER: &str = "added2";

static STRICT: Shared = Shared::new(|folder| {
    write_vocoder(folder, 1.0, RECIPE);
    folder.run(&format!("{PIPELINE} --precision fp16 --max-error -90dB"))
});

static SEARCHED: Shared = Shared::new(|folder| {
    write_vocoder(folder, 1000.0, RECIPE);
    folder.run(&format!("{PIPELINE} {AUTO}"))
});

/// The first two layers each amplify by `inner_gain`, which is then undone.
fn vocoder(inner_gain: f32) -> Graph {
    let mut graph = Graph {
        name: Some("vocoder".into()),
        input: vec![mono("latent", FLOAT)],
        output: vec![mono("audio", FLOAT)],
        ..Default::default()
    };
    let weights = |shape: [usize; 2], gain: f32| {
        let values = Array::random(&shape).values;
        floats(&shape, values.iter().map(|value| value * gain).collect())
    };
    let steps = [
        ("Reshape", integers(&[1, -1, 1])),
        ("MatMul", weights([1, WIDTH], 0.9 * inner_gain)),
        ("MatMul", weights([WIDTH, WIDTH], 0.3 * inner_gain)),
        ("Mul", scalar(inner_gain.powi(-2))),
        ("MatMul", weights([WIDTH, HOP], 0.1)),
        ("Reshape", integers(&[1, 1, -1])),
    ];
    let mut last = "latent".to_owned();
    for (op_type, constant) in steps {
        last = append(&mut graph, op_type, &last, vec![constant], vec![]);
    }
    name_output(&mut graph, "audio");
    graph
}

fn write_vocoder(folder: &Folder, inner_gain: f32, recipe: &str) {
    folder.write("dec.onnx", model_file(vocoder(inner_gain)));
    folder.write("r.toml", recipe);
    folder.write("z.npy", Array::random(&[1, 1, 40]).npy());
}

fn with_vocoder(inner_gain: f32, recipe: &str) -> Folder {
    let folder = Folder::new();
    write_vocoder(&folder, inner_gain, recipe);
    folder
}

fn run_fp16_with_bound(value: &str) -> Ran {
    with_vocoder(1.0, &format!("max_error_db = {value}{RECIPE}"))
        .run(&format!("{PIPELINE} --precision fp16"))
}

fn manifest(folder: &Folder, precision: &str) -> serde_json::Value {
    folder.json(&format!(
        "out/sm_89/tiny/dec_{precision}_chunkable_limiter.trt.json"
    ))
}

#[test]
fn float16_passes_the_usual_bound() {
    STRICT
        .folder()
        .run(&format!("{PIPELINE} --precision fp16"))
        .exits(0, &["PASS  precision.error"]);
}

#[test]
fn an_error_over_the_bound_fails_with_advice() {
    STRICT
        .ran()
        .exits(1, &["FAIL  precision.error", "use --precision auto"]);
}

#[test]
fn the_bound_may_follow_an_equals_sign() {
    with_vocoder(1.0, RECIPE)
        .run(&format!("{PIPELINE} --precision fp16 --max-error=-90dB"))
        .exits(1, &["FAIL  precision.error"]);
}

#[test]
fn verify_holds_a_folder_to_the_bound_that_it_was_built_with() {
    STRICT
        .folder()
        .run("verify out")
        .exits(1, &["FAIL  precision.error", "-90"]);
}

#[test]
fn a_recipe_gives_its_bound_as_a_number_or_by_precision() {
    let rows = [
        ("-90", 1, "FAIL  precision.error"),
        ("{ fp16 = -90, bf16 = -10 }", 1, "FAIL  precision.error"),
        ("{ fp16 = -10, bf16 = -90 }", 0, "PASS  precision.error"),
    ];
    each(rows, |(bound, code, verdict)| {
        run_fp16_with_bound(bound).exits(code, &[verdict]);
    });
}

#[test]
fn a_positive_bound_in_a_recipe_is_refused() {
    each(["40", "{ fp16 = 40 }"], |bound| {
        run_fp16_with_bound(bound).exits(2, &["max_error_db", "negative"]);
    });
}

#[test]
fn an_overflow_in_float16_fails_and_its_node_is_named() {
    with_vocoder(1000.0, RECIPE)
        .run(&format!("{PIPELINE} --precision fp16"))
        .exits(1, &["FAIL  ", SECOND_LAYER]);
}

#[test]
fn auto_passes_where_float16_overflows() {
    SEARCHED
        .ran()
        .exits(0, &[SEARCHING, "PASS  precision.error"]);
}

#[test]
fn auto_prints_and_records_what_stayed_wide() {
    let manifest = manifest(&SEARCHED.folder(), "auto");
    let wide = list(&manifest["auto"]["wide"]);
    assert!(
        wide.iter().any(|node| node["output"] == SECOND_LAYER),
        "{wide:?}"
    );
    for node in wide {
        let [name, reason] = ["node", "reason"].map(|key| node[key].as_str().unwrap());
        SEARCHED.ran().exits(0, &[&format!("{name}: {reason}")]);
    }
}

#[test]
fn auto_narrows_the_layer_that_is_in_range() {
    let shares = &manifest(&SEARCHED.folder(), "auto")["weights"];
    assert!(shares["float16"].as_f64().unwrap() > 0.9, "{shares}");
}

#[test]
fn a_second_run_of_auto_neither_searches_nor_builds() {
    let again = SEARCHED.folder().ok(&format!("{PIPELINE} {AUTO}"));
    assert!(
        !again.stderr.contains(SEARCHING) && again.built().is_empty(),
        "{}",
        again.stderr
    );
}

#[test]
fn decode_uses_what_auto_found() {
    let folder = SEARCHED.folder();
    let ran = folder.ok(&format!("{DECODE_AUTO} --noclip"));
    assert!(!ran.stderr.contains(SEARCHING), "{}", ran.stderr);
    folder.ok("decode z.npy wide.wav --recipe r.toml --noclip");
    let error = largest_difference(&folder.floats("out.wav"), &folder.floats("wide.wav"));
    assert!(0.0 < error && error < 0.02, "{error}");
}

#[test]
fn decode_refuses_auto_before_the_pipeline_has_run() {
    with_vocoder(1000.0, RECIPE)
        .run(DECODE_AUTO)
        .exits(2, &["run the pipeline first"]);
}

#[test]
fn the_manifest_gives_the_share_of_weights_in_each_type() {
    let manifest = manifest(&STRICT.folder(), "fp16");
    assert_eq!(manifest["weights"], json!({ "float16": 1.0 }));
}

#[test]
fn a_float32_file_listed_as_fp16_draws_a_warning() {
    let folder = with_vocoder(1.0, &RECIPE.replace("fp32", "fp16"));
    folder
        .run(PIPELINE)
        .exits(0, &["is named fp16, but 100.0%", "lists it as files.fp32"]);
    let manifest = manifest(&folder, "fp16");
    assert_eq!(manifest["weights"], json!({ "float32": 1.0 }));
}
