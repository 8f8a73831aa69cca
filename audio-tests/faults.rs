//! Faults planted in a graph, each of which `verify` must name.

use crate::graphs::*;
use crate::proto::Graph;
use crate::support::*;

fn planted(edit: impl FnOnce(&mut Graph)) -> Folder {
    let folder = Folder::with_pair(SAME_L, "");
    folder.edit("limited.onnx", "limited.onnx", edit);
    folder
}

/// The positions of the limiter's nodes of an operator.
fn in_limiter(graph: &Graph, op_type: &str) -> Vec<usize> {
    let is_wanted = |&at: &usize| {
        graph.node[at].op_type() == op_type && graph.node[at].name().starts_with("lim/")
    };
    (0..graph.node.len()).filter(is_wanted).collect()
}

/// The node that takes the audio's level.
fn detector(graph: &Graph) -> usize {
    in_limiter(graph, "Abs")[0]
}

/// The node that multiplies the audio, its input 0, by the gain, its input 1.
fn amplifier(graph: &Graph) -> usize {
    in_limiter(graph, "Mul").pop().unwrap()
}

fn clip_before(graph: &mut Graph, node: usize) {
    insert(
        graph,
        (node, 0),
        "Clip",
        vec![scalar(-1.0), scalar(1.0)],
        vec![],
    );
}

fn set_last_bias(graph: &mut Graph, value: f32) {
    let bias = initializer(graph, "leave.bias");
    let first = half::f16::from_f32(value).to_le_bytes();
    bias.raw_data = Some([&first, &bias.raw_data()[2..]].concat().into());
}

#[test]
fn a_ceiling_of_0_978_is_caught() {
    Folder::with_pair(SAME_L, "--ceiling 0.978")
        .run(VERIFY)
        .exits(1, &["FAIL  tail.ceiling", " --ceiling=0.978`"]);
}

#[test]
fn a_reach_of_3_is_caught() {
    Folder::with_pair(SAME_L, "--sample-rate 32000")
        .run(VERIFY)
        .exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn unlinked_channels_are_caught() {
    let folder = planted(|graph| {
        // Each channel becomes a batch entry of its own.
        let (audio, gain) = ((detector(graph), 0), (amplifier(graph), 1));
        insert(graph, audio, "Reshape", vec![integers(&[2, 1, -1])], vec![]);
        insert(graph, gain, "Reshape", vec![integers(&[1, 2, -1])], vec![]);
    });
    folder.run(VERIFY).exits(
        1,
        &["FAIL  tail.exact-reference", "FAIL  codec.exact-reference"],
    );
}

#[test]
fn gain_shifted_by_one_sample_is_caught() {
    let folder = planted(|graph| {
        let slice = in_limiter(graph, "Slice").pop().unwrap();
        let start = graph.node[slice].input[1].clone();
        initializer(graph, &start).raw_data = Some(33i64.to_le_bytes().to_vec().into());
    });
    folder.run(VERIFY).exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn gain_rounded_through_float16_is_caught() {
    let folder = planted(|graph| {
        let gain = (amplifier(graph), 1);
        for to in [FLOAT16, FLOAT] {
            insert(graph, gain, "Cast", vec![], vec![int("to", to)]);
        }
    });
    folder.run(VERIFY).exits(1, &["FAIL  tail.exact-reference"]);
}

#[test]
fn the_hard_clip_left_in_is_caught() {
    let folder = planted(|graph| {
        for node in [detector(graph), amplifier(graph)] {
            clip_before(graph, node);
        }
    });
    folder.run(VERIFY).exits(
        1,
        &["FAIL  codec.exact-reference", "FAIL  tail.exact-reference"],
    );
}

#[test]
fn a_decoder_that_was_never_grafted_is_caught() {
    Folder::with_pair(SAME_L, "")
        .run(&format!(
            "verify --limited {SAME_L} --noclip noclip.onnx --case sweep"
        ))
        .exits(1, &["FAIL  tail.ceiling"]);
}

#[test]
fn the_hard_clip_left_in_both_graphs_is_caught() {
    let folder = Folder::with_pair(SAME_L, "");
    let limited = folder.graph("limited.onnx");
    let audio = &limited.node[detector(&limited)].input[0];
    folder.edit_pair(|graph| {
        let unclipped = "unclipped".to_owned();
        let writer = graph.node.iter_mut().find(|node| node.output[0] == *audio);
        writer.unwrap().output[0] = unclipped.clone();
        append(
            graph,
            "Clip",
            &unclipped,
            vec![scalar(-1.0), scalar(1.0)],
            vec![],
        );
        graph.node.last_mut().unwrap().output[0] = audio.clone();
    });
    folder
        .run(&format!("{VERIFY} --case random-latent/8"))
        .exits(1, &["FAIL  noclip.unclipped", "PASS  codec.exact-host"]);
}

#[test]
fn a_doubled_hard_clip_is_removed_whole() {
    let folder = Folder::new();
    folder.edit(SAME_L, "twice.onnx", |graph| {
        clip_before(graph, position(graph, "Clip").unwrap())
    });
    folder.ok("graft twice.onnx noclip.onnx --lower --noclip");
    assert_eq!(position(&folder.graph("noclip.onnx"), "Clip"), None);
}

#[test]
fn dither_in_both_twins_costs_no_check() {
    Folder::with_pair(SAME_S, "").run(VERIFY).exits(
        0,
        &[
            "PASS  tail.exact-host",
            "PASS  codec.exact-host",
            "PASS  limited.level",
        ],
    );
}

#[test]
fn a_nan_in_the_trunk_is_caught() {
    let folder = Folder::with_pair(SAME_L, "");
    folder.edit_pair(|graph| set_last_bias(graph, f32::NAN));
    folder
        .run(VERIFY)
        .exits(1, &["FAIL  codec.finite", "NaN in"]);
}

#[test]
fn a_probe_tells_differing_trunks_from_a_wrong_limiter() {
    planted(|graph| set_last_bias(graph, 0.125))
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
    let folder = Folder::with_pair(SAME_L, "");
    folder.edit_pair(|graph| {
        let first = graph
            .node
            .iter()
            .position(|node| node.op_type() == "Cast" && node.input == ["latent"]);
        insert(graph, (first.unwrap(), 0), "Mul", vec![scalar(0.0)], vec![]);
    });
    folder
        .run(VERIFY)
        .exits(1, &["FAIL  noclip.input-dependent"]);
}

#[test]
fn the_exported_limiter_drifts_from_190_seconds_on() {
    let folder = Folder::with_pair(SAME_L, "--limiter limiter/exported.onnx");
    let line = format!("{VERIFY} --case longest-call --json");
    let report = folder.run(&line).exits(1, &[]).json();
    let first = &check(&report, "tail.exact-reference")["mismatch"]["first"];
    assert!(
        (190.2..190.3).contains(&first["seconds"].as_f64().unwrap()),
        "{first}"
    );
}
