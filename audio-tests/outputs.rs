//! No command destroys a file that is not its output, or leaves a report that is no longer true.

use crate::support::*;
use std::os::unix::fs::symlink;

const PLAN: &str = "out/sm_89/demo/dec_fp32_chunkable_limiter.trt";
/// Every output that an option or an argument can name.
const WRITERS: [&str; 12] = [
    "decode z.npy OUT --engines out",
    "encode a.wav OUT --engines out",
    "limit a.wav OUT",
    "graft fixtures/same-l/dec_fp16.onnx OUT",
    "transform fixtures/same-l/dec_fp16.onnx OUT --lower",
    "build out/onnx/demo/enc_fp32.onnx -o OUT --sm 89",
    "weights fixtures/same-l/dec_fp16.onnx --tier int8 -o OUT",
    "compare out/onnx/demo/enc_fp32.onnx out/onnx/demo/enc_fp32.onnx --save-outputs OUT",
    "verify out --case dc-over --json OUT",
    "verify out --case dc-over --junit OUT",
    "verify out --case dc-over --html OUT",
    "--sm 89 --out out --case dc-over --kind dec --json OUT",
];

fn with_inputs() -> Folder {
    let folder = BUILT.folder();
    folder.tone("a.wav", 0.5, 5000, 44_100, 2);
    folder.ok("encode a.wav z.npy --engines out");
    folder
}

#[track_caller]
fn assert_kept(folder: &Folder, line: &str, file: &str, reason: &str) {
    let before = folder.read(file);
    folder.run(&line.replace("OUT", file)).exits(2, &[reason]);
    assert!(folder.read(file) == before, "{file} has changed");
}

#[test]
fn a_file_of_another_kind_is_replaced_only_by_force() {
    let folder = with_inputs();
    each(WRITERS, |line| {
        folder.write("notes.txt", "my notes");
        assert_kept(&folder, line, "notes.txt", "--force replaces it");
        let line = line.replace("OUT", "notes.txt");
        folder.ok(&format!("{line} --force"));
        assert!(folder.read("notes.txt") != b"my notes");
        // It is now of the output's kind, whatever its name.
        folder.ok(&line);
    });
    folder.write("film.avi", "RIFF0000AVI LIST");
    assert_kept(&folder, "limit a.wav OUT", "film.avi", "is not a WAV");
}

#[test]
fn the_second_of_two_inputs_is_not_taken_for_the_output() {
    let folder = with_inputs();
    folder.write("b.flac", "fLaC");
    folder.write("b.npy", folder.read("z.npy"));
    assert_kept(&folder, WRITERS[0], "b.npy", "is not a WAV");
    assert_kept(&folder, WRITERS[1], "b.flac", "is not an .npy");
}

#[test]
fn not_even_force_replaces_a_recipe_or_a_file_of_an_output_folder() {
    let folder = with_inputs();
    folder.write("r.toml", "format = 1");
    // As after `cp -r out/* elsewhere`.
    std::fs::remove_file(folder.path("out/.lock")).unwrap();
    symlink(folder.path("out/onnx"), folder.path("graphs")).unwrap();
    symlink(folder.path(PLAN), folder.path("link")).unwrap();
    let manifest = format!("{PLAN}.json");
    let owned = [
        "link",
        &manifest,
        "graphs/demo/dec_fp32_noclip.onnx",
        "out/index.json",
    ];
    each(WRITERS, |line| {
        let line = format!("{line} --force");
        assert_kept(&folder, &line, "r.toml", "is a recipe");
        for file in owned {
            assert_kept(&folder, &line, file, "is a file of the output folder");
        }
    });
}

#[test]
fn not_even_force_replaces_a_model_or_an_input() {
    let folder = with_inputs();
    folder.write("m.onnx", folder.read(SAME_L));
    assert_kept(
        &folder,
        &format!("{} --force", WRITERS[0]),
        "m.onnx",
        "is an ONNX graph",
    );
    let cut = "transform m.onnx OUT --to latent --force";
    assert_kept(&folder, cut, "m.onnx", "is an input");
    symlink(folder.path("a.wav"), folder.path("link.wav")).unwrap();
    for same in ["a.wav", "./a.wav", "link.wav"] {
        assert_kept(&folder, "limit a.wav OUT --force", same, "is an input");
    }
    let input = std::fs::File::open(folder.path("a.wav")).unwrap();
    Ran::of(folder.command("limit - a.wav").stdin(input)).exits(2, &["is an input"]);
}

#[test]
fn the_files_that_a_command_names_itself_are_guarded_too() {
    let folder = with_inputs();
    let build = "build out/onnx/demo/enc_fp32.onnx -o mine --sm 89";
    folder.write("mine.json", "{}");
    assert_kept(&folder, build, "mine.json", "is not a manifest");
    folder.ok(&format!("{build} --force"));
    assert_kept(&folder, WRITERS[8], "mine.json", "is a manifest");

    std::fs::remove_file(folder.path("out/index.json")).unwrap();
    let early = WRITERS[8].replace("OUT", "out/index.json");
    folder.run(&early).exits(2, &["of the output folder"]);

    let name = "demo-fp32.codec.exact-reference.raw.wav";
    let excerpt = format!("out/failures/{name}");
    let failing = "verify out --wav a.wav --case a.wav --ceiling 0.3";
    folder.run(failing).exits(1, &[&excerpt]);
    let before = folder.read(&excerpt);
    let again = format!("verify out --wav {excerpt} --case {name} --gain-db -1 --ceiling 0.2");
    folder.run(&again).exits(1, &["is an input"]);
    assert!(folder.read(&excerpt) == before);
}

#[test]
fn a_refused_run_withdraws_its_folders_report_and_a_reformatted_one() {
    let folder = BUILT.folder();
    folder.write("r.json", folder.json("out/report.json").to_string());
    folder
        .run("--sm 89 --out out --wav gone.wav --json r.json")
        .exits(2, &["gone"]);
    for report in ["out/report.json", "r.json"] {
        assert_eq!(folder.json(report)["verdict"], "fail");
        assert!(folder.text(report).contains("gone.wav"));
    }
}

#[test]
fn a_run_that_cannot_finish_leaves_no_report_that_says_pass() {
    let (folder, reports) = (BUILT.folder(), "--json r.json --junit r.xml --html r.html");
    let passing = format!("verify out --case dc-over {reports}");
    each(
        [
            "verify out --wav gone.wav",
            "--variant same-l --model-dir gone",
        ],
        |failing| {
            folder.ok(&passing);
            folder
                .run(&format!("{failing} {reports}"))
                .exits(2, &["gone"]);
            assert_eq!(folder.json("r.json")["verdict"], "fail");
            assert!(
                folder.text("r.xml").contains("<failure") && folder.text("r.xml").contains("gone")
            );
            assert!(
                folder.text("r.html").contains("<title>FAIL")
                    && folder.text("r.html").contains("gone")
            );
            // The last results are still a baseline.
            folder
                .run("verify out --case dc-over --baseline r.json")
                .exits(0, &["0 regressions"]);
            folder
                .run("verify out --case sweep --baseline r.json")
                .exits(1, &["dc-over"]);
        },
    );
}

#[test]
fn a_report_that_cannot_be_written_takes_the_others_with_it() {
    let folder = BUILT.folder();
    folder.ok("verify out --case dc-over --junit r.xml");
    folder.write("file", "in the way");
    folder
        .run("verify out --case dc-over --json file/r.json --junit r.xml")
        .exits(2, &["file"]);
    assert!(folder.text("r.xml").contains("<failure"));
}
