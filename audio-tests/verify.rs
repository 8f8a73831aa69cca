//! `verify` on a pair of graphs: its options, reports and diagnoses.

use crate::graphs::tensor_type;
use crate::support::*;
use serde_json::Value;

static PASSING: Shared = Shared::new(|folder| {
    folder.ok(&format!(
        "graft {SAME_L} limited.onnx --lower --ceiling-input"
    ));
    folder.ok(&format!("graft {SAME_L} noclip.onnx --lower --noclip"));
    folder.run(&format!("{VERIFY} --junit r.xml --html r.html"))
});

/// The report's folder has a space, which the command that repeats a failure must quote.
static TRUNCATING: Shared = Shared::new(|folder| {
    folder.ok(&format!("graft {SAME_L} limited.onnx --lower --no-round"));
    folder.ok(&format!("graft {SAME_L} noclip.onnx --lower --noclip"));
    folder.run(&format!("{VERIFY} --json 'a b/r.json'"))
});

fn truncation_mismatch(folder: &Folder) -> Value {
    check(&folder.json("a b/r.json"), "codec.exact-host")["mismatch"].clone()
}

#[test]
fn the_unmodified_pair_passes() {
    PASSING
        .ran()
        .exits(0, &["seeded random latents", "No engine was executed"]);
}

#[test]
fn the_html_report_has_its_plots_and_loads_nothing() {
    let page = PASSING.folder().text("r.html");
    assert!(page.contains("<h1 class=\"PASS\">"));
    assert_eq!(page.matches("<figure").count(), 5);
    assert!(!page.contains("http"));
}

#[test]
fn the_junit_report_of_a_pass_has_no_failures() {
    assert!(PASSING.folder().text("r.xml").contains("failures=\"0\""));
}

#[test]
fn a_report_can_go_to_standard_output() {
    let ran = Folder::with_pair(SAME_L, "").ok(&format!("{VERIFY} --case tone-over/1 --junit -"));
    assert!(ran.stdout.starts_with("<?xml"), "{}", ran.stdout);
}

#[test]
fn a_ceiling_input_takes_the_ceiling_asked_for() {
    let line = format!("{VERIFY} --ceiling -6dB --latent {LATENT} --case expected.npz");
    Folder::with_pair(SAME_L, "--ceiling-input")
        .run(&line)
        .exits(0, &["16422 peak"]);
}

#[test]
fn bursts_engage_the_limiter_at_a_shorter_hop() {
    let line = format!("{VERIFY} --samples-per-latent 256 --case burst-plus-40-db");
    Folder::with_pair(SAME_L, "")
        .run(&line)
        .exits(0, &["PASS  tail.engaged"]);
}

#[test]
fn bad_options_are_refused() {
    let folder = Folder::with_pair(SAME_L, "");
    let refusals = [
        ("--case sweep --case nothing", "\"nothing\" matches no case"),
        ("--json limited.onnx", "would be overwritten"),
        ("--html r --junit r", "two outputs"),
    ];
    each(refusals, |(options, reason)| {
        folder
            .run(&format!("{VERIFY} {options}"))
            .exits(2, &[reason]);
    });
}

#[test]
fn a_swapped_pair_is_refused() {
    Folder::with_pair(SAME_L, "")
        .run("verify --limited noclip.onnx --noclip limited.onnx")
        .exits(2, &["swapped"]);
}

#[test]
fn a_suite_of_the_users_own_runs_on_both_routes() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.write(
        "mine/s.toml",
        "format = 1\r\n[[case]]\r\nname = 'take'\r\nsignal = 'file'\r\nfile = 'take.wav'\r\ngain_db = 12\r\n",
    );
    folder.tone("mine/take.wav", 0.5, 5000, 44_100, 2);
    let line = format!(
        "{VERIFY} --suite-file mine/s.toml --encoder fixtures/same-l/enc_fp16.onnx --case take --json"
    );
    let cases = &folder.ok(&line).json()["runs"][0]["cases"];
    assert_eq!([&cases[0]["route"], &cases[1]["route"]], ["codec", "tail"]);
    assert!(cases[1]["raw_peak"].as_f64().unwrap() > 1.9, "{cases}");
}

#[test]
fn truncation_is_caught() {
    TRUNCATING.ran().exits(
        1,
        &[
            "FAIL  codec.exact-host",
            "FAIL  tail.transparent",
            "limiter or quantiser is wrong",
        ],
    );
}

#[test]
fn truncation_passes_when_it_is_asked_for() {
    TRUNCATING
        .folder()
        .run(&format!("{VERIFY} --no-round --case sweep"))
        .exits(0, &["PASS  tail.exact-host"]);
}

#[test]
fn a_mismatch_gives_its_first_sample_and_its_size() {
    let mismatch = truncation_mismatch(&TRUNCATING.folder());
    let magnitude = |which: &str| mismatch["first"][which].as_i64().unwrap().abs();
    assert_eq!(mismatch["tolerance_that_would_pass_lsb"], 1);
    assert_eq!(magnitude("expected") - magnitude("actual"), 1);
}

