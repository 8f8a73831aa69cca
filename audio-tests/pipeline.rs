use crate::support::*;
use std::process::Stdio;

/// One short case on each route, for tests that are about building.
const BRIEF: &str = "--sm 89 --out out --case tone-over/1";
const GRAPH: &str = "out/onnx/demo/dec_fp32_limiter.onnx";
const LIMITED: &str = "out/sm_89/demo/dec_fp32_chunkable_limiter.trt";

#[test]
fn the_demo_passes_with_no_options_and_says_that_engines_were_not_executed() {
    let folder = Folder::new();
    folder.run("").exits(
        0,
        &[
            "built but not executed",
            "PASS  codec.exact-host",
            "PASS  tail.transparent",
            "will not load in the Stable Audio 3 runtime",
        ],
    );
    assert!(
        folder
            .read("engines/out/sm_multi_80_86_89_120_121/demo/dec_fp32_chunkable_noclip.trt")
            .starts_with(b"vtrt")
    );
    let report = folder.json("engines/out/report.json");
    assert_eq!(
        (
            &report["format"],
            &report["verdict"],
            &report["runs"][0]["engines_executed"]
        ),
        (&1.into(), &"pass".into(), &false.into())
    );
    folder
        .run("verify --baseline engines/out/report.json")
        .exits(0, &["0 regressions", "PASS  files.plans-intact"]);
    folder
        .run("verify --baseline engines/out/report.json --case sweep")
        .exits(1, &["the case \"noise/8\" is missing"]);
    let timings = folder.ok("bench --latents 1,4 --runs 3 --json").json();
    assert!(
        timings["timings"].as_array().unwrap().len() == 4 && timings["engines_executed"] == false
    );
}

#[test]
fn all_variants_build_under_upstreams_names_and_a_second_run_builds_nothing() {
    let folder = Folder::new();
    folder.tone("music.wav", 0.5, 20_000, 48_000, 1);
    let line = "--variant all --model-dir fixtures --sm 89 --out out --wav music.wav";
    assert_eq!(
        folder
            .run(line)
            .exits(0, &["resampled from 48000", "(simulated on the CPU)"])
            .built()
            .len(),
        6
    );
    let plans: Vec<String> = folder
        .files("out")
        .into_iter()
        .filter(|file| file.ends_with(".trt"))
        .collect();
    let names = |variant, precision| {
        [
            "dec_P_chunkable_limiter",
            "dec_P_chunkable_noclip",
            "enc_P_chunkable",
        ]
        .map(|name| format!("sm_89/{variant}/{}.trt", name.replace('P', precision)))
    };
    assert_eq!(
        plans,
        [names("same-l", "fp16"), names("same-s", "bf16")].concat()
    );
    let listed = folder.ok(&format!("{line} --list")).stdout;
    assert!(plans.iter().all(|plan| listed.contains(plan)));

    let manifest = folder.json(&format!("out/{}.json", plans[0]));
    assert_eq!(
        manifest["profiles"][1]["spec"]["outputs"][0]["bytes"],
        4096 * 4096 * 2 * 4
    );
    assert_eq!(
        (
            &manifest["graft"]["limiter"]["ceiling"],
            &manifest["options"]["tf32"]
        ),
        (&0.977.into(), &true.into())
    );
    let figures = &folder.json("out/report.json")["runs"][1]["quantiser"];
    let gain = figures["truncate"]["error_to_signal_db"].as_f64().unwrap()
        - figures["nearest"]["error_to_signal_db"].as_f64().unwrap();
    assert!((gain - 6.02).abs() < 0.2, "{gain}");

    let again = folder.ok(line);
    assert!(again.built().is_empty() && !again.stderr.contains("writing"));
    assert_eq!(
        folder.json("out/report.json")["seconds"]["in_tensorrt_builder"],
        0.0
    );
}

