//! The lowerings of standard operators, against ONNX Runtime's own kernels and the real builder.

use crate::backend::profile::Profile;
use crate::backend::{Tensor, Tensors};
use crate::inspect::unbuildable;
use crate::onnx::{Attribute, DataType, Dim, Model, Node, Patch, TensorProto, ValueInfo};
use crate::passes::precision::{self, Precision, shares::untrue_name};
use crate::passes::{cpu_form, lower};
use crate::testing::*;

/// A graph with noise for its inputs. A negative size is an open axis that is fed at that size.
struct Case {
    model: Model,
    /// What it is held to, where ONNX Runtime departs from the standard on the model itself.
    reference: Option<Model>,
    inputs: Tensors,
}

impl Case {
    fn new(
        opset: i64,
        inputs: &[(&str, &[i64])],
        body: impl FnOnce(&mut Patch) -> Vec<String>,
    ) -> Self {
        let bindings = inputs.iter().map(|it| binding(it.0, DataType::F32, it.1));
        let mut model = Model::blank("test", opset, bindings.collect());
        let mut patch = Patch::new(&model, "t/");
        let outputs = body(&mut patch).into_iter();
        patch.outputs =
            Vec::from_iter(outputs.map(|it| ValueInfo::tensor(&it, DataType::F32, None)));
        patch.apply(&mut model).unwrap();
        let fed = |(seed, (name, shape)): (u64, &(&str, &[i64]))| {
            let shape = Vec::from_iter(shape.iter().map(|size| size.unsigned_abs() as usize));
            (name.to_string(), noise(&shape, seed))
        };
        let inputs = (1..).zip(inputs).map(fed).collect();
        Self {
            model,
            reference: None,
            inputs,
        }
    }

    fn results(&self, model: &Model) -> Vec<Tensor> {
        open(model).run(&self.inputs).unwrap()
    }

    /// `tolerance` is relative to the largest value.
    #[track_caller]
    fn assert_agrees(&self, op: &str, tolerance: f32, form: impl std::fmt::Debug) -> Model {
        assert!(is_rewritten(&self.model), "{form:?}");
        let mut lowered = self.model.clone();
        lower::apply(&mut lowered).unwrap();
        assert_eq!(lowered.graph.nodes_of(op).count(), 0, "{form:?}");
        let wanted = self.results(self.reference.as_ref().unwrap_or(&self.model));
        for (wanted, found) in wanted.into_iter().zip(self.results(&lowered)) {
            assert_eq!(wanted.sizes(), found.sizes(), "{form:?}");
            let [wanted, found] = [wanted, found].map(|it| it.into_f32().unwrap());
            let bound = tolerance * wanted.iter().fold(0.0, |peak, it| it.abs().max(peak));
            for (wanted, found) in wanted.iter().zip(found) {
                assert!(
                    (wanted - found).abs() <= bound,
                    "{form:?}: {wanted} and {found}"
                );
            }
        }
        lowered
    }

    /// With room on each open axis.
    fn assert_builds(&self, lowered: &Model) {
        let mut profile = Profile::spanning(&lowered.graph, &[&self.inputs]);
        for input in &lowered.graph.input {
            let sizes = profile.max.0.get_mut(input.name()).into_iter().flatten();
            for (size, dim) in sizes.zip(input.dims().unwrap()) {
                *size += if matches!(dim, Dim::Open(_)) { 8 } else { 0 };
            }
        }
        assert!(unbuildable::find(lowered).is_empty());
        assert!(plan_bytes(lowered, &[profile]).len() > 1000);
    }

    #[track_caller]
    fn assert_left_alone(&self, words: &str) {
        let mut lowered = self.model.clone();
        lower::apply(&mut lowered).unwrap();
        assert!(!is_rewritten(&self.model));
        assert!(lowered.graph == self.model.graph);
        let found = unbuildable::find(&lowered);
        let reasons = Vec::from_iter(found.iter().map(ToString::to_string)).join("\n");
        assert!(
            reasons.contains(words) && !reasons.contains("--lower"),
            "{reasons}"
        );
    }
}

fn is_rewritten(model: &Model) -> bool {
    !lower::side_by_side(model).unwrap().1.is_empty()
}

fn integer(patch: &mut Patch, value: i64) -> String {
    patch.constant("integer", TensorProto::from_i64(&[], &[value]))
}

fn weights(patch: &mut Patch, dims: &[i64]) -> String {
    let values = crate::audio::gaussian(dims.iter().product::<i64>() as usize, 9);
    patch.constant("weights", TensorProto::from_f32(dims, &values))
}

