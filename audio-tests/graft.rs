//! `graft`, and the command line around it.

use crate::graphs::position;
use crate::support::*;

#[test]
fn graft_needs_no_native_library() {
    let folder = Folder::new();
    let mut command = folder.command(&format!("graft {SAME_L} out.onnx"));
    command
        .env_clear()
        .env("ENGINE_BUILD_CACHE", folder.path("cache"));
    Ran::of(&mut command).exits(0, &[]);
    assert!(!folder.path("cache").exists());
}

#[test]
fn graft_says_what_it_did() {
    Folder::new()
        .run(&format!("graft {SAME_L} out.onnx --ceiling -1dB"))
        .exits(
            0,
            &[
                "raw audio: \"/Cast_1_output_0\"",
                "Clip node \"/Clip\"",
                "1 Round",
                "ceiling -1dB",
            ],
        );
}

#[test]
fn custom_operators_stay_unless_lowering_is_asked_for() {
    let folder = Folder::new();
    folder.ok(&format!("graft {SAME_L} out.onnx"));
    assert!(position(&folder.graph("out.onnx"), "diff_attn_swa").is_some());
}

#[test]
fn plain_lowering_is_the_exact_tuning() {
    let folder = Folder::with_pair(SAME_L, "");
    for tuning in ["exact", "fast"] {
        folder.ok(&format!(
            "graft {SAME_L} {tuning}.onnx --lower --tuning {tuning}"
        ));
    }
    folder.assert_same("limited.onnx", "exact.onnx");
    assert!(folder.read("fast.onnx") != folder.read("exact.onnx"));
}

#[test]
fn truncation_is_kept_by_flag_or_by_variable() {
    let folder = Folder::new();
    let rows = [
        ("", "", true),
        ("", "0", true),
        ("", "1", false),
        ("--no-round", "0", false),
    ];
    each(rows, |(flag, variable, rounds)| {
        let mut command = folder.command(&format!("graft {SAME_S} out.onnx {flag}"));
        Ran::of(command.env("GRAFT_NO_ROUND", variable)).exits(0, &[]);
        assert_eq!(
            position(&folder.graph("out.onnx"), "Round").is_some(),
            rounds
        );
    });
}

#[test]
fn the_output_may_be_the_input() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.write("m.onnx", folder.read(SAME_L));
    folder.ok("graft m.onnx m.onnx --lower");
    folder.assert_same("m.onnx", "limited.onnx");
}

#[test]
fn a_refused_source_leaves_the_output_alone() {
    let wrong_hash = format!("cut.onnx --sha256 {}", "0".repeat(64));
    let refusals: [(&str, &[&str]); 3] = [
        ("limited.onnx", &["already grafted"]),
        ("cut.onnx", &["cut.onnx", "cut short"]),
        (&wrong_hash, &["expected SHA-256 000"]),
    ];
    each(refusals, |(source, words)| {
        let folder = Folder::with_pair(SAME_L, "");
        folder.write("cut.onnx", &folder.read(SAME_L)[..500_000]);
        folder.write("out.onnx", "as it was");
        let files = folder.files(".");
        folder
            .run(&format!("graft {source} out.onnx"))
            .exits(2, words);
        assert_eq!(folder.text("out.onnx"), "as it was");
        assert_eq!(folder.files("."), files);
    });
}

#[test]
fn a_graft_leaves_nothing_but_its_output() {
    assert_eq!(
        Folder::with_pair(SAME_L, "").files("."),
        ["fixtures", "limited.onnx", "limiter", "noclip.onnx"]
    );
}

#[test]
fn options_that_would_have_no_effect_are_refused() {
    let graft = format!("graft {SAME_L} out.onnx");
    let refusals: [(&str, &[&str]); 3] = [
        (
            &format!("--ceiling 0.5 {graft}"),
            &["--ceiling", "put the command first"],
        ),
        (
            &format!("{graft} --limiter limiter/exported.onnx --ceiling 0.5"),
            &["--limiter"],
        ),
        ("--model-dir fixtures", &["--variant"]),
    ];
    each(refusals, |(line, words)| {
        Folder::new().run(line).exits(2, words);
    });
}

#[test]
fn general_options_may_come_before_the_command() {
    let ran = Folder::new().ok(&format!("-q --offline graft {SAME_L} out.onnx"));
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_probe_and_a_ceiling_input_add_bindings() {
    let graph = Folder::with_pair(SAME_L, "--probe --ceiling-input").graph("limited.onnx");
    let bindings = graph.input.iter().chain(&graph.output);
    let names: Vec<&str> = bindings.map(|binding| binding.name()).collect();
    assert_eq!(names, ["latent", "limiter_ceiling", "pcm", "raw"]);
}

#[test]
fn completions_know_the_options() {
    Folder::new()
        .run("completions bash")
        .exits(0, &["--model-dir"]);
}
