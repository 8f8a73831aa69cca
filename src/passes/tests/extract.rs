//! Cutting a text-to-speech graph in two, at the place that `inspect` suggests.

use crate::backend::Tensors;
use crate::inspect::{unbuildable, vocoder};
use crate::onnx::{Attribute, DataType, Dim, Model, Node, Patch, TensorProto, ValueInfo};
use crate::passes::extract;
use crate::testing::*;

fn layer(patch: &mut Patch, op: &str, input: &str, dims: &[i64]) -> String {
    let values = crate::audio::gaussian(dims.iter().product::<i64>() as usize, 3);
    let weights = patch.constant("weights", TensorProto::from_f32(dims, &values));
    patch.op(op, &[input, &weights])
}

fn call(patch: &mut Patch, tensor: &str, name: &str) -> String {
    patch.pass_on(tensor, name);
    name.into()
}

/// The text decides the number of frames, and a mask follows them through one more layer. With
/// `has_pitch`, a second stream joins only after the upsampling, and a voice does too.
fn speech(batch: i64, has_pitch: bool) -> Model {
    let mut inputs = vec![binding("text", DataType::F32, &[batch, 4, -1])];
    inputs.push(binding("voice", DataType::F32, &[1, 1, 1]));
    let audio = binding("audio", DataType::F32, &[batch, -1, -1]);
    model(17, inputs, audio, |patch| {
        let size = patch.op("Abs", &["text"]);
        let total = patch.op_with("ReduceSum", &[&size], [Attribute::int("keepdims", 0)]);
        let (zero, one) = (patch.scalar("zero", 0.0), patch.scalar("one", 1.0));
        let steps = patch.op("Range", &[&zero, &total, &one]);
        let mask = patch.op("Cos", &[&steps]);
        let mean = patch.reduce("ReduceMean", "text", &[2], true);
        let spread = patch.op("Mul", &[&mean, &mask]);
        let flowed = layer(patch, "Conv", &spread, &[6, 4, 1]);
        let masked = patch.op("Mul", &[&flowed, &mask]);
        let frames = call(patch, &masked, "cut:frames");
        let wide = layer(patch, "Conv", &frames, &[3, 6, 1]);
        let audio = layer(patch, "ConvTranspose", &wide, &[3, 1, 4]);
        if !has_pitch {
            return audio;
        }
        let pitch = patch.op("Sin", &[&spread]);
        let source = layer(patch, "ConvTranspose", &pitch, &[4, 1, 4]);
        patch.op("Sum", &[&audio, &source, "voice"])
    })
}

fn halves(model: &Model, tensors: &[String]) -> [Model; 2] {
    [extract::to, extract::from].map(|cut| {
        let mut half = model.clone();
        cut(&mut half, tensors).unwrap();
        half
    })
}

fn cut_from(model: &Model, tensors: &[&str]) -> anyhow::Result<Model> {
    let (mut model, tensors) = (model.clone(), tensors.iter().map(|&it| it.into()));
    extract::from(&mut model, &Vec::from_iter(tensors)).map(|()| model)
}

fn shapes(bindings: &[ValueInfo]) -> Vec<String> {
    Vec::from_iter(bindings.iter().map(|it| Dim::list(&it.dims().unwrap())))
}

#[test]
fn the_suggested_halves_give_the_audio_of_the_whole() {
    let rows = [
        (-1, false, &[("t/Mul_1", "[batch, 6, cut0_axis2]")][..]),
        (
            1,
            true,
            &[
                ("t/Range", "[cut0_axis0]"),
                ("t/Mul", "[1, 4, cut1_axis2]"),
                ("voice", "[1, 1, 1]"),
            ],
        ),
    ];
    for (batch, has_pitch, wanted) in rows {
        let (names, dims): (Vec<&str>, Vec<&str>) = wanted.iter().copied().unzip();
        let whole = speech(batch, has_pitch);
        let tensors = vocoder::start(&whole);
        assert_eq!(tensors, names);
        let [first, second] = halves(&whole, &tensors);
        assert_eq!(first.graph.output, second.graph.input);
        assert_eq!(shapes(&second.graph.input), dims);
        assert_eq!(second.graph.output[0].dims().unwrap()[1], Dim::Fixed(1));

        let inputs = named([
            ("text", noise(&[1, 4, 5], 1)),
            ("voice", noise(&[1, 1, 1], 2)),
        ]);
        let between: Tensors = tensors
            .into_iter()
            .zip(open(&first).run(&inputs).unwrap())
            .collect();
        let audio = |model, inputs| {
            open(model)
                .run(inputs)
                .unwrap()
                .remove(0)
                .into_f32()
                .unwrap()
        };
        assert_eq!(audio(&second, &between), audio(&whole, &inputs));
        assert!(unbuildable::find(&second).is_empty() && vocoder::start(&second).is_empty());
        assert!(unbuildable::find(&whole)[0].is_shaped_by_data);
    }
}