fn dft(opset: i64, shape: &[i64], axis: Option<i64>, length: Option<i64>, form: [i64; 2]) -> Case {
    let transform = |patch: &mut Patch, input: String| {
        let mut attributes = vec![
            Attribute::int("inverse", form[0]),
            Attribute::int("onesided", form[1]),
        ];
        let mut inputs = vec![input, length.map_or(String::new(), |it| integer(patch, it))];
        match axis {
            Some(axis) if opset < 20 => attributes.push(Attribute::int("axis", axis)),
            axis => inputs.extend(axis.map(|it| integer(patch, it))),
        }
        let inputs = Vec::from_iter(inputs.iter().map(String::as_str));
        vec![patch.op_with("DFT", &inputs, attributes)]
    };
    let mut case = Case::new(opset, &[("x", shape)], |patch| transform(patch, "x".into()));
    // ONNX Runtime inverts a one-sided spectrum wrongly unless it has just the bins for the length.
    if let (Some(length), [1, 1]) = (length, form) {
        let axis = axis
            .unwrap_or(if opset < 20 { 1 } else { -2 })
            .rem_euclid(4);
        let fitted = Case::new(opset, &[("x", shape)], |patch| {
            let mut pads = [0; 8];
            pads[4 + axis as usize] = length;
            let padded = patch.op_ints("Pad", "x", &[&pads]);
            let bins = patch.slice(&padded, axis, 0, length / 2 + 1);
            transform(patch, bins)
        });
        case.reference = Some(fitted.model);
    }
    case
}

#[test]
fn a_dft_agrees_in_every_form() {
    let forms = [
        ([0, 0], 1),
        ([0, 0], 2),
        ([0, 1], 1),
        ([1, 0], 1),
        ([1, 0], 2),
        ([1, 1], 2),
    ];
    for (form, parts) in forms {
        for opset in [17, 20] {
            for axis in [None, Some(1), Some(-2)] {
                for length in [None, Some(4), Some(15), Some(16)] {
                    let case = dft(opset, &[-2, 9, 6, parts], axis, length, form);
                    case.assert_agrees("DFT", 1e-5, (form, parts, opset, axis, length));
                }
            }
        }
        for length in [4, 32] {
            let case = dft(20, &[2, -9, 3, parts], Some(1), Some(length), form);
            let lowered = case.assert_agrees("DFT", 1e-5, (form, parts, length));
            if length == 32 && form[1] == 1 {
                case.assert_builds(&lowered);
            }
        }
    }
}

#[test]
fn an_stft_agrees_in_every_form() {
    for (shape, one_sided) in [
        (&[2, -50][..], 1),
        (&[2, -50, 1], 1),
        (&[2, -50, 1], 0),
        (&[1, -50, 2], 0),
    ] {
        for (points, has_window, has_length) in
            [(20, true, true), (16, true, false), (9, false, true)]
        {
            let stft = |patch: &mut Patch, input: &str| {
                // TensorRT takes no window that is computed.
                let stored = weights(patch, &[points]);
                let window = has_window.then(|| patch.op("Abs", &[&stored]));
                let length = has_length.then(|| integer(patch, points));
                let [window, length] = [window, length].map(Option::unwrap_or_default);
                let (step, form) = (integer(patch, 5), [Attribute::int("onesided", one_sided)]);
                patch.op_with("STFT", &[input, &step, &window, &length], form)
            };
            let mut case = Case::new(17, &[("x", shape)], |patch| vec![stft(patch, "x")]);
            // ONNX Runtime misreads a complex signal, so it gets each part as a real one.
            if shape.get(2) == Some(&2) {
                let by_parts = Case::new(17, &[("x", shape)], |patch| {
                    let [real, imaginary] = [0, 1].map(|part| {
                        let part = patch.slice("x", 2, part, part + 1);
                        stft(patch, &part)
                    });
                    let times_i = TensorProto::from_f32(&[2, 2], &[0.0, 1.0, -1.0, 0.0]);
                    let times_i = patch.constant("i", times_i);
                    let turned = patch.op("MatMul", &[&imaginary, &times_i]);
                    vec![patch.op("Add", &[&real, &turned])]
                });
                case.reference = Some(by_parts.model);
            }
            if !has_window && case.reference.is_none() {
                assert!(!is_rewritten(&case.model));
                case.assert_builds(&case.model);
                continue;
            }
            let lowered = case.assert_agrees("STFT", 1e-5, (shape, one_sided, points));
            if points == 20 && shape.last() != Some(&1) {
                case.assert_builds(&lowered);
            }
        }
    }
}