#[test]
fn a_rerun_rebuilds_only_what_changed() {
    let folder = Folder::new();
    let [limited, noclip, encoder] = [
        "dec_fp32_chunkable_limiter.trt",
        "dec_fp32_chunkable_noclip.trt",
        "enc_fp32_chunkable.trt",
    ];
    folder.ok(BRIEF);
    let line = format!("{BRIEF} --ceiling 0.9");
    assert_eq!(folder.ok(&line).built(), [limited]);

    let mut plan = folder.read(LIMITED);
    folder.write(LIMITED, &plan);
    assert!(folder.ok(&line).built().is_empty());
    plan[5000] ^= 1;
    folder.write(LIMITED, &plan);
    for _ in 0..2 {
        folder
            .run("verify out --case tone-over/1 --json out/report.json")
            .exits(1, &["FAIL  files.plans-intact"]);
    }
    assert_eq!(folder.run(&line).exits(0, &["damaged"]).built(), [limited]);

    folder.edit(GRAPH, GRAPH, |graph| graph.name = Some("edited".into()));
    folder
        .run("verify out --case tone-over/1")
        .exits(1, &["FAIL  files.graphs-intact", "PASS  codec.exact-host"]);

    folder.write(&format!("{LIMITED}.json"), "{");
    assert_eq!(folder.ok(&line).built(), [limited]);
    assert_eq!(
        folder
            .ok(&format!("{line} --kind enc --optimization-level 1"))
            .built(),
        [encoder]
    );
    assert_eq!(
        folder
            .ok("--sm 89 --out out --case random-latent/1 --ceiling 0.9 --kind dec --force")
            .built(),
        [limited, noclip]
    );
}

#[test]
fn a_run_in_which_the_limiter_never_engaged_does_not_pass() {
    let folder = Folder::new();
    folder.tone("quiet.wav", 0.5, 9000, 44_100, 2);
    folder
        .run("--sm 89 --out out --wav quiet.wav")
        .exits(1, &["FAIL  codec.engaged", "--gain-db"]);
    folder.ok("verify out --wav quiet.wav --gain-db 9 --no-chunking");
    folder
        .run("--sm 89 --out out --wav quiet.wav --kind enc")
        .exits(0, &["PASS  encoder.latents-finite"]);
}

#[test]
fn what_cannot_run_exits_2_before_anything_is_written() {
    let folder = Folder::new();
    folder.write("bad.wav", "not audio");
    folder.write("models/onnx/same-l/dec_fp16.onnx", folder.read(SAME_L));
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
    for (line, words) in refusals {
        folder.run(&format!("--out out {line}")).exits(2, words);
        assert!(!folder.path("out").exists(), "{line}");
    }
    Ran::of(
        folder
            .command("--offline")
            .env("ENGINE_BUILD_CACHE", folder.path("cache")),
    )
    .exits(2, &["--offline", "95 MB"]);
    let doctor = Ran::of(
        folder
            .command("doctor")
            .env("ENGINE_BUILD_CACHE", folder.path("cache")),
    );
    doctor.exits(
        0,
        &[
            "missing  ONNX Runtime",
            "MIT licence",
            "tensorrt-rtx-cu13-libs",
            "missing  GPU",
        ],
    );
}

#[test]
fn two_runs_into_one_folder_take_turns() {
    let folder = Folder::new();
    let runs = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| folder.ok(BRIEF)))
            .map(|run| run.join().unwrap())
    });
    assert_eq!(runs[0].built().len() + runs[1].built().len(), 3);
}

#[test]
fn a_killed_build_leaves_nothing_that_a_later_run_trusts() {
    use std::io::{BufRead, BufReader};
    let folder = Folder::new();
    folder.ok(BRIEF);
    let (plan, report) = (folder.read(LIMITED), folder.read("out/report.json"));
    for signal in ["-INT", "-KILL"] {
        let mut child = folder
            .command(&format!("{BRIEF} --ceiling 0.5"))
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        lines
            .find(|line| line.as_ref().unwrap().starts_with("building"))
            .unwrap()
            .unwrap();
        assert!(
            std::process::Command::new("kill")
                .args([signal, &child.id().to_string()])
                .status()
                .unwrap()
                .success()
        );
        assert_eq!(child.wait().unwrap().code(), None);
        assert!(folder.read(LIMITED) == plan && folder.read("out/report.json") == report);
        assert!(
            signal == "-KILL"
                || !folder
                    .files("out")
                    .iter()
                    .any(|file| file.ends_with(".partial"))
        );
    }
    // As if killed between a plan and its manifest.
    let old_manifest = folder.read(&format!("{LIMITED}.json"));
    assert_eq!(
        folder.ok(&format!("{BRIEF} --ceiling 0.5")).built().len(),
        1
    );
    folder.write(&format!("{LIMITED}.json"), old_manifest);
    assert_eq!(folder.ok(BRIEF).built().len(), 1);
}
