//! An option that a message names is one that its command takes.

use super::{Cli, flags_of};
use crate::api::options::advice::{added_to, flags_in};
use crate::remedy::Remedy;
use clap::CommandFactory;
use std::path::{Path, PathBuf};

/// They spell out the arguments of other programs, or of a whole command.
const WRITE_COMMANDS: [&str; 4] = [
    "native/wheel.rs",
    "native/tools.rs",
    "tensorrt/locate.rs",
    "verify/notes.rs",
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let within = |path: PathBuf| {
        if path.is_dir() {
            sources(&path)
        } else {
            vec![path]
        }
    };
    let all = crate::files::entries(folder).into_iter().flat_map(within);
    all.filter(|path| path.extension() == Some("rs".as_ref()))
        .collect()
}

/// Each string literal outside the tests, with its file.
fn messages() -> Vec<(String, String)> {
    let (root, mut found) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        Vec::new(),
    );
    for path in sources(&root) {
        let file = path.strip_prefix(&root).unwrap().display().to_string();
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code = String::from_iter(lines.filter(|line| !line.trim_start().starts_with("//")));
        let code = code
            .replace("\\\\", "")
            .replace("\\\"", "")
            .replace("'\"'", "");
        let literals = code
            .split('"')
            .skip(1)
            .step_by(2)
            .filter(|_| !file.contains("test"));
        found.extend(literals.map(|text| (file.clone(), text.to_owned())));
    }
    found
}

/// The commands whose options a file may name. None is the pipeline.
fn verbs_of(file: &str) -> Vec<Option<String>> {
    let all = Cli::command();
    let all = all.get_subcommands().map(|it| it.get_name().to_owned());
    let name = file.strip_prefix("cli/").or(file.strip_prefix("api/"));
    let verbs = match name.and_then(|it| it.strip_suffix(".rs")) {
        None => return Vec::new(),
        Some(shared)
            if shared.starts_with("options/") || ["mod", "console", "flags"].contains(&shared) =>
        {
            return all.map(Some).chain([None]).collect();
        }
        Some("pipeline") => return vec![None],
        Some("transcode" | "open") => vec!["decode"],
        Some("model") => vec!["graft", "transform"],
        Some("limiter") => vec!["limit"],
        Some("kernels") => vec!["inspect"],
        Some(verb) => vec![verb],
    };
    Vec::from_iter(verbs.into_iter().map(|verb| Some(verb.into())))
}

/// Rules name options as text, so this is also what catches a misspelt one.
#[test]
fn a_message_or_a_rule_names_only_options_of_its_commands() {
    let (mut checked, mut by_file) = (0, std::collections::HashMap::new());
    for (file, text) in messages() {
        if WRITE_COMMANDS.iter().any(|name| file.ends_with(name)) {
            continue;
        }
        // Only Python and Rust can choose a GPU.
        for flag in flags_in(&text).filter(|&flag| flag != "--device") {
            let taken: &Vec<String> = by_file.entry(file.clone()).or_insert_with(|| {
                verbs_of(&file)
                    .iter()
                    .flat_map(|verb| flags_of(verb.as_deref()))
                    .collect()
            });
            assert!(taken.iter().any(|it| it == flag), "{file}: {text}");
            checked += 1;
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn no_command_has_an_option_twice() {
    Cli::command().debug_assert();
}

#[test]
fn a_command_that_a_message_quotes_takes_its_options() {
    let mut checked = 0;
    for (file, text) in messages() {
        // Options by themselves are the pipeline's, unless a command was named before them.
        let mut named = None;
        for quoted in text.split('`').skip(1).step_by(2) {
            let (line, verb) = match quoted.strip_prefix("engine-build ") {
                Some(line) => (
                    line,
                    line.split(' ').next().filter(|word| !word.starts_with('-')),
                ),
                None if quoted.starts_with("--") => (quoted, named),
                None => {
                    named = Cli::command()
                        .find_subcommand(quoted)
                        .and(Some(quoted))
                        .or(named);
                    continue;
                }
            };
            assert!(verb.is_none_or(|verb| Cli::command().find_subcommand(verb).is_some()));
            let taken = flags_of(verb);
            assert!(
                flags_in(line).all(|flag| taken.iter().any(|it| it == flag)),
                "{file}: {text}"
            );
            checked += 1;
        }
    }
    assert!(checked > 10, "{checked}");
}

#[test]
fn one_remedy_is_worded_for_each_command() {
    let advice = |verb| {
        let flags = flags_of(Some(verb));
        let offered = Vec::from_iter(flags.iter().map(String::as_str));
        added_to("fact", Some(Remedy::NameTimeAxis), &offered)
    };
    assert_eq!(advice("graft"), "fact; pass --time-axis");
    assert_eq!(
        advice("decode"),
        "fact; set decoder.time_axis in the --recipe"
    );
    assert_eq!(advice("bench"), "fact");
}
