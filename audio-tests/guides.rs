//! The commands in the guides, run as a reader would run them.

use crate::support::*;
use std::path::Path;
use std::{env, fs};

/// Runs a page's `sh` blocks in `work`, an empty folder at the top of what looks like a clone.
fn follow(page: &str) -> (Folder, Ran) {
    let text = fs::read_to_string(in_repository(page)).unwrap();
    let blocks = text.split("```sh\n").skip(1);
    let script: String = blocks
        .map(|rest| rest.split_once("```").unwrap().0)
        .collect();

    let clone = Folder::new();
    for name in ["audio-tests", "docs", "engines", "scripts"] {
        std::os::unix::fs::symlink(in_repository(name), clone.path(name)).unwrap();
    }
    fs::create_dir(clone.path("work")).unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_engine-build")).parent();
    let path = env::var_os("PATH").unwrap();
    let path = programs
        .map(Path::to_owned)
        .into_iter()
        .chain(env::split_paths(&path));

    let mut bash = clone.isolated("bash");
    bash.args(["-e", "-c", &script])
        .current_dir(clone.path("work"))
        .env("PATH", env::join_paths(path).unwrap());
    let ran = Ran::of(&mut bash);
    (clone, ran)
}

#[test]
fn the_walkthrough_ends_in_a_wav_and_a_passing_report() {
    let (clone, ran) = follow("docs/walkthrough.md");
    ran.exits(0, &["PASS  codec.exact-host"]);
    assert!(clone.wav("work/limited.wav").duration() >= 88_200);
    assert!(
        clone
            .text("work/report.html")
            .contains("<h1 class=\"PASS\">")
    );
}

#[test]
fn the_vocoder_guide_ends_in_a_wav() {
    let (clone, ran) = follow("docs/own-vocoder.md");
    ran.exits(0, &["PASS  codec.exact-host"]);
    assert!(clone.steps("work/out.wav").iter().any(|&step| step != 0));
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    let (shown, _) = readme
        .split_once("```text\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap();
    let lines: Vec<&str> = shown.lines().filter(|line| line.trim() != "...").collect();
    Folder::new().run("--sm 89").exits(0, &lines);
}
