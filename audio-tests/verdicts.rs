//! An output folder plays only what has passed.

use crate::graphs::*;
use crate::proto::Graph;
use crate::support::*;
use engine_build::{BackendChoice, Decoder, Open, Pipeline, Remedy, Runtime, Verify};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const RECIPE: &str = "
format = 1
name = 'v'
sample_rate = 24000
precision = 'fp32'
codec = { channels = 1, samples_per_latent = 64 }
decoder = { files.fp32 = ['m.onnx'], profiles = [{ min = 1, opt = 8, max = 300 }] }
";
const PIPELINE: &str =
    "--recipe r.toml --sm 89 --out out --optimization-level 0 --case random-latent/8";
const WHOLE_PIPELINE: &str = "--recipe r.toml --sm 89 --out out --optimization-level 0";
const FAILING: &str = "--precision fp16 --max-error -200dB";
const DECODE: &str = "decode z.npy a.wav --engines out";

/// Each latent becomes one cycle of a wave.
pub fn write_model(folder: &Folder, peak: f32) {
    let mut graph = Graph {
        name: Some("decoder".into()),
        input: vec![mono("latent", FLOAT)],
        output: vec![mono("audio", FLOAT)],
        ..Default::default()
    };
    let wave = floats(
        &[1, 64],
        Vec::from_iter((0..64).map(|at| peak * (at as f32 / 10.0).sin())),
    );
    let column = append(
        &mut graph,
        "Reshape",
        "latent",
        vec![integers(&[-1, 1])],
        vec![],
    );
    let frames = append(&mut graph, "MatMul", &column, vec![wave], vec![]);
    append(
        &mut graph,
        "Reshape",
        &frames,
        vec![integers(&[1, 1, -1])],
        vec![],
    );
    name_output(&mut graph, "audio");
    folder.write("m.onnx", model_file(graph));
}

pub fn latent(values: impl IntoIterator<Item = f32>) -> Vec<u8> {
    let values = Vec::from_iter(values);
    let latent = crate::arrays::Array {
        element: crate::arrays::Element::F32,
        shape: vec![1, 1, values.len()],
        values,
    };
    latent.npy()
}

fn with_codec() -> Folder {
    let folder = Folder::new();
    folder.write("z.npy", latent([0.5; 5]));
    folder.write("r.toml", RECIPE);
    write_model(&folder, 3.0);
    folder
}

fn with_failed_folder() -> Folder {
    let folder = with_codec();
    folder
        .run(&format!("{PIPELINE} {FAILING}"))
        .exits(1, &["FAIL  precision.error"]);
    folder
}

#[test]
fn a_form_that_failed_runs_only_on_request_or_once_it_passes() {
    let folder = with_failed_folder();
    let refusal = [
        "v fp16 in out failed its verification",
        "`engine-build verify out`",
        "--unverified",
    ];
    folder.run(DECODE).exits(2, &refusal);
    folder
        .run("decode z.npy a.wav --recipe r.toml --precision fp16 --out out")
        .exits(2, &refusal);
    assert!(!folder.path("a.wav").exists());
    folder.ok(&format!("{DECODE} --unverified"));

    folder.ok("verify out --case dc-over --max-error -30dB");
    folder.run(DECODE).exits(2, &refusal);
    folder.ok("verify out --max-error -30dB");
    folder.ok(DECODE);
}

#[test]
fn a_run_that_expects_other_settings_changes_no_verdict() {
    let folder = with_codec();
    folder.ok(&format!("{PIPELINE} --precision fp16"));
    for other in ["--ceiling 0.5", "--max-error -200dB", "--case silence"] {
        folder.run(&format!("verify out {other}")).exits(1, &[]);
        folder.ok(DECODE);
    }
}

#[test]
fn a_missing_plan_says_nothing_against_the_others() {
    let folder = with_codec();
    folder.ok(PIPELINE);
    std::fs::remove_file(folder.path("out/sm_89/v/dec_fp32_chunkable_noclip.trt")).unwrap();
    folder.run("verify out").exits(1, &["files.plans-intact"]);
    folder.ok(DECODE);
}

#[test]
fn a_plan_for_another_target_neither_vouches_for_a_graph_nor_hides_it() {
    let (folder, first) = (with_codec(), PIPELINE.replace("89", "86"));
    folder.ok(&format!("{first} --precision fp16"));
    folder.run(&format!("{PIPELINE} {FAILING}")).exits(1, &[]);
    folder.run(DECODE).exits(2, &["failed its verification"]);
    write_model(&folder, 2.0);
    folder.ok(&format!("{PIPELINE} --precision fp16"));
    folder.ok(DECODE);
}

