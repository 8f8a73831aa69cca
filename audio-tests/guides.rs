//! The examples in the manual, run as a reader would run them.
//!
//! A page's `sh` blocks are run, and a `text` block after one shows some of what it prints. A `bash`
//! block needs a GPU, a download or the reader's own files.

use crate::support::*;
use std::path::Path;
use std::{env, fs};

/// The other pages' examples continue in its folder.
static WALKTHROUGH: Shared = Shared::new(|clone| follow("walkthrough.md", clone));

fn read(file: &str) -> String {
    fs::read_to_string(in_repository(file)).unwrap()
}

/// The language and the content of each fenced block.
fn fences(text: &str) -> Vec<(&str, &str)> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.map(|it| it.split_once('\n').unwrap()).collect()
}

fn blocks<'t>(text: &'t str, language: &str) -> Vec<&'t str> {
    let own = fences(text).into_iter().filter(|it| it.0 == language);
    own.map(|it| it.1).collect()
}

/// `...` stands for a word, or for the rest of the line. Processors round differently, so a figure
/// with decimals may be 1% off.
fn is_shown_by(shown: &str, printed: &str) -> bool {
    let [shown, printed] = [shown, printed].map(|it| Vec::from_iter(it.split_whitespace()));
    let is_alike = |(&a, &b): (&&str, &&str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(own), Ok(other)) if a.contains('.') => (own - other).abs() <= 0.01 * own.abs(),
        _ => a == b || a == "...",
    };
    let goes_on = shown.last() == Some(&"...") && shown.len() < printed.len();
    (goes_on || shown.len() == printed.len()) && shown.iter().zip(&printed).all(is_alike)
}

#[track_caller]
fn assert_prints(ran: Ran, shown: &str) -> Ran {
    let printed = format!("{}{}", ran.stdout, ran.stderr);
    for line in shown.lines() {
        let is_printed = printed.lines().any(|it| is_shown_by(line, it));
        assert!(is_printed, "{line:?} is not in:\n{printed}");
    }
    ran
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(in_repository("docs")).unwrap();
    let names = names.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".md")).collect()
}

/// Runs a page's `sh` blocks in `work`, a folder at the top of what looks like a clone.
fn follow(page: &str, clone: &Folder) -> Ran {
    let text = read(&format!("docs/{page}"));
    let script = blocks(&text, "sh").concat();
    // `cargo test` has built the examples.
    let script = script.replace("cargo run --example decode --", "decode");

    std::os::unix::fs::symlink(in_repository("audio-tests"), clone.path("audio-tests")).unwrap();
    fs::create_dir_all(clone.path("work")).unwrap();
    let program = Path::new(env!("CARGO_BIN_EXE_engine-build"));
    let programs = program.parent().unwrap();
    let path = env::var_os("PATH").unwrap();
    let path = [programs.to_owned(), programs.join("examples")]
        .into_iter()
        .chain(env::split_paths(&path));

    let mut bash = clone.isolated("bash");
    bash.args(["-e", "-o", "pipefail", "-c", &script])
        .current_dir(clone.path("work"))
        .env("PATH", env::join_paths(path).unwrap());
    assert_prints(
        Ran::of(&mut bash).exits(0, &[]),
        &blocks(&text, "text").concat(),
    )
}

#[test]
fn the_walkthrough_ends_in_a_wav_and_a_passing_report() {
    WALKTHROUGH.ran().exits(0, &["PASS  codec.exact-host"]);
    let clone = WALKTHROUGH.folder();
    assert!(clone.wav("work/limited.wav").duration() >= 88_200);
    assert!(
        clone
            .text("work/report.html")
            .contains("<h1 class=\"PASS\">")
    );
}

#[test]
fn the_guide_to_your_own_decoder_ends_in_a_wav() {
    let clone = Folder::new();
    follow("own-decoder.md", &clone).exits(0, &["PASS  codec.exact-host"]);
    assert!(clone.steps("work/out.wav").iter().any(|&step| step != 0));
}

#[test]
fn the_examples_of_every_other_page_print_what_it_shows() {
    let is_left = |page: &String| {
        let has_example = !blocks(&read(&format!("docs/{page}")), "sh").is_empty();
        has_example && !["own-decoder.md", "walkthrough.md"].contains(&page.as_str())
    };
    each(pages().into_iter().filter(is_left), |page| {
        follow(&page, &WALKTHROUGH.folder());
    });
}

#[test]
fn each_guide_opens_with_an_example_and_its_output() {
    let readme = read("README.md");
    let (_, contents) = readme.split_once("**Getting started**").unwrap();
    let (guides, _) = contents.split_once("**Reference**").unwrap();
    let guides = Vec::from_iter(links(guides));
    assert!(guides.len() > 5, "{guides:?}");
    each(guides, |guide| {
        let text = read(guide);
        let opening = text.split("\n## ").next().unwrap();
        assert!(!blocks(opening, "text").is_empty());
    });
}

fn links(text: &str) -> impl Iterator<Item = &str> {
    let targets = text.split("](").skip(1);
    targets.map(|rest| rest.split_once(')').unwrap().0)
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = |it: &char| it.is_alphanumeric() || " -".contains(*it);
        let words = heading.trim_start_matches(['#', ' ']).to_lowercase();
        String::from_iter(words.chars().filter(kept)).replace(' ', "-")
    };
    let manual = pages().into_iter().map(|page| format!("docs/{page}"));
    let others = ["README.md", "CHANGELOG.md", "limiter/SPEC.md"].map(String::from);
    each(manual.chain(others), |page| {
        for link in links(&read(&page)).filter(|it| !it.contains("://")) {
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => in_repository(&page),
                _ => in_repository(&page).with_file_name(file),
            };
            assert!(target.exists(), "{link}");
            if !wanted.is_empty() {
                let text = fs::read_to_string(target).unwrap();
                let mut headings = text.lines().filter(|line| line.starts_with('#'));
                assert!(headings.any(|it| anchor(it) == wanted), "{link}");
            }
        }
    });
}

#[test]
fn the_library_page_opens_with_lines_of_the_example_that_it_runs() {
    let (page, example) = (read("docs/library.md"), read("examples/decode.rs"));
    for line in blocks(&page, "rust")[0].lines() {
        assert!(example.contains(line), "{line}");
    }
}

#[test]
fn the_readme_shows_what_the_demo_prints() {
    let readme = read("README.md");
    assert_prints(Folder::new().ok("--sm 89"), blocks(&readme, "text")[0]);
}