/// Nothing before `hidden` shows its shape.
fn opaque(after: impl FnOnce(&mut Patch) -> String) -> Model {
    let open = |name| binding(name, DataType::F32, &[1, -1, -1]);
    model(17, vec![open("x")], open("y"), |patch| {
        let same = patch.op_with("Einsum", &["x"], [Attribute::text("equation", "abc")]);
        call(patch, &same, "hidden");
        after(patch)
    })
}

#[test]
fn the_layers_after_a_tensor_show_its_channels_or_the_caller_must() {
    let turned = opaque(|patch| {
        let bent = patch.op("Relu", &["hidden"]);
        let turned = patch.transpose(&bent, &[0, 2, 1]);
        layer(patch, "Conv", &turned, &[1, 7, 3])
    });
    let cut = cut_from(&turned, &["hidden"]).unwrap();
    assert_eq!(shapes(&cut.graph.input), ["[1, cut0_axis1, 7]"]);

    let plain = opaque(|patch| patch.op("Det", &["hidden"]));
    assert_refused(
        cut_from(&plain, &["hidden"]),
        &["shows nothing", "hidden:1x192x-1"],
    );
    let ranked = opaque(|patch| patch.transpose("hidden", &[0, 2, 1]));
    assert_refused(
        cut_from(&ranked, &["hidden"]),
        &["shows only", "hidden:1x192x-1"],
    );
    let cut = cut_from(&plain, &["hidden:-1x5x-1"]).unwrap();
    assert_eq!(shapes(&cut.graph.input), ["[batch, 5, cut0_axis2]"]);
}

#[test]
fn one_output_of_a_node_can_be_cut_while_another_is_kept() {
    let pair = |name| binding(name, DataType::F32, &[1, -1]);
    let whole = model(
        17,
        vec![binding("x", DataType::F32, &[2, -1])],
        pair("y"),
        |patch| {
            patch
                .nodes
                .push(Node::new("Split", "split", &["x"], &["a", "b"]));
            patch.op("Sub", &["a", "b"])
        },
    );
    let (a, x) = (noise(&[1, 1], 1), noise(&[2, 1], 2));
    let wanted = a.clone().into_f32().unwrap()[0] - x.clone().into_f32().unwrap()[1];
    let found = run(&cut_from(&whole, &["a"]).unwrap(), [("a", a), ("x", x)]);
    assert_eq!(found.into_f32().unwrap(), [wanted]);
}

#[test]
fn a_cut_that_makes_no_sense_is_refused() {
    let whole = speech(1, false);
    cut_from(&whole, &["cut:frames:1x6x-1"]).unwrap();
    let refusals = [
        (&["nothing"][..], "no tensor \"nothing\""),
        (&["t/Identity"], "its tensor is \"cut:frames\""),
        (&["audio"], "is an output"),
        (&["t/weights"], "is a constant"),
        (&["cut:frames", "cut:frames"], "twice"),
        (&["cut:frames", "t/Cos"], "no output needs \"t/Cos\""),
        (&["cut:frames:1x7x-1"], "which shows 1x6x-1"),
        (&["cut:frames:1x6xL"], "expected a shape"),
    ];
    for (tensors, words) in refusals {
        assert_refused(cut_from(&whole, tensors), &[words]);
    }
}

#[test]
fn a_two_way_layer_stays_before_the_cut_and_its_time_is_not_taken_for_a_batch() {
    let open = |name| binding(name, DataType::F32, &[1, -1, -1]);
    let whole = model(17, vec![open("text")], open("audio"), |patch| {
        let wanted = patch.reduce("ReduceMax", "text", &[0, 1], false);
        let shape = patch.cast(&wanted, DataType::I64);
        let steps = patch.op("Reshape", &["text", &shape]);
        let weights = patch.constant("gates", TensorProto::from_f32(&[2, 3, 3], &[0.1; 18]));
        let form = [
            Attribute::text("direction", "bidirectional"),
            Attribute::int("hidden_size", 3),
        ];
        let states = patch.op_with("RNN", &[&steps, &weights, &weights], form);
        let summed = patch.reduce("ReduceMean", &states, &[1], false);
        let frames = patch.transpose(&summed, &[1, 2, 0]);
        layer(patch, "ConvTranspose", &frames, &[3, 1, 4])
    });
    assert_eq!(vocoder::start(&whole), ["t/Transpose"]);
    assert_refused(cut_from(&whole, &["t/ReduceMean"]), &["shows only"]);
    let cut = cut_from(&whole, &["t/ReduceMean:-1x1x3"]).unwrap();
    assert_eq!(shapes(&cut.graph.input), ["[cut0_axis0, 1, 3]"]);
}
