use super::{grafted, noclip};
use crate::audio::distance::Distance;
use crate::audio::quantise::{OutputForm, Rounding};
use crate::limiter::host::Limiter;
use crate::limiter::{LimiterParams, reference};
use crate::onnx::{Attribute, DataType, Model, Node, Patch, TensorProto, Types};
use crate::passes::graft::{Options, apply};
use crate::testing::*;

#[derive(Clone, Copy, Debug)]
enum Spelling {
    Initializer,
    Constant,
    ConstantThenCast,
}

#[derive(Clone, Copy, Debug)]
struct Form {
    data_type: DataType,
    bounded: bool,
    spelling: Spelling,
    scale_first: bool,
    identity: bool,
    clip: f64,
    scale: f64,
}

const USUAL: Form = Form {
    data_type: DataType::F32,
    bounded: true,
    spelling: Spelling::Initializer,
    scale_first: false,
    identity: false,
    clip: 1.0,
    scale: 32767.0,
};

/// A decoder that is nothing but a tail, on audio that float16 holds exactly.
fn decoder(form: Form) -> Model {
    let constant = |patch: &mut Patch, value: f64| {
        let tensor = |data_type| TensorProto::from_floats(data_type, &[], &[value]).unwrap();
        match form.spelling {
            Spelling::Initializer => patch.constant("c", tensor(form.data_type)),
            Spelling::Constant => patch.op_with(
                "Constant",
                &[],
                [Attribute::tensor("value", tensor(form.data_type))],
            ),
            Spelling::ConstantThenCast => {
                let wide = patch.op_with(
                    "Constant",
                    &[],
                    [Attribute::float("value_float", value as f32)],
                );
                patch.cast(&wide, form.data_type)
            }
        }
    };
    let clip = |patch: &mut Patch, tensor: &str, limit: f64| {
        let (low, high) = (constant(patch, -limit), constant(patch, limit));
        patch.op("Clip", &[tensor, &low, &high])
    };
    model(
        17,
        vec![binding("x", DataType::F16, &[1, 2, -1])],
        binding("pcm", DataType::I32, &[1, -1, 2]),
        |patch| {
            let mut audio = patch.op("Neg", &["x"]);
            if form.data_type == DataType::F32 {
                audio = patch.cast(&audio, DataType::F32);
            }
            let (clipped, scale) = (clip(patch, &audio, form.clip), constant(patch, form.scale));
            let mut steps = patch.op(
                "Mul",
                &if form.scale_first {
                    [&*scale, &clipped]
                } else {
                    [&*clipped, &scale]
                },
            );
            if form.bounded {
                steps = clip(patch, &steps, 32767.0);
            }
            let pcm = patch.cast(&steps, DataType::I32);
            let out = patch.transpose(&pcm, &[0, 2, 1]);
            if form.identity {
                patch.op("Identity", &[&out])
            } else {
                out
            }
        },
    )
}

#[test]
fn every_tail_form_comes_out_float32_bounded_and_exact() {
    let input = noise(&[1, 2, 1000], 1).converted(DataType::F16).unwrap();
    let raw: Vec<f32> = interleaved(&input).iter().map(|sample| -sample).collect();
    let spellings = [
        Spelling::Initializer,
        Spelling::Constant,
        Spelling::ConstantThenCast,
    ];
    for (bits, spelling) in (0..16).flat_map(|bits| spellings.map(|spelling| (bits, spelling))) {
        let data_type = if bits & 1 == 0 {
            DataType::F32
        } else {
            DataType::F16
        };
        let form = Form {
            data_type,
            bounded: bits & 2 == 0,
            scale_first: bits & 4 == 0,
            identity: bits & 8 == 0,
            spelling,
            ..USUAL
        };
        let mut source = decoder(form);
        let types = Types::infer(&source.graph);
        let outputs = source.graph.node.iter().map(|node| node.output_at(0));
        source.graph.value_info = outputs
            .map(|name| crate::onnx::ValueInfo::tensor(name, types.of(name).unwrap(), None))
            .collect();

        // A ceiling over full scale leaves the work to the bound.
        for (ceiling, rounding) in [("0.977", Rounding::Nearest), ("1.5", Rounding::Truncate)] {
            let params = LimiterParams::new(ceiling.parse().unwrap(), 44_100).unwrap();
            let limited = grafted(
                &source,
                Options {
                    params,
                    rounding,
                    ..Options::default()
                },
            );
            let output = OutputForm {
                rounding,
                ..OutputForm::default()
            };
            let wanted = Limiter::new(&params, 2).limit(&raw, |sample| output.emit(sample) as i32);
            assert_eq!(
                run(&limited, [("x", input.clone())]).into_pcm().unwrap(),
                wanted,
                "{form:?}"
            );
            assert!(
                limited
                    .graph
                    .value_info
                    .iter()
                    .all(|info| limited.graph.defined().any(|name| name == info.name())),
                "{form:?}"
            );
        }
        let unclipped = grafted(&source, noclip());
        assert_eq!(
            unclipped.graph.output,
            [binding("pcm", DataType::F32, &[1, -1, 2])]
        );
        assert_eq!(
            run(&unclipped, [("x", input.clone())]).into_f32().unwrap(),
            raw,
            "{form:?}"
        );
    }
}

