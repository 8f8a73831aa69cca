//! The evidence judges nothing, and the checks run no model.

use std::path::{Path, PathBuf};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|it| it.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_under(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

#[track_caller]
fn assert_never_names(layer: &str, words: &[&str]) {
    let files = files_under(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("src/verify")
            .join(layer),
    );
    assert!(!files.is_empty());
    for file in files {
        let text = std::fs::read_to_string(&file).unwrap();
        let named = words.iter().find(|word| text.contains(**word));
        assert_eq!(named, None, "{}", file.display());
    }
}

#[test]
fn no_check_can_run_a_model() {
    assert_never_names(
        "checks",
        &[
            "crate::codec",
            "Backend",
            "Runnable",
            "Loader",
            "Probe",
            "gather",
        ],
    );
}

#[test]
fn no_evidence_knows_a_check() {
    assert_never_names("evidence", &["crate::report", "checks::"]);
    assert_never_names("cases", &["evidence::", "checks::"]);
}
