//! The output folders of earlier releases open with the verdicts that they had.

use crate::support::*;
use crate::verdicts::latent;
use std::fs::{File, Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

const RELEASES: [&str; 3] = ["16f7aea", "bbf89dc", "553befc"];
const DECODE: &str = "decode z.npy a.wav --engines out --precision fp32";

/// As `out`, beside a latent.
fn stored(release: &str) -> Folder {
    let folder = Folder::new();
    let stored = File::open(folder.path(&format!("fixtures/folders/{release}.zip"))).unwrap();
    zip::ZipArchive::new(stored)
        .unwrap()
        .extract(folder.path("out"))
        .unwrap();
    folder.write("z.npy", latent([0.25; 400]));
    folder
}

/// Each latent is one cycle of a wave with a peak of 3.
#[track_caller]
fn assert_decodes(folder: &Folder) {
    folder.ok(DECODE);
    let frame = |at: usize| (0.75 * ((at % 64) as f32 / 10.0).sin() * 32767.0).round() as i32;
    let wanted = Vec::from_iter((0..400 * 64).map(frame));
    assert!(largest_difference(&folder.steps("a.wav"), &wanted) <= 1.0);
}

#[test]
fn a_folder_that_passed_decodes_with_nothing_written_to_it() {
    each(RELEASES, |release| {
        let folder = stored(release);
        let before = folder.files("out");
        set_permissions(folder.path("out"), Permissions::from_mode(0o555)).unwrap();
        assert_decodes(&folder);
        set_permissions(folder.path("out"), Permissions::from_mode(0o755)).unwrap();
        assert_eq!(folder.files("out"), before);
    });
}

#[test]
fn a_failure_outlives_the_report_that_held_it() {
    each(["16f7aea", "bbf89dc"], |release| {
        let folder = stored(release);
        let mut report = folder.json("out/report.json");
        report["runs"][0]["checks"][0]["status"] = "fail".into();
        folder.write("out/report.json", report.to_string());
        folder.run(DECODE).exits(2, &["failed its verification"]);
        folder.ok("verify out --case dc-over --max-error -30dB");
        std::fs::remove_file(folder.path("out/report.json")).unwrap();
        folder.run(DECODE).exits(2, &["failed its verification"]);
    });
}

#[test]
fn each_form_keeps_its_own_verdict_when_the_index_is_stored() {
    let (folder, failed) = (stored("553befc"), DECODE.replace("fp32", "fp16"));
    for is_stored in [false, true] {
        assert_eq!(folder.path("out/index.json").exists(), is_stored);
        assert_eq!(folder.path("out/verdicts.json").exists(), !is_stored);
        assert_decodes(&folder);
        folder.run(&failed).exits(2, &["failed its verification"]);
        folder.ok("verify out --case dc-over --max-error -30dB");
    }
}

#[test]
fn a_folder_of_any_release_verifies() {
    each(RELEASES, |release| {
        let folder = stored(release);
        folder.ok("verify out --max-error -30dB");
        assert_eq!(folder.json("out/index.json")["format"], 2);
        assert_decodes(&folder);
    });
}

#[test]
fn the_index_of_a_later_release_is_refused_and_left_alone() {
    let (folder, index) = (stored("553befc"), r#"{"format": 99}"#);
    folder.write("out/index.json", index);
    each([DECODE, "verify out"], |line| {
        _ = folder.run(line).exits(2, &["format 99"])
    });
    assert_eq!(folder.text("out/index.json"), index);
}
