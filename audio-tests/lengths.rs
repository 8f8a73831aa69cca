//! A decoder that takes only some lengths gives the audio of one call, or names lengths that do.

use crate::graphs::*;
use crate::support::*;
use crate::verdicts::{latent, write_model};

const PIPELINE: &str =
    "--model m.onnx --sample-rate 24000 --sm 89 --optimization-level 0 --out out";

fn value(at: usize) -> f32 {
    (at * 7 % 11) as f32 / 11.0
}

/// A decoder of waves, whose latents first pass through the nodes that `mix` appends.
fn built(mix: impl FnOnce(&mut crate::proto::Graph) -> String) -> Folder {
    let folder = Folder::new();
    write_model(&folder, 0.4);
    folder.edit("m.onnx", "m.onnx", |graph| {
        let waves = graph.node.len();
        graph.node[0].input[0] = mix(graph);
        graph.node.rotate_left(waves);
    });
    folder.ok(PIPELINE);
    folder
}

#[track_caller]
fn assert_decodes(folder: &Folder, length: usize, options: &str, mixed: impl Fn(usize) -> f32) {
    folder.write("z.npy", latent((0..length).map(value)));
    folder.ok(&format!("decode z.npy a.wav --engines out {options}"));
    let frame = |at: usize| mixed(at / 64) * 0.4 * ((at % 64) as f32 / 10.0).sin();
    let wanted = Vec::from_iter((0..64 * length).map(|at| (frame(at) * 32767.0).round() as i32));
    assert!(
        largest_difference(&folder.steps("a.wav"), &wanted) <= 1.0,
        "{length} {options}"
    );
}

#[test]
fn a_decoder_of_groups_takes_their_multiples() {
    each([3, 4], |step| {
        let folder = built(|graph| {
            let groups = append(
                graph,
                "Reshape",
                "latent",
                vec![integers(&[-1, step as i64])],
                vec![],
            );
            let reversal = (0..step * step).map(|at| f32::from(at / step + at % step == step - 1));
            append(
                graph,
                "MatMul",
                &groups,
                vec![floats(&[step, step], reversal.collect())],
                vec![],
            )
        });
        assert!(
            folder
                .text("out/m.toml")
                .contains(&format!("length_step = {step}"))
        );
        let reversed = |at: usize| value(at / step * step + step - 1 - at % step);
        for (length, options) in [
            (step, ""),
            (996, ""),
            (996, "--chunk 5"),
            (300, "--no-chunking"),
        ] {
            assert_decodes(&folder, length, options, reversed);
        }
        folder.write("z.npy", latent([0.5; 997]));
        let nearest = format!("996 and {}", 996 + step);
        for options in ["", "--chunk 5"] {
            folder
                .run(&format!("decode z.npy b.wav --engines out {options}"))
                .exits(2, &[&nearest]);
        }
        assert!(!folder.path("b.wav").exists());
    });
}

#[test]
fn a_decoder_of_one_length_ends_as_one_call_does_and_refuses_less() {
    let folder = built(|graph| {
        let length = &mut tensor_type(&mut graph.input[0]).shape.as_mut().unwrap().dim[2];
        (length.param, length.value) = (None, Some(64));
        let padded = append(
            graph,
            "Pad",
            "latent",
            vec![integers(&[0, 0, 0, 0, 0, 2])],
            vec![],
        );
        append(
            graph,
            "Conv",
            &padded,
            vec![floats(&[1, 1, 3], vec![0.5, 0.0, 0.5])],
            vec![],
        )
    });
    for length in [64, 101, 334] {
        let ahead = |at: usize| if at + 2 < length { value(at + 2) } else { 0.0 };
        assert_decodes(&folder, length, "", |at| 0.5 * (value(at) + ahead(at)));
    }
    folder.write("z.npy", latent([0.5; 63]));
    folder
        .run("decode z.npy b.wav --engines out")
        .exits(2, &["only 64", "works is 64"]);
}