#[test]
fn a_mismatch_comes_with_excerpts() {
    let folder = TRUNCATING.folder();
    let mismatch = truncation_mismatch(&folder);
    let excerpt = mismatch["excerpts"][2].as_str().unwrap();
    assert!(folder.wav(excerpt).duration() > 4000);
}

#[test]
fn a_mismatch_gives_a_command_that_repeats_it() {
    let folder = Folder::with_pair(SAME_L, "--no-round");
    let geometry = "--window 12 --decoder-overlap 4 --encoder-overlap 2";
    folder.run(&format!("{VERIFY} {geometry} --json 'a b/r.json'"));
    let mismatch = truncation_mismatch(&folder);
    let command = mismatch["repeat"].as_str().unwrap();
    let elsewhere = Folder::new();
    let line = command.strip_prefix("engine-build").unwrap();
    elsewhere
        .run(&format!("{line} --json 'a b/r.json'"))
        .exits(1, &["FAIL  codec.exact-host"]);
    assert_eq!(truncation_mismatch(&elsewhere)["first"], mismatch["first"]);
    assert!(command.contains("--window=12 --decoder-overlap=4 --encoder-overlap=2"));
}

#[test]
fn a_decoder_of_fixed_length_is_verified_at_that_length() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.edit_pair(|graph| {
        let shape = tensor_type(&mut graph.input[0]).shape.as_mut().unwrap();
        (shape.dim[2].value, shape.dim[2].param) = (Some(5), None);
    });
    folder
        .run(&format!("{VERIFY} --latent {LATENT} --case expected.npz"))
        .exits(0, &["PASS  codec.exact-host", "only one shape"]);
}

#[test]
fn the_exported_limiter_passes_short_calls_and_fails_the_longest() {
    let folder = Folder::with_pair(SAME_L, "--limiter limiter/exported.onnx");
    let short = format!("{VERIFY} --case noise --case random-latent");
    folder
        .run(&short)
        .exits(0, &["% of samples differ", "Narrowed to the cases"]);
    folder.run(VERIFY).exits(
        1,
        &[
            "FAIL  tail.exact-reference",
            "longest-call/4096",
            "The limiter is not exact: ",
        ],
    );
}

#[test]
fn a_ceiling_above_full_scale_is_refused_for_integers() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.tone("t.wav", 2.0, 999, 44_100, 2);
    let graft = format!("graft {SAME_L} g.onnx");
    each(
        [
            BRIEF,
            VERIFY,
            &graft,
            "limit t.wav o.wav",
            "limit t.wav o.wav --format s24",
        ],
        |line| {
            folder
                .run(&format!("{line} --ceiling 1dB"))
                .exits(2, &["above full scale"]);
        },
    );
    for options in ["--ceiling 1dB --format f32", "--ceiling off"] {
        folder.ok(&format!("{graft} {options}"));
    }
}

#[test]
fn every_repeat_command_fails_the_same_check_also_in_a_copy_of_the_folder() {
    fails_again(
        "--limiter limiter/exported.onnx --suite nightly --kind dec",
        "FAIL  codec.exact-reference",
    );
    fails_again(
        "--variant same-l --model-dir fixtures --kind dec --max-error -90",
        "FAIL  precision.error",
    );
}

fn fails_again(options: &str, failure: &str) {
    let folder = Folder::new();
    folder
        .run(&format!(
            "--sm 89 --optimization-level 0 --out out {options}"
        ))
        .exits(1, &[failure]);
    let (report, copy) = (folder.json("out/report.json"), Folder::new());
    for name in folder.files("out") {
        copy.write(&name, folder.read(&format!("out/{name}")));
    }
    let mut commands = std::collections::BTreeMap::<_, Vec<_>>::new();
    for check in list(&report["runs"][0]["checks"])
        .iter()
        .filter(|it| it["status"] == "fail")
    {
        let repeat = check["repeat"]
            .as_str()
            .or(check["mismatch"]["repeat"].as_str());
        let line = repeat.unwrap().strip_prefix("engine-build ").unwrap();
        commands
            .entry(line)
            .or_default()
            .push(format!("FAIL  {}", check["id"].as_str().unwrap()));
    }
    assert!(commands.values().flatten().any(|it| it == failure));
    let fail_again = |at: &Folder, place: &str| {
        each(&commands, |(line, failures)| {
            let line = line.replacen(folder.path("out").to_str().unwrap(), place, 1);
            at.run(&line)
                .exits(1, &Vec::from_iter(failures.iter().map(String::as_str)));
        })
    };
    fail_again(&Folder::new(), folder.path("out").to_str().unwrap());
    std::fs::remove_dir_all(folder.path("out")).unwrap();
    fail_again(&copy, ".");
}