/// Seven frames of two channels. `axis` is the long one of `rank`, and `spare` samples follow.
fn col2im(rank: usize, axis: usize, [frame, hop, before, after, spare]: [i64; 5]) -> Case {
    Case::new(18, &[("x", &[2, 2 * frame, -7])], |patch| {
        let along = |value, other| {
            Vec::from_iter((0..rank).map(|it| if it == axis { value } else { other }))
        };
        let shape = patch.op("Shape", &["x"]);
        let count = patch.slice(&shape, 0, 2, 3);
        let hops = patch.op_ints("Mul", &count, &[&[hop]]);
        let length = patch.op_ints("Add", &hops, &[&[frame - hop - before - after + spare]]);
        let mut image = vec![patch.ints(&[1]); rank];
        image[axis] = length;
        let image = patch.concat(&Vec::from_iter(image.iter().map(String::as_str)), 0);
        let block = patch.ints(&along(frame, 1));
        let attributes = [
            Attribute::ints("strides", &along(hop, 1)),
            Attribute::ints("pads", &[along(before, 0), along(after, 0)].concat()),
        ];
        vec![patch.op_with("Col2Im", &["x", &image, &block], attributes)]
    })
}

#[test]
fn an_overlap_add_is_exact_in_every_form() {
    let forms = [
        [16, 4, 0, 0, 0],
        [10, 4, 3, 1, 3],
        [4, 4, 0, 0, 3],
        [3, 5, 1, 0, 4],
        [3, 1, 0, 2, 0],
    ];
    for form in forms {
        for (rank, axis) in [(1, 0), (2, 0), (2, 1)] {
            let case = col2im(rank, axis, form);
            let lowered = case.assert_agrees("Col2Im", 0.0, (rank, axis, form));
            if axis == 1 && form[0] >= 10 {
                case.assert_builds(&lowered);
            }
        }
    }
}

#[test]
fn elu_after_a_recurrent_layer_agrees_with_any_slope() {
    for alpha in [None, Some(0.3), Some(-2.0)] {
        let case = Case::new(13, &[("x", &[-300, 1, 1])], |patch| {
            let [own, earlier] = [(); 2].map(|()| layer_weights(patch, &[1, 1, 1], 1));
            let hidden = patch.op_with(
                "RNN",
                &["x", &own, &earlier],
                [Attribute::int("hidden_size", 1)],
            );
            // Far enough out to overflow an exponential.
            let gain = patch.scalar("gain", 1000.0);
            let wide = patch.op("Mul", &[&hidden, &gain]);
            let slope = Vec::from_iter(alpha.map(|it| Attribute::float("alpha", it)));
            Vec::from([&hidden, &wide].map(|it| patch.op_with("Elu", &[it], slope.clone())))
        });
        case.assert_agrees("Elu", 1e-6, alpha);
    }
}

