use crate::support::*;

#[test]
fn graft_needs_no_native_library_and_says_what_it_did() {
    let folder = Folder::new();
    let mut command = folder.command(&format!("graft {SAME_L} out.onnx --ceiling -1dB"));
    command
        .env_clear()
        .env("ENGINE_BUILD_CACHE", folder.path("cache"));
    Ran::of(&mut command).exits(
        0,
        &[
            "splice point: \"/Cast_1_output_0\"",
            "Clip node \"/Clip\"",
            "1 Round",
            "ceiling 0.8912509",
        ],
    );
    assert!(!folder.path("cache").exists());
    assert!(
        folder
            .graph("out.onnx")
            .node
            .iter()
            .any(|node| node.domain() == "samel")
    );
}

#[test]
fn truncation_is_kept_by_flag_or_by_variable() {
    let folder = Folder::new();
    for (flag, variable, rounds) in [
        ("", "", true),
        ("", "0", true),
        ("", "1", false),
        ("--no-round", "0", false),
    ] {
        Ran::of(
            folder
                .command(&format!("graft {SAME_S} out.onnx {flag}"))
                .env("GRAFT_NO_ROUND", variable),
        )
        .exits(0, &[]);
        assert_eq!(
            folder
                .graph("out.onnx")
                .node
                .iter()
                .any(|node| node.op_type() == "Round"),
            rounds,
            "{flag} {variable}"
        );
    }
}

#[test]
fn output_may_equal_input_and_a_refusal_leaves_both_alone() {
    let folder = Folder::new();
    folder.write("m.onnx", folder.read(SAME_L));
    folder.ok("graft m.onnx other.onnx --lower");
    folder.ok("graft m.onnx m.onnx --lower");
    assert!(folder.read("m.onnx") == folder.read("other.onnx"));
    folder
        .run("graft m.onnx other.onnx")
        .exits(2, &["already grafted"]);
    folder
        .run("build m.onnx -o ./m.onnx")
        .exits(2, &["overwrite its own model"]);
    folder.write("cut.onnx", &folder.read(SAME_L)[..500_000]);
    folder
        .run("graft cut.onnx other.onnx")
        .exits(2, &["cut.onnx", "cut short"]);
    folder
        .run(&format!(
            "graft cut.onnx other.onnx --sha256 {}",
            "0".repeat(64)
        ))
        .exits(2, &["expected SHA-256 000"]);
    assert!(folder.read("m.onnx") == folder.read("other.onnx"));
    assert_eq!(
        folder.files("."),
        ["cut.onnx", "fixtures", "limiter", "m.onnx", "other.onnx"]
    );
}

#[test]
fn options_that_would_have_no_effect_are_refused() {
    let folder = Folder::new();
    folder
        .run(&format!("--ceiling 0.5 graft {SAME_L} out.onnx"))
        .exits(2, &["--ceiling", "put the command first"]);
    folder
        .run(&format!(
            "graft {SAME_L} out.onnx --limiter limiter/exported.onnx --ceiling 0.5"
        ))
        .exits(2, &["--limiter"]);
    folder.run("--model-dir fixtures").exits(2, &["--variant"]);
    folder.ok(&format!(
        "-q --offline graft {SAME_L} out.onnx --probe --ceiling-input"
    ));
    let graph = folder.graph("out.onnx");
    assert_eq!(
        graph
            .input
            .iter()
            .chain(&graph.output)
            .map(|binding| binding.name())
            .collect::<Vec<_>>(),
        ["latent", "limiter_ceiling", "pcm", "raw"]
    );
    assert!(folder.ok("completions bash").stdout.contains("--model-dir"));
}
