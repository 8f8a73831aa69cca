//! A model of an opset before 13 computes the same once it is raised.

use crate::onnx::{Attribute, DataType, Patch, TensorProto, ValueInfo};
use crate::passes::opset;
use crate::testing::*;

#[test]
fn each_old_form_gives_what_it_gave() {
    type Body = fn(&mut Patch) -> String;
    fn listed(patch: &mut Patch, op: &str, name: &str, values: &[i64]) -> String {
        patch.op_with(op, &["x"], [Attribute::ints(name, values)])
    }
    fn scaled(patch: &mut Patch, op: &str, mode: &str) -> String {
        let scales = patch.constant("scales", TensorProto::from_f32(&[4], &[1.0, 1.0, 1.0, 2.5]));
        patch.op_with(op, &["x", &scales], [Attribute::text("mode", mode)])
    }
    let bodies: [(i64, Body); 11] = [
        (7, |it| {
            it.op_with("Clip", &["x"], [Attribute::float("max", 0.3)])
        }),
        (9, |it| {
            it.op_with(
                "Pad",
                &["x"],
                [
                    Attribute::ints("pads", &[0, 0, 0, 1, 0, 0, 0, 2]),
                    Attribute::float("value", 2.0),
                ],
            )
        }),
        (9, |it| {
            it.op_with(
                "Slice",
                &["x"],
                [
                    Attribute::ints("starts", &[0, 1]),
                    Attribute::ints("ends", &[1, 2]),
                ],
            )
        }),
        (9, |it| scaled(it, "Upsample", "nearest")),
        (10, |it| scaled(it, "Resize", "linear")),
        (11, |it| it.op("Softmax", &["x"])),
        (11, |it| {
            it.op_with("LogSoftmax", &["x"], [Attribute::int("axis", 3)])
        }),
        (11, |it| listed(it, "ReduceSum", "axes", &[2])),
        (11, |it| listed(it, "Split", "split", &[1])),
        (12, |it| listed(it, "Squeeze", "axes", &[0])),
        (12, |it| listed(it, "Unsqueeze", "axes", &[2])),
    ];
    for (at, (version, body)) in bodies.into_iter().enumerate() {
        let inputs = vec![binding("x", DataType::F32, &[1, 3, 4, -1])];
        let old = model(
            version,
            inputs,
            ValueInfo::tensor("y", DataType::F32, None),
            body,
        );
        let mut raised = old.clone();
        assert_eq!(opset::make_supported(&mut raised).unwrap(), Some(version));
        assert_eq!(raised.opset(), 13);
        let [wanted, found] = [old, raised].map(|it| run(&it, [("x", noise(&[1, 3, 4, 6], 1))]));
        assert_eq!(wanted.shape(), found.shape(), "form {at}");
        let mut pairs = wanted.into_values().into_iter().zip(found.into_values());
        assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-6), "form {at}");
    }
}
