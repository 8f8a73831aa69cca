//! Faults planted in a graph, each of which `verify` must name.

use crate::proto::{Attribute, Graph, Node, TensorProto};
use crate::support::*;

const VERIFY: &str = "verify --limited limited.onnx --noclip noclip.onnx";

fn pair(source: &str, options: &str) -> Folder {
    let folder = Folder::new();
    folder.ok(&format!("graft {source} limited.onnx --lower {options}"));
    folder.ok(&format!("graft {source} noclip.onnx --lower --noclip"));
    folder
}

fn planted(edit: impl FnOnce(&mut Graph)) -> Folder {
    let folder = pair(SAME_L, "");
    folder.edit("limited.onnx", "limited.onnx", edit);
    folder
}

/// The limiter's first or last node of an operator.
fn in_limiter(graph: &Graph, op_type: &str, last: bool) -> usize {
    let mut found = (0..graph.node.len()).filter(|&at| {
        graph.node[at].op_type() == op_type && graph.node[at].name().starts_with("lim/")
    });
    if last {
        found.next_back()
    } else {
        found.next()
    }
    .unwrap()
}

/// Passes one input of a node through a new operator.
fn insert(
    graph: &mut Graph,
    at: usize,
    position: usize,
    op_type: &str,
    more_inputs: Vec<TensorProto>,
    cast_to: Option<i64>,
) {
    let name = format!("fault{}", graph.node.len());
    let mut input = vec![std::mem::replace(
        &mut graph.node[at].input[position],
        name.clone(),
    )];
    for tensor in more_inputs {
        input.push(format!("{name}/{}", input.len()));
        graph.initializer.push(TensorProto {
            name: input.last().cloned(),
            ..tensor
        });
    }
    let attribute = cast_to
        .map(|to| Attribute {
            name: Some("to".into()),
            kind: Some(2),
            i: Some(to),
            ..Default::default()
        })
        .into_iter()
        .collect();
    graph.node.push(Node {
        op_type: Some(op_type.into()),
        input,
        output: vec![name],
        attribute,
        ..Default::default()
    });
}

fn integers(values: &[i64]) -> TensorProto {
    TensorProto {
        dims: vec![values.len() as i64],
        data_type: Some(7),
        int64_data: values.into(),
        ..Default::default()
    }
}

fn scalar(value: f32) -> TensorProto {
    TensorProto {
        data_type: Some(1),
        float_data: vec![value],
        ..Default::default()
    }
}

#[test]
fn the_unmodified_pair_passes() {
    let folder = pair(SAME_L, "--ceiling-input");
    folder
        .run(&format!(
            "{VERIFY} --json r.json --junit r.xml --html r.html"
        ))
        .exits(0, &["seeded random latents", "No engine was executed"]);
    let page = String::from_utf8(folder.read("r.html")).unwrap();
    assert!(
        page.contains("<h1 class=\"PASS\">")
            && page.matches("<svg").count() == 5
            && !page.contains("http")
    );
    assert!(
        String::from_utf8(folder.read("r.xml"))
            .unwrap()
            .contains("failures=\"0\"")
    );
    folder
        .run(&format!(
            "{VERIFY} --ceiling -6dB --latent fixtures/same-l/expected.npz"
        ))
        .exits(0, &["16422 peak"]);
    folder
        .run(&format!("{VERIFY} --case sweep --case nothing"))
        .exits(2, &["\"nothing\" matches no case"]);
    folder
        .run(&format!("{VERIFY} --json limited.onnx"))
        .exits(2, &["is an input"]);
    folder
        .run(&format!("{VERIFY} --html r --junit r"))
        .exits(2, &["two reports"]);
    let bursts = folder.ok(&format!(
        "{VERIFY} --samples-per-latent 256 --case burst-plus-40-db --junit -"
    ));
    assert!(bursts.stdout.starts_with("<?xml") && bursts.stdout.contains("tail.engaged"));
    folder
        .run("verify --limited noclip.onnx --noclip limited.onnx")
        .exits(2, &["swapped"]);
}

