use crate::support::*;
use sha2::{Digest, Sha256};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
const BLOBS: &str = "hf/hub/models--stabilityai--stable-audio-3-optimized/blobs";
/// The sources are fetched and then this target is refused, so nothing is built.
const FETCH: &str = "--variant same-l --kind dec --sm 90";

#[derive(Default)]
struct State {
    /// The lower-case heads of the requests so far.
    requests: Vec<String>,
    status: Option<u16>,
    /// How many more bytes storage sends before it starts to drop connections.
    budget: Option<usize>,
    corrupt: bool,
}

/// A hub on loopback that has the decoder under its older name, and redirects to storage.
struct Hub {
    endpoint: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    fn start() -> Self {
        let (listener, state) = (
            TcpListener::bind("127.0.0.1:0").unwrap(),
            Arc::new(Mutex::new(State::default())),
        );
        let hub = Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            state: state.clone(),
        };
        let (endpoint, model) = (
            hub.endpoint.clone(),
            std::fs::read(in_repository("audio-tests").join(SAME_L)).unwrap(),
        );
        std::thread::spawn(move || {
            listener
                .incoming()
                .take(200)
                .flatten()
                .for_each(|stream| answer(stream, &mut state.lock().unwrap(), &endpoint, &model))
        });
        hub
    }

    fn run(&self, folder: &Folder, line: &str) -> Ran {
        self.state.lock().unwrap().requests.clear();
        Ran::of(
            folder
                .command(line)
                .env("HF_ENDPOINT", &self.endpoint)
                .env("HF_TOKEN", "secret")
                .env("NO_PROXY", "127.0.0.1"),
        )
    }

    fn storage_requests(&self) -> Vec<String> {
        self.state
            .lock()
            .unwrap()
            .requests
            .iter()
            .filter(|request| request.starts_with("get /storage"))
            .cloned()
            .collect()
    }
}

fn answer(mut stream: TcpStream, state: &mut State, endpoint: &str, model: &[u8]) {
    let lines = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let request = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let (digest, size) = (hex::encode(Sha256::digest(model)), model.len());
    let start: usize = request.split_once("range: bytes=").map_or(0, |(_, range)| {
        range.split('-').next().unwrap().parse().unwrap()
    });
    let mut body = Vec::new();
    let head = match state.status {
        Some(status) => format!("{status} No\r\nContent-Length: 0"),
        None if request.starts_with("get /storage") => {
            body = model[start..]
                .iter()
                .take(state.budget.unwrap_or(size))
                .map(|byte| byte ^ u8::from(state.corrupt))
                .collect();
            state.budget = state.budget.map(|budget| budget - body.len());
            format!(
                "{} OK\r\nContent-Length: {}\r\nContent-Range: bytes {start}-{}/{size}",
                if start > 0 { 206 } else { 200 },
                size - start,
                size - 1
            )
        }
        None if request.contains("/onnx/same-l/dec_dynamic_triton_swa.onnx")
            && request.contains("authorization: bearer secret") =>
        {
            format!(
                "302 Found\r\nContent-Length: 0\r\nLocation: {endpoint}/storage\r\nX-Repo-Commit: {COMMIT}\r\nX-Linked-Etag: \"{digest}\"\r\nX-Linked-Size: {size}"
            )
        }
        None => "404 Not Found\r\nContent-Length: 0".into(),
    };
    state.requests.push(request);
    let _ = stream.write_all(
        &[
            format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n").into_bytes(),
            body,
        ]
        .concat(),
    );
}

#[test]
fn a_download_resumes_lands_in_the_standard_cache_and_then_works_offline() {
    let (folder, hub) = (Folder::new(), Hub::start());
    hub.state.lock().unwrap().budget = Some(400_000);
    hub.run(&folder, FETCH)
        .exits(2, &["Community License", "stopped at 400000", "resume"]);
    hub.state.lock().unwrap().budget = None;
    hub.run(&folder, &format!("{FETCH} --revision v1"))
        .exits(2, &["not 90"]);
    let [request] = &hub.storage_requests()[..] else {
        panic!("expected one request")
    };
    assert!(
        request.contains("range: bytes=400000-") && !request.contains("secret"),
        "{request}"
    );
    assert_eq!(
        folder.read(&format!("{BLOBS}/../refs/v1")),
        COMMIT.as_bytes()
    );
    assert!(
        folder.read(&format!(
            "{BLOBS}/../snapshots/{COMMIT}/onnx/same-l/dec_dynamic_triton_swa.onnx"
        )) == folder.read(SAME_L)
    );

    hub.run(&folder, FETCH).exits(2, &["not 90"]);
    assert!(hub.storage_requests().is_empty());
    hub.state.lock().unwrap().status = Some(503);
    hub.run(&folder, FETCH)
        .exits(2, &["using the cached", "not 90"]);
    hub.run(&folder, &format!("{FETCH} --offline"))
        .exits(2, &["not 90"]);
    assert!(hub.state.lock().unwrap().requests.is_empty());
}

#[test]
fn a_damaged_download_is_discarded() {
    let (folder, hub) = (Folder::new(), Hub::start());
    hub.state.lock().unwrap().corrupt = true;
    hub.run(&folder, FETCH)
        .exits(2, &["damaged", "expected the hash"]);
    assert!(folder.files(BLOBS).is_empty());
}

#[test]
fn a_refusal_names_the_ways_forward_and_nothing_stands_in() {
    let (folder, hub) = (Folder::new(), Hub::start());
    hub.state.lock().unwrap().status = Some(403);
    let ran = hub.run(&folder, "--variant same-l").exits(
        2,
        &["HTTP 403", "HF_TOKEN", "--model-dir", "--variant demo"],
    );
    assert!(!ran.stderr.contains("secret") && !folder.path("engines").exists());
    Ran::of(
        folder
            .command("--variant same-l")
            .env("HF_ENDPOINT", &hub.endpoint)
            .env("HF_HUB_OFFLINE", "1"),
    )
    .exits(2, &["not in the cache"]);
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
        .exits(2, &["downloading Xenova", "cannot graft"]);
    let blobs = "hf/hub/models--Xenova--all-MiniLM-L6-v2/blobs";
    let [name] = &folder.files(blobs)[..] else {
        panic!("expected one blob")
    };
    assert_eq!(
        *name,
        hex::encode(Sha256::digest(folder.read(&format!("{blobs}/{name}"))))
    );
}
