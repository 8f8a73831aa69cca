//! The pipeline on the demo, and what it refuses.

use crate::support::*;

static WITH_NO_OPTIONS: Shared = Shared::new(|folder| folder.run(""));

fn built_with_a_quiet_wav() -> Folder {
    let folder = BUILT.folder();
    folder.tone("quiet.wav", 0.5, 9000, 44_100, 2);
    folder
}

#[test]
fn the_demo_passes_with_no_options() {
    WITH_NO_OPTIONS
        .ran()
        .exits(0, &["PASS  codec.exact-host", "PASS  tail.transparent"]);
}

#[test]
fn the_run_and_its_report_say_that_engines_were_not_executed() {
    WITH_NO_OPTIONS.ran().exits(0, &["built but not executed"]);
    let report = WITH_NO_OPTIONS.folder().json("engines/out/report.json");
    assert_eq!(report["runs"][0]["engines_executed"], false);
}

#[test]
fn the_report_gives_its_format_and_verdict() {
    let report = WITH_NO_OPTIONS.folder().json("engines/out/report.json");
    assert_eq!(report["format"], 1);
    assert_eq!(report["verdict"], "pass");
}

#[test]
fn without_a_gpu_real_plans_are_built_for_every_target() {
    let plan = "engines/out/sm_multi_80_86_89_120_121/demo/dec_fp32_chunkable_noclip.trt";
    assert!(WITH_NO_OPTIONS.folder().read(plan).starts_with(b"vtrt"));
}

#[test]
fn a_folder_has_no_regression_against_its_own_report() {
    WITH_NO_OPTIONS
        .folder()
        .run("verify --baseline engines/out/report.json")
        .exits(0, &["0 regressions", "PASS  files.plans-intact"]);
}

#[test]
fn a_case_that_only_the_baseline_has_is_a_regression() {
    WITH_NO_OPTIONS
        .folder()
        .run("verify --baseline engines/out/report.json --case sweep")
        .exits(1, &["the case \"noise/8\" is missing"]);
}

#[test]
fn truncation_is_a_regression_against_a_baseline_that_rounded() {
    let folder = BUILT.folder();
    folder.write("old.json", folder.read("out/report.json"));
    folder
        .run(&format!("{BRIEF} --no-round --baseline old.json"))
        .exits(1, &["the quantiser changed from nearest to truncate"]);
}

#[test]
fn bench_times_both_decoders_at_each_length() {
    let report = WITH_NO_OPTIONS
        .folder()
        .ok("bench --latents 1,4 --runs 3 --json")
        .json();
    assert_eq!(list(&report["timings"]).len(), 4);
    assert_eq!(report["engines_executed"], false);
}

#[test]
fn a_run_in_which_the_limiter_never_engaged_does_not_pass() {
    built_with_a_quiet_wav()
        .run("--sm 89 --out out --wav quiet.wav --case quiet.wav")
        .exits(1, &["FAIL  codec.engaged", "--gain-db"]);
}

#[test]
fn a_quiet_file_adds_to_the_built_in_cases_and_draws_a_note() {
    built_with_a_quiet_wav()
        .run("verify out --wav quiet.wav")
        .exits(0, &["PASS  codec.engaged", "never engaged on it"]);
}

#[test]
fn gain_makes_a_quiet_file_engage_the_limiter() {
    built_with_a_quiet_wav()
        .run("verify out --wav quiet.wav --case quiet.wav --gain-db 9 --no-chunking")
        .exits(0, &["PASS  codec.engaged"]);
}

#[test]
fn an_encoder_alone_passes_on_a_quiet_file() {
    built_with_a_quiet_wav()
        .run("--sm 89 --out out --wav quiet.wav --case quiet.wav --kind enc")
        .exits(0, &["PASS  encoder.latents-finite"]);
}

#[test]
fn what_cannot_run_exits_2_before_anything_is_written() {
    let refusals: [(&str, &[&str]); 13] = [
        ("--case sweep --case typo", &["\"typo\" matches no case"]),
        (
            "--latent fixtures/same-l/expected.npz",
            &["8192 channels, found 256"],
        ),
        ("--html fixtures", &["is a folder"]),
        ("--wav bad.wav --json bad.wav", &["is an input"]),
        ("--backend tensorrt", &["needs a GPU"]),
        ("--variant same-m", &["same-s, same-l"]),
        ("--wav bad.wav", &["bad.wav", "not WAV"]),
        (
            "--variant same-l --model-dir models",
            &["has no enc_fp16.onnx"],
        ),
        (
            "--variant same-l --model-dir fixtures --precision fp8",
            &["has no dec_fp8.onnx"],
        ),
        ("--variant same-s --model-dir fixtures --sm 75", &["SM 75"]),
        ("--sm 90", &["standard TensorRT"]),
        (
            &format!(
                "--variant same-l --model-dir fixtures --sha256 enc={}",
                "a".repeat(64)
            ),
            &["enc_fp16.onnx", "expected SHA-256"],
        ),
        (
            &format!(
                "--variant same-l --model-dir fixtures --sha256 other.onnx={}",
                "a".repeat(64)
            ),
            &["matches no source"],
        ),
    ];
    each(refusals, |(line, words)| {
        let folder = Folder::new();
        folder.write("bad.wav", "not audio");
        folder.write("models/onnx/same-l/dec_fp16.onnx", folder.read(SAME_L));
        folder.run(&format!("--out out {line}")).exits(2, words);
        assert!(!folder.path("out").exists());
    });
}
