//! Downloads, and the cache that they share with Hugging Face's own clients.

use crate::hub::{COMMIT, Hub, TOKEN};
use crate::support::*;
use sha2::{Digest, Sha256};
use std::env;
use std::time::{Duration, Instant};

const REPOSITORY: &str = "models--stabilityai--stable-audio-3-optimized";
/// The sources are fetched and then this target is refused, so nothing is built.
const FETCH: &str = "--variant same-l --kind dec --sm 90";
/// What that refusal says.
const FETCHED: &str = "not 90";

fn start() -> (Folder, Hub) {
    (Folder::new(), Hub::start())
}

fn after_a_download() -> (Folder, Hub) {
    let (folder, hub) = start();
    hub.run(&folder, FETCH).exits(2, &[FETCHED]);
    (folder, hub)
}

#[track_caller]
fn assert_cached_in(folder: &Folder, cache: &str) {
    let file = "onnx/same-l/dec_dynamic_triton_swa.onnx";
    folder.assert_same(
        &format!("{cache}/{REPOSITORY}/snapshots/{COMMIT}/{file}"),
        SAME_L,
    );
}

#[test]
fn a_download_names_the_licence() {
    let (folder, hub) = start();
    let first = hub.run(&folder, FETCH).exits(2, &[FETCHED]);
    assert!(first.stderr.contains("Community License"));
    assert_cached_in(&folder, "hf/hub");
}

#[test]
fn a_download_lands_in_the_standard_cache_under_its_revision() {
    let (folder, hub) = start();
    hub.run(&folder, &format!("{FETCH} --revision v1"))
        .exits(2, &[FETCHED]);
    assert_cached_in(&folder, "hf/hub");
    assert_eq!(folder.text(&format!("hf/hub/{REPOSITORY}/refs/v1")), COMMIT);
}

#[test]
fn storage_never_sees_the_token() {
    let (_, hub) = after_a_download();
    let requests = hub.storage_requests();
    assert!(
        matches!(&requests[..], [only] if !only.contains(TOKEN)),
        "{requests:?}"
    );
}

#[test]
fn a_broken_download_resumes_where_it_stopped() {
    let (folder, hub) = start();
    hub.state().budget = Some(400_000);
    hub.run(&folder, FETCH)
        .exits(2, &["stopped at 400000", "resume"]);
    hub.state().budget = None;
    hub.run(&folder, FETCH).exits(2, &[FETCHED]);
    let requests = hub.storage_requests();
    assert!(
        matches!(&requests[..], [only] if only.contains("range: bytes=400000-")),
        "{requests:?}"
    );
    assert_cached_in(&folder, "hf/hub");
}

#[test]
fn a_cached_file_is_not_downloaded_again() {
    let (folder, hub) = after_a_download();
    hub.run(&folder, FETCH).exits(2, &[FETCHED]);
    assert!(hub.storage_requests().is_empty());
}

#[test]
fn the_cache_serves_while_the_hub_is_down() {
    let (folder, hub) = after_a_download();
    hub.state().status = Some(503);
    hub.run(&folder, FETCH)
        .exits(2, &["using the cached", FETCHED]);
}