#[test]
fn near_misses_are_refused_by_node_with_both_values() {
    let refused = |mut model: Model, words: &[&str]| {
        assert_refused(apply(&mut model, &Options::default()), words)
    };
    refused(
        decoder(Form { clip: 0.9, ..USUAL }),
        &[
            "Clip node \"t/Clip\"",
            "expected the bounds -1 and 1",
            "found -0.9 and 0.9",
        ],
    );
    refused(
        decoder(Form {
            scale: 32768.0,
            ..USUAL
        }),
        &[
            "Mul node \"t/Mul\"",
            "expected the scale 32767",
            "found 32768",
        ],
    );

    let mut shared = decoder(USUAL);
    shared
        .graph
        .node
        .push(Node::new("Abs", "meter", &["t/Clip"], &["level"]));
    refused(
        shared,
        &[
            "Clip node \"t/Clip\"",
            "second consumer",
            "Abs node \"meter\"",
        ],
    );

    let mut old = decoder(USUAL);
    old.declare_opset(6);
    refused(old, &["expected opset 7", "found opset 6"]);

    for options in [
        Options::default(),
        noclip(),
        Options {
            rounding: Rounding::Truncate,
            ..Options::default()
        },
    ] {
        let mut again = grafted(&decoder(USUAL), options);
        refused(again.clone(), &["already grafted"]);
        // As another tool would leave it: with no record, and then with no telling names either.
        again
            .graph
            .node
            .iter_mut()
            .for_each(|node| node.doc_string = None);
        if again.graph.output[0].element_type() == Some(DataType::I32) {
            refused(again.clone(), &["already grafted", "lim/Mul"]);
            again
                .graph
                .node
                .iter_mut()
                .for_each(|node| node.name = Some("n".into()));
            refused(again, &["already grafted"]);
        }
    }
}

#[test]
fn a_users_limiter_is_grafted_without_name_collisions() {
    let exported = Model::load(&in_repository("limiter/exported.onnx")).unwrap();
    let mut source = decoder(USUAL);
    source.graph.rename(
        &[
            ("t/Neg".to_owned(), "lim/Abs_output_0".to_owned()),
            ("t/Cast".to_owned(), "/Pad_output_0".to_owned()),
        ]
        .into(),
    );
    let limited = grafted(
        &source,
        Options {
            user_limiter: Some(exported.clone()),
            ..Options::default()
        },
    );

    let input = noise(&[1, 2, 4096], 2).converted(DataType::F16).unwrap();
    let wanted: Vec<f64> = reference::limit(&LimiterParams::default(), &interleaved(&input), 2)
        .iter()
        .map(|sample| -32767.0 * sample)
        .collect();
    assert!(
        Distance::between(&wanted, &run(&limited, [("x", input.clone())]).to_f64()).largest < 0.52
    );

    // An older limiter is raised to the decoder's opset, and a newer one refused.
    source.declare_opset(21);
    let raised = grafted(
        &source,
        Options {
            user_limiter: Some(exported.clone()),
            ..Options::default()
        },
    );
    assert_eq!(
        run(&raised, [("x", input.clone())]),
        run(&limited, [("x", input)])
    );
    source.declare_opset(15);
    assert_refused(
        apply(
            &mut source,
            &Options {
                user_limiter: Some(exported),
                ..Options::default()
            },
        ),
        &["expected opset 15", "found opset 17"],
    );
    assert_refused(
        apply(
            &mut decoder(USUAL),
            &Options {
                user_limiter: Some(decoder(USUAL)),
                ..Options::default()
            },
        ),
        &["lim_in", "[\"x\"]"],
    );
}

#[test]
fn a_plain_graft_changes_nothing_but_the_tail() {
    for name in ["same-s/dec_bf16", "same-l/dec_fp16"] {
        let source = stand_in(name);
        let limited = grafted(&source, Options::default());
        let trunk = source.graph.node.len() - 10;
        assert_eq!(limited.graph.node[..trunk], source.graph.node[..trunk]);
        assert_eq!(
            limited.graph.initializer[..source.graph.initializer.len()],
            source.graph.initializer
        );
        assert_eq!(
            (
                &limited.header,
                &limited.graph.output,
                &limited.graph.value_info
            ),
            (
                &source.header,
                &source.graph.output,
                &source.graph.value_info
            )
        );
        let is_old = |node: &Node| source.graph.node.iter().any(|old| old.name == node.name);
        assert!(
            limited
                .graph
                .node
                .iter()
                .all(|node| is_old(node) || node.name().starts_with("lim/"))
        );
    }
}