#[test]
fn a_failure_holds_for_the_same_graph_from_another_release() {
    let folder = with_failed_folder();
    let manifest = "out/onnx/v/dec_fp16_limiter.onnx.json";
    let mut earlier = folder.json(manifest);
    earlier["derivation"] = "another program's".into();
    folder.write(manifest, earlier.to_string());
    let decode = "decode z.npy a.wav --recipe r.toml --precision fp16 --out out";
    folder.run(decode).exits(2, &["failed its verification"]);
    write_model(&folder, 2.0);
    folder.ok(decode);
}

#[test]
fn a_run_that_stops_before_its_checks_leaves_its_files_unverified() {
    let folder = with_codec();
    folder.ok(PIPELINE);
    write_model(&folder, 2.0);
    // The plan of the second decoder cannot be written.
    let plan = folder.path("out/sm_89/v/dec_fp32_chunkable_noclip.trt");
    std::fs::remove_file(&plan).unwrap();
    std::fs::create_dir(&plan).unwrap();
    folder.run(PIPELINE).exits(2, &["is a folder"]);
    folder.run(DECODE).exits(2, &["was never verified"]);
    assert_eq!(folder.json("out/report.json")["verdict"], "fail");
}

#[test]
fn a_form_from_an_older_source_is_refused() {
    each(["--format s24", "--precision fp16"], |other| {
        let (folder, usual) = (with_codec(), format!("{DECODE} --precision fp32"));
        folder.ok(PIPELINE);
        folder.ok(&format!("{PIPELINE} {other}"));
        folder.ok(&usual);
        write_model(&folder, 2.0);
        folder.ok(&format!("{PIPELINE} {other}"));
        folder
            .run(&usual)
            .exits(2, &["older source", "--unverified"]);
        folder.ok(&format!("{DECODE} {other}"));
        folder.ok(PIPELINE);
        folder.ok(&usual);
    });
}

#[test]
fn a_streaming_form_stands_in_for_its_outdated_twin_and_for_no_other_codec() {
    let folder = with_codec();
    folder.ok(PIPELINE);
    write_model(&folder, 2.0);
    folder.ok(&format!("{PIPELINE} --streaming"));
    folder.ok(DECODE);
    folder.ok(&format!("{PIPELINE} --precision fp16"));
    folder
        .run(&format!("{DECODE} --chunk 4"))
        .exits(2, &["choose one with --variant and --precision"]);
}

#[test]
fn a_copy_without_its_index_is_unverified_until_it_passes() {
    each([("", 0), (FAILING, 1)], |(options, code)| {
        let folder = with_codec();
        folder
            .run(&format!("{PIPELINE} {options}"))
            .exits(code, &[]);
        for name in folder
            .files("out")
            .iter()
            .filter(|name| name.contains("/v/"))
        {
            folder.write(&format!("copy/{name}"), folder.read(&format!("out/{name}")));
        }
        let decode = DECODE.replace("out", "copy");
        folder
            .run(&decode)
            .exits(2, &["never verified", "`engine-build verify copy`"]);
        folder.run("verify copy").exits(code, &[]);
        folder.run(&decode).exits(2 * code, &[]);
    });
}

#[test]
fn a_pass_does_not_cover_other_windows() {
    each(
        ["window = 64", "decoder_overlap = 12", "length_step = 2"],
        |key| {
            let folder = with_codec();
            folder.ok(PIPELINE);
            let index = folder.read("out/index.json");
            folder.write(
                "r.toml",
                RECIPE.replace("codec = {", &format!("codec = {{ {key},")),
            );
            folder.ok(PIPELINE);
            // As a run leaves it that is killed during its checks.
            folder.write("out/index.json", index);
            folder.run(DECODE).exits(2, &["never verified"]);
        },
    );
}

/// Divides by the peak once that is over 50, so its windows fail only on a signal that loud.
fn write_normaliser(folder: &Folder) {
    write_model(folder, 0.1);
    folder.edit("m.onnx", "m.onnx", |graph| {
        name_output(graph, "wave");
        let size = append(graph, "Abs", "wave", vec![], vec![]);
        let peak = append(graph, "ReduceMax", &size, vec![], vec![]);
        let over = append(graph, "Max", &peak, vec![scalar(50.0)], vec![]);
        append(graph, "Div", "wave", vec![], vec![]);
        graph.node.last_mut().unwrap().input.push(over);
        name_output(graph, "audio");
    });
}