#[test]
fn a_resize_after_a_recurrent_layer_agrees_in_every_mode() {
    let modes = [
        ("mode", "linear"),
        ("nearest_mode", "floor"),
        ("nearest_mode", "ceil"),
        ("nearest_mode", "round_prefer_ceil"),
        ("nearest_mode", "round_prefer_floor"),
    ];
    for (name, mode) in modes {
        for (places, times) in [
            ("asymmetric", 2.0),
            ("asymmetric", 3.0),
            ("half_pixel", 5.0),
            ("pytorch_half_pixel", 4.0),
        ] {
            let case = Case::new(13, &[("x", &[-9, 1, 1])], |patch| {
                let [own, earlier] = [(); 2].map(|()| layer_weights(patch, &[1, 1, 1], 1));
                let hidden = patch.op_with(
                    "RNN",
                    &["x", &own, &earlier],
                    [Attribute::int("hidden_size", 1)],
                );
                let rows = patch.transpose(&hidden, &[1, 2, 3, 0]);
                let scales = patch.constant(
                    "scales",
                    TensorProto::from_f32(&[4], &[1.0, 1.0, 1.0, times]),
                );
                let settings = [(name, mode), ("coordinate_transformation_mode", places)];
                let settings = settings.map(|(name, value)| Attribute::text(name, value));
                vec![patch.op_with("Resize", &[&rows, "", &scales], settings)]
            });
            let lowered = case.assert_agrees("Resize", 1e-6, (mode, places, times));
            if (mode, places) == ("linear", "half_pixel") {
                case.assert_builds(&lowered);
            }
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Attention {
    merged: bool,
    shared_heads: Option<i64>,
    mask: Option<DataType>,
    causal: bool,
    scale: Option<f32>,
    softcap: Option<f32>,
    past: bool,
}

impl Attention {
    /// Four heads, five queries, six new keys, and perhaps three of the past.
    fn case(self, opset: i64) -> Case {
        let (shared, keys) = (
            self.shared_heads.unwrap_or(4),
            if self.past { -9 } else { -6 },
        );
        let shape = |heads, length, width| match self.merged {
            true => vec![2, length, heads * width],
            false => vec![2, heads, length, width],
        };
        let (q, k, v) = (shape(4, -5, 8), shape(shared, -6, 8), shape(shared, -6, 4));
        let (mask, past_k, past_v) = ([-5, keys], [2, shared, -3, 8], [2, shared, -3, 4]);
        let mut inputs = vec![("q", &q[..]), ("k", &k), ("v", &v)];
        inputs.extend(self.mask.map(|_| ("m", &mask[..])));
        inputs.extend(
            [("pk", &past_k[..]), ("pv", &past_v)]
                .into_iter()
                .filter(|_| self.past),
        );
        Case::new(opset, &inputs, |patch| {
            let mask = match self.mask {
                Some(DataType::BOOL) => {
                    let floor = patch.scalar("floor", -0.5);
                    patch.op("Greater", &["m", &floor])
                }
                mask => mask.map_or("", |_| "m").into(),
            };
            let mut attribute = vec![Attribute::int("is_causal", self.causal.into())];
            attribute.extend(self.scale.map(|it| Attribute::float("scale", it)));
            attribute.extend(self.softcap.map(|it| Attribute::float("softcap", it)));
            if self.merged {
                attribute.push(Attribute::int("q_num_heads", 4));
                attribute.push(Attribute::int("kv_num_heads", shared));
            }
            let inputs = &["q", "k", "v", &mask, "pk", "pv"][..if self.past { 6 } else { 4 }];
            let outputs = &["y", "keys", "values"][..if self.past { 3 } else { 1 }];
            let node = Node::new("Attention", "attention", inputs, outputs);
            patch.nodes.push(Node { attribute, ..node });
            outputs.iter().map(|&it| it.into()).collect()
        })
    }
}

#[test]
fn attention_agrees_in_every_form() {
    for number in 0..96 {
        let form = Attention {
            merged: number & 1 != 0,
            causal: number & 2 != 0,
            past: number & 4 != 0,
            softcap: (number & 8 != 0).then_some(1.5),
            shared_heads: (number & 16 != 0).then_some(1 + number % 3 % 2),
            mask: [None, Some(DataType::BOOL), Some(DataType::F32)][number as usize / 32],
            scale: (number % 5 == 0).then_some(0.7),
        };
        let case = form.case(if number % 7 < 4 { 23 } else { 24 });
        let lowered = case.assert_agrees("Attention", 1e-5, form);
        if [0, 55, 63, 94].contains(&number) {
            case.assert_builds(&lowered);
        }
    }
}

#[test]
fn a_query_that_sees_no_key_gives_zeros_and_a_short_mask_hides_the_rest() {
    let shape = [1, 1, 2, 3];
    let case = Case::new(24, &[("x", &shape)], |patch| {
        let mask = TensorProto::from_bytes(DataType::BOOL, &[2, 1], vec![0, 1]);
        let mask = patch.constant("mask", mask);
        vec![patch.op("Attention", &["x", "x", "x", &mask])]
    });
    let mut lowered = case.model.clone();
    lower::apply(&mut lowered).unwrap();
    let first_value = &case.inputs["x"].clone().into_f32().unwrap()[..3];
    let found = case.results(&lowered).remove(0).into_f32().unwrap();
    assert_eq!(found, [&[0.0; 3], first_value].concat());
}

/// As PyTorch exports `x[:, w > 0] /= w[w > 0]`, or the same with another operator.
fn masked(op: &str) -> Case {
    Case::new(17, &[("x", &[1, -30])], |patch| {
        let (sum, floor) = (weights(patch, &[20]), patch.scalar("floor", 0.0));
        let mask = patch.op("Greater", &[&sum, &floor]);
        let found = patch.op("NonZero", &[&mask]);
        let places = patch.transpose(&found, &[1, 0]);
        let above = patch.op_with("Gather", &["x", &places], [Attribute::int("axis", 1)]);
        let below = patch.op("Gather", &[&sum, &places]);
        let quotients = patch.op(op, &[&above, &below]);
        let [zero, one] = [0, 1].map(|it| integer(patch, it));
        let rows = patch.op("Range", &[&zero, &one, &one]);
        let rows = patch.op_ints("Reshape", &rows, &[&[-1, 1]]);
        let both = patch.op("Add", &[&rows, &places]);
        let shape = patch.op("Shape", &[&both]);
        let [rows, columns] = [rows, places].map(|it| {
            let spread = patch.op("Expand", &[&it, &shape]);
            patch.op_ints("Unsqueeze", &spread, &[&[-1]])
        });
        let pairs = patch.concat(&[&rows, &columns], -1);
        let updates = patch.op("Reshape", &[&quotients, &shape]);
        vec![patch.op("ScatterND", &["x", &pairs, &updates])]
    })
}

#[test]
fn a_masked_division_is_exact_without_its_search() {
    let case = masked("Div");
    case.assert_builds(&case.assert_agrees("NonZero", 0.0, ()));
    masked("Mul").assert_left_alone("1 NonZero");
}

#[test]
fn a_form_that_is_not_covered_is_left_alone_and_named() {
    dft(20, &[1, -8, 2], None, None, [0, 0]).assert_left_alone("does not fix its length");
    dft(20, &[1, 8, -2], None, None, [0, 0]).assert_left_alone("whether its input is complex");
    dft(20, &[1, 8, 2], None, Some(1 << 40), [0, 0]).assert_left_alone("takes 1 to 4096");
    dft(20, &[1, 8, 2], Some(2), None, [0, 0]).assert_left_alone("no signal on axis 2");
    let columns = |image: &[i64], block: &[i64], dilations: &[i64]| {
        Case::new(18, &[("x", &[1, 2, 6])], |patch| {
            let (image, block) = (patch.ints(image), patch.ints(block));
            let dilations = [Attribute::ints("dilations", dilations)];
            vec![patch.op_with("Col2Im", &["x", &image, &block], dilations)]
        })
    };
    columns(&[2, 4], &[1, 2], &[1, 1]).assert_left_alone("exactly one axis");
    columns(&[8], &[2], &[2]).assert_left_alone("dilated");
    let mut case = Attention::default().case(25);
    let window = Attribute::int("left_window_size", 2);
    case.model.graph.node[0].attribute.push(window);
    case.assert_left_alone("left_window_size");
}

#[test]
fn what_builds_as_it_is_is_not_called_custom_and_keeps_its_kernel() {
    let half = |name| binding(name, DataType::F16, &[1, 2, 16, 64]);
    let source = model(23, vec![half("x")], half("y"), |patch| {
        let bent = patch.op("Elu", &["x"]);
        let layer = patch
            .floats("layer", DataType::F16, &[64, 64], &[0.01; 4096])
            .unwrap();
        let mixed = patch.op("MatMul", &[&bent, &layer]);
        patch.op("Attention", &[&mixed, &mixed, &mixed])
    });
    assert!(lower::custom_nodes(&source).next().is_none() && unbuildable::find(&source).is_empty());
    let (mut lowered, mut for_cpu) = (source.clone(), source);
    lower::apply(&mut lowered).unwrap();
    cpu_form::apply(&mut for_cpu).unwrap();
    let counts = |model: &Model| ["Elu", "Attention"].map(|op| model.graph.nodes_of(op).count());
    assert_eq!([counts(&lowered), counts(&for_cpu)], [[1, 1], [1, 1]]);
    assert!(plan_bytes(&lowered, &[]).len() > 1000);
}

#[test]
fn a_basis_stays_float32_and_is_not_counted_as_weights() {
    let mut case = Case::new(20, &[("x", &[1, -5, 2])], |patch| {
        let layer = weights(patch, &[2, 66]);
        let bins = patch.op("MatMul", &["x", &layer]);
        let bins = patch.op_ints("Reshape", &bins, &[&[1, -1, 33, 2]]);
        let form = ["inverse", "onesided"].map(|name| Attribute::int(name, 1));
        vec![patch.op_with("DFT", &[&bins], form)]
    });
    precision::apply(&mut case.model, Precision::Fp16).unwrap();
    let lowered = case.assert_agrees("DFT", 1e-5, ());
    assert_eq!(untrue_name(&lowered.graph, Precision::Fp16), None);
    case.assert_builds(&lowered);
}
