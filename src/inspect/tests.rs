use super::slices::resolve;
use super::spec::ModelSpec;
use super::structure::Attention;
use super::summary::Summary;
use crate::backend::profile::Shapes;
use crate::onnx::{DataType, Entry, Model, Patch};
use crate::passes::precision::{self, Precision};
use crate::passes::{graft, lower};
use crate::testing::*;

fn summary(model: &Model) -> Summary {
    Summary::new(
        model,
        ModelSpec::new(model, &Shapes::default(), None, None).unwrap(),
        (None, None),
        None,
    )
}

#[test]
fn structure_comes_from_the_wiring_whatever_the_names_and_passes() {
    let files = [
        ("same-l/dec_fp16", Attention::SlidingDifferential),
        ("same-l/enc_fp16", Attention::SlidingDifferential),
        ("same-s/dec_bf16", Attention::Differential),
    ];
    for (name, attention) in files {
        let mut model = stand_in(name);
        model.graph.rename(
            &(0..)
                .zip(model.graph.stored())
                .map(|(at, name)| (name.to_owned(), format!("w{at}")))
                .collect(),
        );
        for pass in [
            |_: &mut Model| {},
            |model: &mut Model| precision::apply(model, Precision::Bf16).unwrap(),
            |model: &mut Model| drop(lower::apply(model).unwrap()),
        ] {
            pass(&mut model);
            let found = summary(&model).structure;
            assert_eq!(
                (found.blocks, found.width, found.heads, found.attention),
                (2, Some(128), Some(2), Some(attention)),
                "{name}"
            );
        }
    }
}

#[test]
fn a_graft_is_reported_with_its_ceiling_even_from_another_tool() {
    let mut model = stand_in("same-s/dec_bf16");
    let plain = summary(&model);
    assert!(
        plain.grafted.is_none() && plain.tail.form.is_some() && plain.random_operators.len() == 1
    );
    let user_limiter = Model::load(&in_repository("limiter/exported.onnx")).ok();
    graft::apply(
        &mut model,
        &graft::Options {
            user_limiter,
            ..Default::default()
        },
    )
    .unwrap();
    model
        .graph
        .node
        .iter_mut()
        .for_each(|node| node.doc_string = None);
    let grafted = summary(&model);
    assert_eq!(grafted.grafted.unwrap().ceiling, Some(0.977));
    assert!(grafted.tail.reason.unwrap().contains("already grafted"));
}

#[test]
fn a_spec_has_sizes_state_pairs_and_slices_and_survives_json() {
    let mut state = binding("h", DataType::F16, &[1, -1]);
    let mut model = model(
        17,
        vec![state.clone(), binding("x", DataType::I64, &[-1])],
        {
            state.name = Some("next_h".into());
            state
        },
        |patch| patch.op("Neg", &["h"]),
    );
    let slices =
        r#"{"head": [null, 4], "rest": "4:", "tail": {"start": -3}, "back": [null, null, -2]}"#;
    model.header.metadata_props.push(Entry {
        key: Some("output_slices".into()),
        value: Some(slices.into()),
    });
    let spec = ModelSpec::new(&model, &"h:1x10".parse().unwrap(), None, None).unwrap();
    assert_eq!(
        (
            spec.outputs[0].elements,
            spec.outputs[0].bytes,
            spec.inputs[1].bytes
        ),
        (Some(10), Some(20), None)
    );
    assert_eq!(
        (&*spec.state_pairs[0].input, &*spec.state_pairs[0].output),
        ("h", "next_h")
    );
    let slices: Vec<_> = spec
        .output_slices
        .iter()
        .map(|slice| {
            (
                slice.start.unwrap(),
                slice.stop.unwrap(),
                slice.length.unwrap(),
            )
        })
        .collect();
    assert_eq!(slices, [(0, 4, 4), (4, 10, 6), (7, 10, 3), (9, -1, 5)]);
    assert_eq!(
        serde_json::from_str::<ModelSpec>(&serde_json::to_string(&spec).unwrap()).unwrap(),
        spec
    );
    assert_refused(
        ModelSpec::new(&model, &"h:2x10".parse().unwrap(), None, None),
        &["[1, h_1]", "[2, 10]"],
    );
}

#[test]
fn slices_resolve_as_in_python() {
    assert_eq!(
        resolve(&[Some(-99), Some(99)], Some(10)).unwrap(),
        (Some(0), Some(10), 1)
    );
    assert_eq!(
        resolve(&[Some(99), Some(-99), Some(-1)], Some(10)).unwrap(),
        (Some(9), Some(-1), -1)
    );
    assert_eq!(resolve(&[Some(-1), None], None).unwrap(), (None, None, 1));
    assert_refused(resolve(&[None, None, Some(0)], Some(1)), &["zero"]);
}

#[test]
fn a_shape_depends_on_data_only_through_values() {
    let shaped_by = |count: fn(&mut Patch) -> String| {
        let [x, y] = ["x", "y"].map(|name| binding(name, DataType::F32, &[-1]));
        let graph = model(17, vec![x], y, |patch| {
            let count = count(patch);
            let count = patch.cast(&count, DataType::I64);
            patch.op("ConstantOfShape", &[&count])
        });
        Vec::from_iter(
            summary(&graph)
                .unbuildable
                .into_iter()
                .map(|it| it.operator),
        )
    };
    assert_eq!(
        shaped_by(|patch| patch.op("Abs", &["x"])),
        ["ConstantOfShape"]
    );
    assert!(shaped_by(|patch| patch.op("Shape", &["x"])).is_empty());
    let typed_like_data = |patch: &mut Patch| {
        let shape = patch.op("Shape", &["x"]);
        patch.op("CastLike", &[&shape, "x"])
    };
    assert!(shaped_by(typed_like_data).is_empty());
}