#[test]
fn a_failure_on_the_users_input_stands_until_that_input_passes() {
    let folder = with_codec();
    write_normaliser(&folder);
    folder.write(
        "own.npy",
        latent((0..600).map(|at| if at == 20 { 4000.0 } else { 300.0 })),
    );
    folder
        .run(&format!("{WHOLE_PIPELINE} --context 8,8 --latent own.npy"))
        .exits(1, &["FAIL  codec.approximation"]);
    std::fs::remove_file(folder.path("own.npy")).unwrap();
    std::fs::rename(folder.path("out"), folder.path("moved")).unwrap();
    folder
        .run("verify moved")
        .exits(1, &["FAIL  codec.approximation"]);
    std::fs::rename(folder.path("moved"), folder.path("out")).unwrap();
    folder
        .run(&format!("{WHOLE_PIPELINE} --context 8,8 --case dc-over"))
        .exits(0, &[]);
    folder.run(DECODE).exits(2, &["failed its verification"]);

    folder.write(
        "r.toml",
        RECIPE
            .replace("codec = {", "codec = { windowed = false,")
            .replace("300", "600"),
    );
    folder.run(WHOLE_PIPELINE).exits(0, &["adding the cases"]);
    folder.ok(DECODE);
    assert!(!folder.path("out/failed-inputs").exists());
}

#[test]
fn a_folder_is_not_opened_while_a_run_writes_to_it() {
    let folder = with_codec();
    folder.ok(PIPELINE);
    let lock = std::fs::File::open(folder.path("out/.lock")).unwrap();
    lock.lock().unwrap();
    let mut decode = folder
        .command(DECODE)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut said = BufReader::new(decode.stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(said.any(|line| line.contains("waiting for a run")));
    std::fs::remove_file(folder.path("out/index.json")).unwrap();
    drop(lock);
    assert!(said.any(|line| line.contains("never verified")));
    assert_eq!(decode.wait().unwrap().code(), Some(2));
}

#[test]
fn with_no_codec_named_the_usual_folder_runs_and_never_the_demo() {
    let folder = with_codec();
    folder.tone("in.wav", 0.5, 5000, 24_000, 1);
    let [decode, encode] = ["decode z.npy a.wav", "encode in.wav e.npy"];
    each([decode, encode], |line| {
        _ = folder.run(line).exits(2, &["no codec is named"])
    });
    folder.ok(&PIPELINE.replace("--out out ", ""));
    folder.run(decode).exits(0, &["v fp32"]);
    folder.run(encode).exits(2, &["has no such encoder"]);
    folder
        .run(&format!("{decode} --tuning fast"))
        .exits(2, &["runs as it was built"]);
}

#[test]
fn advice_names_only_options_of_the_failing_command() {
    let folder = with_codec();
    folder.edit("m.onnx", "m.onnx", |graph| {
        graph.output.push(mono("added0", FLOAT))
    });
    folder
        .run("graft m.onnx g.onnx")
        .exits(2, &["name the audio with --output"]);
    let ran = folder
        .run("decode z.npy a.wav --recipe r.toml")
        .exits(2, &["decoder.output"]);
    assert!(!ran.stderr.contains("--output"));

    let ran = with_failed_folder().run("verify out");
    ran.exits(1, &["again with `--precision auto`", "--max-error"]);
}

#[test]
fn the_library_runs_the_pipeline_and_keeps_to_its_verdicts() {
    let (folder, cpu) = (with_codec(), Runtime::default().backend(BackendChoice::Cpu));
    let out = folder.path("out");
    let pipeline = Pipeline::recipe(folder.path("r.toml"))
        .runtime(cpu.clone())
        .out(&out)
        .targets([89]);
    let pipeline = pipeline
        .precision(engine_build::Precision::Fp16)
        .max_error_db(-200.0);
    assert_eq!(
        pipeline.run().unwrap().failures(),
        ["precision.error", "steps.error"]
    );
    assert_eq!(
        Decoder::open(&out).unwrap_err().remedy(),
        Some(Remedy::RunUnverified)
    );

    let verify = Verify::new().runtime(cpu.clone()).max_error_db(-30.0);
    assert!(verify.folder(&out).unwrap().passed());
    let mut decoder = Open::new().runtime(cpu).decoder(&out).unwrap();
    decoder
        .decode_file(folder.path("z.npy"), folder.path("library.wav"))
        .unwrap();
    folder.ok(DECODE);
    folder.assert_same("a.wav", "library.wav");
}