#[test]
fn a_suite_of_the_users_own_runs_beside_the_built_in_one() {
    let folder = pair(SAME_L, "");
    folder.write(
        "mine/s.toml",
        "format = 1\r\n[[case]]\r\nname = 'take'\r\nsignal = 'file'\r\nfile = 'take.wav'\r\ngain_db = 12\r\n",
    );
    folder.tone("mine/take.wav", 0.5, 5000, 44_100, 2);
    let line = format!(
        "{VERIFY} --suite-file mine/s.toml --encoder fixtures/same-l/enc_fp16.onnx --case take --json"
    );
    let cases = &folder.ok(&line).json()["runs"][0]["cases"];
    assert!(
        cases[0]["route"] == "codec"
            && cases[1]["route"] == "tail"
            && cases[1]["raw_peak"].as_f64().unwrap() > 1.9,
        "{cases}"
    );
}

#[test]
fn truncation_is_caught_with_a_diagnosis_that_repeats() {
    let folder = pair(SAME_L, "--no-round");
    folder.run(&format!("{VERIFY} --json 'a b/r.json'")).exits(
        1,
        &[
            "FAIL  codec.exact-host",
            "FAIL  tail.transparent",
            "limiter or quantiser is wrong",
        ],
    );
    let report = folder.json("a b/r.json");
    let mismatch = &report["runs"][0]["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["id"] == "codec.exact-host")
        .unwrap()["mismatch"];
    assert_eq!(mismatch["tolerance_that_would_pass_lsb"], 1);
    assert_eq!(
        mismatch["first"]["expected"].as_i64().unwrap().abs()
            - mismatch["first"]["actual"].as_i64().unwrap().abs(),
        1
    );
    assert!(
        hound::WavReader::open(folder.path(mismatch["excerpts"][2].as_str().unwrap()))
            .unwrap()
            .duration()
            > 4000
    );
    folder
        .run(
            mismatch["repeat"]
                .as_str()
                .unwrap()
                .strip_prefix("engine-build")
                .unwrap(),
        )
        .exits(1, &["FAIL  codec.exact-host"]);
    folder.ok(&format!("{VERIFY} --no-round --case sweep"));
}

#[test]
fn a_ceiling_of_0_978_is_caught() {
    pair(SAME_L, "--ceiling 0.978")
        .run(VERIFY)
        .exits(1, &["FAIL  tail.ceiling", "grafted with --ceiling 0.978"]);
}

#[test]
fn a_reach_of_3_is_caught() {
    pair(SAME_L, "--sample-rate 32000")
        .run(VERIFY)
        .exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn unlinked_channels_are_caught() {
    let folder = planted(|graph| {
        // Each channel becomes a batch entry of its own.
        let (first, last) = (
            in_limiter(graph, "Abs", false),
            in_limiter(graph, "Mul", true),
        );
        insert(
            graph,
            first,
            0,
            "Reshape",
            vec![integers(&[2, 1, -1])],
            None,
        );
        insert(graph, last, 1, "Reshape", vec![integers(&[1, 2, -1])], None);
    });
    folder.run(VERIFY).exits(
        1,
        &["FAIL  tail.exact-reference", "FAIL  codec.exact-reference"],
    );
}

#[test]
fn gain_shifted_by_one_sample_is_caught() {
    let folder = planted(|graph| {
        let start = graph.node[in_limiter(graph, "Slice", true)].input[1].clone();
        graph
            .initializer
            .iter_mut()
            .find(|tensor| tensor.name() == start)
            .unwrap()
            .raw_data = Some(33i64.to_le_bytes().to_vec().into());
    });
    folder.run(VERIFY).exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn gain_rounded_through_float16_is_caught() {
    let folder = planted(|graph| {
        let last = in_limiter(graph, "Mul", true);
        [10, 1]
            .into_iter()
            .for_each(|to| insert(graph, last, 1, "Cast", Vec::new(), Some(to)));
    });
    folder.run(VERIFY).exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn the_hard_clip_left_in_is_caught() {
    let folder = planted(|graph| {
        for at in [
            in_limiter(graph, "Abs", false),
            in_limiter(graph, "Mul", true),
        ] {
            insert(graph, at, 0, "Clip", vec![scalar(-1.0), scalar(1.0)], None);
        }
    });
    folder.run(VERIFY).exits(
        1,
        &["FAIL  codec.exact-reference", "FAIL  tail.exact-reference"],
    );
    folder
        .run(&format!(
            "verify --limited {SAME_L} --noclip noclip.onnx --case sweep"
        ))
        .exits(1, &["FAIL  tail.ceiling"]);
}

#[test]
fn the_hard_clip_left_in_both_graphs_is_caught() {
    let folder = Folder::new();
    folder.edit(SAME_L, "twice.onnx", |graph| {
        let clip = graph
            .node
            .iter()
            .position(|node| node.op_type() == "Clip")
            .unwrap();
        insert(
            graph,
            clip,
            0,
            "Clip",
            vec![scalar(-1.0), scalar(1.0)],
            None,
        );
    });
    folder.ok("graft twice.onnx limited.onnx --lower");
    folder.ok("graft twice.onnx noclip.onnx --lower --noclip");
    folder
        .run(&format!("{VERIFY} --case random-latent/8"))
        .exits(1, &["FAIL  noclip.unclipped", "PASS  codec.exact-host"]);
}

#[test]
fn a_decoder_of_fixed_length_is_verified_at_that_length() {
    let folder = pair(SAME_L, "");
    for name in ["limited.onnx", "noclip.onnx"] {
        folder.edit(name, name, |graph| {
            let tensor = graph.input[0]
                .value_type
                .as_mut()
                .unwrap()
                .tensor
                .as_mut()
                .unwrap();
            let length = &mut tensor.shape.as_mut().unwrap().dim[2];
            (length.value, length.param) = (Some(5), None);
        });
    }
    folder
        .run(&format!(
            "{VERIFY} --latent fixtures/same-l/expected.npz --case expected.npz"
        ))
        .exits(0, &["PASS  codec.exact-host", "only one shape"]);
}

#[test]
fn the_dither_left_in_is_caught() {
    pair(SAME_S, "")
        .run(VERIFY)
        .exits(1, &["FAIL  noclip.repeatable", "--deterministic"]);
}

fn set_last_bias(graph: &mut Graph, half_bits: u16) {
    let bias = graph
        .initializer
        .iter_mut()
        .find(|tensor| tensor.name() == "leave.bias")
        .unwrap();
    bias.raw_data = Some(
        [&half_bits.to_le_bytes(), &bias.raw_data()[2..]]
            .concat()
            .into(),
    );
}

#[test]
fn a_nan_in_the_trunk_is_caught() {
    let folder = planted(|graph| set_last_bias(graph, 0x7E00));
    folder.edit("noclip.onnx", "noclip.onnx", |graph| {
        set_last_bias(graph, 0x7E00)
    });
    folder
        .run(VERIFY)
        .exits(1, &["FAIL  codec.finite", "NaN in"]);
}

#[test]
fn a_probe_tells_differing_trunks_from_a_wrong_limiter() {
    planted(|graph| set_last_bias(graph, 0x3000))
        .run(VERIFY)
        .exits(
            1,
            &[
                "FAIL  codec.exact-host",
                "PASS  tail.exact-host",
                "the two trunks differ",
            ],
        );
}

#[test]
fn a_decoder_that_ignores_its_input_is_caught() {
    let folder = pair(SAME_L, "");
    for name in ["limited.onnx", "noclip.onnx"] {
        folder.edit(name, name, |graph| {
            let first = graph
                .node
                .iter()
                .position(|node| node.op_type() == "Cast" && node.input == ["latent"])
                .unwrap();
            insert(graph, first, 0, "Mul", vec![scalar(0.0)], None);
        });
    }
    folder
        .run(VERIFY)
        .exits(1, &["FAIL  noclip.input-dependent"]);
}

#[test]
fn the_exported_limiter_passes_the_quick_suite_and_drifts_in_the_nightly_one() {
    let folder = pair(SAME_L, "--limiter limiter/exported.onnx");
    folder.run(VERIFY).exits(0, &["% of samples differ"]);
    let report = folder
        .run(&format!(
            "{VERIFY} --suite nightly --case longest-call --json"
        ))
        .exits(1, &[])
        .json();
    let check = report["runs"][0]["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["id"] == "tail.exact-reference")
        .unwrap();
    assert!(
        (190.2..190.3).contains(&check["mismatch"]["first"]["seconds"].as_f64().unwrap()),
        "{check}"
    );
}