#[test]
fn offline_the_cache_serves_without_a_request() {
    let (folder, hub) = after_a_download();
    hub.run(&folder, &format!("{FETCH} --offline"))
        .exits(2, &[FETCHED]);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn offline_a_file_that_is_not_cached_is_refused() {
    let (folder, hub) = start();
    Ran::of(hub.command(&folder, FETCH).env("HF_HUB_OFFLINE", "1")).exits(2, &["not in the cache"]);
}

#[test]
fn a_damaged_download_is_discarded() {
    let (folder, hub) = start();
    hub.state().corrupt = true;
    hub.run(&folder, FETCH)
        .exits(2, &["damaged", "expected the hash"]);
    assert!(
        folder
            .files(&format!("hf/hub/{REPOSITORY}/blobs"))
            .is_empty()
    );
}

#[test]
fn a_refusal_names_the_ways_forward_and_nothing_stands_in() {
    let (folder, hub) = start();
    hub.state().status = Some(403);
    let ran = hub.run(&folder, "--variant same-l").exits(
        2,
        &["HTTP 403", "HF_TOKEN", "--model-dir", "--variant demo"],
    );
    assert!(!ran.stderr.contains(TOKEN));
    assert!(!folder.path("engines").exists());
}

#[test]
fn a_busy_hub_is_tried_again() {
    let (folder, hub) = start();
    hub.state().busy_hub = [429, 503].into();
    hub.run(&folder, FETCH).exits(
        2,
        &["HTTP 429; trying again", "HTTP 503; trying again", FETCHED],
    );
    assert_cached_in(&folder, "hf/hub");
}

#[test]
fn busy_storage_is_tried_again() {
    let (folder, hub) = start();
    hub.state().busy_storage = [429, 503].into();
    hub.run(&folder, FETCH).exits(
        2,
        &["HTTP 429; trying again", "HTTP 503; trying again", FETCHED],
    );
    assert_cached_in(&folder, "hf/hub");
}

#[test]
fn the_next_try_waits_as_long_as_the_hub_asks() {
    each(
        [
            "Retry-After: 1",
            r#"RateLimit: "api";r=9;t=200, "resolvers";r=0;t=1"#,
        ],
        |header| {
            let (folder, hub) = start();
            hub.state().busy_hub = [429].into();
            hub.state().header = header;
            let started = Instant::now();
            hub.run(&folder, FETCH)
                .exits(2, &["trying again in 1s", FETCHED]);
            assert!(started.elapsed() >= Duration::from_secs(1));
        },
    );
}

#[test]
fn each_refusal_is_told_by_its_cause() {
    let rows = [
        (
            429,
            r#"RateLimit: "resolvers";r=0;t=3000"#,
            "try again in 3000 s",
        ),
        (
            404,
            "X-Error-Code: RevisionNotFound",
            "no branch, tag or commit \"main\"",
        ),
        (404, "X-Error-Code: EntryNotFound", "no such file"),
        (401, "X-Error-Code: RepoNotFound", "no such repository"),
        (
            401,
            "X-Error-Message: Invalid credentials in Authorization header",
            "does not accept the token",
        ),
        (
            403,
            "X-Error-Message: Access to this resource is disabled.",
            "is disabled",
        ),
        (403, "X-Error-Code: GatedRepo", "accept the model's licence"),
    ];
    each(rows, |(status, header, cause)| {
        let (folder, hub) = start();
        hub.state().status = Some(status);
        hub.state().header = header;
        let ran = hub.run(&folder, FETCH).exits(2, &[cause]);
        assert_eq!(
            ran.stderr.contains("licence"),
            header.ends_with("GatedRepo")
        );
    });
}

#[test]
fn an_absolute_redirect_is_followed_and_the_token_stays_on_its_hub() {
    let (folder, hub) = start();
    hub.state().moved_to = Some(hub.endpoint.clone());
    hub.run(&folder, FETCH).exits(2, &[FETCHED]);
    assert_cached_in(&folder, "hf/hub");

    let (folder, other) = start();
    hub.state().moved_to = Some(other.endpoint.clone());
    hub.run(&folder, FETCH).exits(2, &["no such file"]);
    assert!(matches!(&other.state().requests[..], [only] if !only.contains(TOKEN)));
}

#[test]
fn no_token_is_sent_where_the_variable_forbids_it() {
    let (folder, hub) = start();
    folder.write("hf/token", TOKEN);
    Ran::of(
        hub.command(&folder, FETCH)
            .env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"),
    )
    .exits(2, &[]);
    let requests = &hub.state().requests;
    assert!(!requests.is_empty() && requests.iter().all(|it| !it.contains(TOKEN)));
}

#[test]
fn the_older_name_of_the_token_variable_is_honoured() {
    let (folder, hub) = start();
    let mut command = hub.command(&folder, FETCH);
    command
        .env_remove("HF_TOKEN")
        .env("HUGGING_FACE_HUB_TOKEN", TOKEN);
    Ran::of(&mut command).exits(2, &[FETCHED]);
}

#[test]
fn the_older_name_of_the_cache_variable_is_honoured() {
    let (folder, hub) = start();
    Ran::of(
        hub.command(&folder, FETCH)
            .env("HUGGINGFACE_HUB_CACHE", "older"),
    )
    .exits(2, &[FETCHED]);
    assert_cached_in(&folder, "older");
}

#[test]
fn a_tilde_in_a_cache_variable_is_the_home_folder() {
    // The native libraries must still be found when the home folder moves.
    let usual_cache = || env::home_dir().unwrap().join(".cache").into();
    let libraries = env::var_os("XDG_CACHE_HOME").unwrap_or_else(usual_cache);
    let rows = [
        ("HF_HOME", "home/models/hub"),
        ("HF_HUB_CACHE", "home/models"),
        ("HUGGINGFACE_HUB_CACHE", "home/models"),
    ];
    each(rows, |(variable, cache)| {
        let (folder, hub) = start();
        let mut command = hub.command(&folder, FETCH);
        command
            .env("HOME", folder.path("home"))
            .env("XDG_CACHE_HOME", &libraries)
            .env(variable, "~/models");
        Ran::of(&mut command).exits(2, &[FETCHED]);
        assert_cached_in(&folder, cache);
    });
}

#[test]
#[ignore = "needs huggingface.co"]
fn with_the_hub_a_public_model_downloads_and_its_hash_is_checked() {
    let folder = Folder::new();
    let source = "[source]\nrepository = 'Xenova/all-MiniLM-L6-v2'\nfolder = 'onnx'\n[decoder]\nfiles.fp32 = ['model_quantized.onnx']";
    folder.write(
        "r.toml",
        format!("format = 1\nname = 'text'\nsample_rate = 16000\nprecision = 'fp32'\n{source}"),
    );
    // It arrives whole, and turns out to be no audio decoder.
    folder
        .run("--recipe r.toml")
        .exits(2, &["downloading Xenova", "384 rows"]);
    let blobs = "hf/hub/models--Xenova--all-MiniLM-L6-v2/blobs";
    let [name] = &folder.files(blobs)[..] else {
        panic!("expected one blob")
    };
    assert_eq!(
        *name,
        hex::encode(Sha256::digest(folder.read(&format!("{blobs}/{name}"))))
    );
}
