use super::integer::{Axis, IntegerLayer};
use super::*;
use crate::audio::distance::Distance;
use crate::audio::gaussian;
use crate::backend::Tensor;
use crate::onnx::{Attribute, DataType, Model, TensorProto};
use crate::testing::*;
use crate::weights::layers::quantise;
use crate::weights::{Tier, pot5};
use rand::{RngExt, SeedableRng};
use std::process::Command;

/// The layer with plain multiplications, from the packed bytes.
fn reference(layer: &IntegerLayer, input: &[i8], [height, width]: [i64; 2]) -> Vec<i8> {
    let axes = [&[Axis::UNIT; 2], &layer.axes[..]].concat();
    let (y, x, outputs, per_group) = (
        axes[axes.len() - 2],
        axes[axes.len() - 1],
        layer.bias.len(),
        layer.inputs / layer.groups,
    );
    let row = per_group * (y.kernel * x.kernel) as usize;
    let levels = pot5::unpack(
        &layer.packed,
        if layer.axes.is_empty() {
            row
        } else {
            row * outputs
        },
    );
    let starts = |axis: Axis, extent: i64| {
        (-axis.pad_before..=extent + axis.pad_after - axis.span()).step_by(axis.stride as usize)
    };
    let value = |channel: usize, top: i64, left: i64| {
        let term = |(at, &level): (i64, &i8)| {
            let source = (channel / (outputs / layer.groups) * per_group) as i64
                + at / (y.kernel * x.kernel);
            let (row, column) = (
                top + at / x.kernel % y.kernel * y.dilation,
                left + at % x.kernel * x.dilation,
            );
            let inside = (0..height).contains(&row) && (0..width).contains(&column);
            i64::from(level)
                * i64::from(if inside {
                    input[((source * height + row) * width + column) as usize]
                } else {
                    layer.pad_value
                })
        };
        let sum = i64::from(layer.bias[channel])
            + (0..)
                .zip(&levels[channel * row..][..row])
                .map(term)
                .sum::<i64>();
        let scaled =
            (sum as f64 * f64::from(layer.mantissa) / f64::from(layer.shift).exp2()).round();
        scaled.clamp(if layer.relu { 0.0 } else { -128.0 }, 127.0) as i8
    };
    let places: Vec<(i64, i64)> = starts(y, height)
        .flat_map(|top| starts(x, width).map(move |left| (top, left)))
        .collect();
    (0..outputs)
        .flat_map(|channel| places.iter().map(move |&place| (channel, place)))
        .map(|(channel, (top, left))| value(channel, top, left))
        .collect()
}

fn layer_model(
    op_type: &str,
    input: &[usize],
    dims: &[i64],
    attributes: Vec<Attribute>,
    relu: bool,
    bias_level: f32,
) -> Model {
    let sizes: Vec<i64> = input.iter().map(|&size| size as i64).collect();
    let mut model = model(
        17,
        vec![binding("x", DataType::F32, &sizes)],
        binding("y", DataType::F32, &vec![-1; input.len()]),
        |patch| {
            // Cubing gives long runs of zeros as well as large weights.
            let values: Vec<f32> = gaussian(dims.iter().product::<i64>() as usize, 1)
                .iter()
                .map(|value| value.powi(3))
                .collect();
            let channels = dims[usize::from(op_type == "MatMul")];
            let bias: Vec<f32> = gaussian(channels as usize, 2)
                .iter()
                .map(|value| value * bias_level)
                .collect();
            let (weights, bias) = (
                patch.constant("w", TensorProto::from_f32(dims, &values)),
                patch.constant("b", TensorProto::from_f32(&[channels], &bias)),
            );
            let mut result = patch.op_with(
                op_type,
                &["x", &weights, &bias][..if op_type == "MatMul" { 2 } else { 3 }],
                attributes,
            );
            if op_type == "MatMul" {
                result = patch.op("Add", &[&result, &bias]);
            }
            if relu {
                patch.op("Relu", &[&result])
            } else {
                result
            }
        },
    );
    model.graph.node[0].name = Some("*/ int main; /* é\n#error".into());
    model
}

fn program(model: &Model, input: &Tensor, first: Normalisation) -> Result<(Program, Model)> {
    let (executor, layers) = (cpu(), quantise(model, Tier::Pot5, &[])?);
    Ok((
        Program::new(
            &Rig::new(&executor, model, None, vec![named([("x", input.clone())])])?,
            &layers,
            first,
        )?,
        applied(model, &layers)?,
    ))
}

fn run_c(program: &Program, extents: &[usize], inputs: &[Vec<i8>], outputs: usize) -> Vec<i8> {
    let folder = tempfile::tempdir().unwrap();
    program.write(folder.path()).unwrap();
    let (name, size) = (program.functions().next().unwrap(), inputs[0].len());
    let arguments: String = extents.iter().map(|extent| format!("{extent}, ")).collect();
    let main = format!(
        "#include \"pot5.h\"\n#include <stdio.h>\nint main(void) {{\n static int8_t in[{size}], out[{outputs}];\n \
         while (fread(in, {size}, 1, stdin) == 1) {{ if ({name}(in, {arguments}out) != 0) return 1; fwrite(out, {outputs}, 1, stdout); }}\n return 0;\n}}\n"
    );
    files::write(&folder.path().join("main.c"), main)
        .and_then(|()| {
            files::write(
                &folder.path().join("in"),
                bytemuck::cast_slice(&inputs.concat()),
            )
        })
        .unwrap();
    let script = "cc -std=c99 -pedantic -Wall -Wextra -Werror -fsanitize=undefined -fno-sanitize-recover=all main.c pot5.c -o main && ./main < in";
    let ran = Command::new("sh")
        .args(["-c", script])
        .current_dir(folder.path())
        .output()
        .unwrap();
    assert!(
        ran.status.success(),
        "{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    bytemuck::cast_slice(&ran.stdout).into()
}

#[test]
fn the_c_code_equals_the_integer_reference_and_follows_the_float_layer() {
    let (int, ints) = (Attribute::int, Attribute::ints);
    type Case = (
        &'static str,
        &'static [usize],
        &'static [i64],
        Vec<Attribute>,
    );
    let cases: [Case; 6] = [
        ("MatMul", &[1, 37], &[37, 21], vec![]),
        (
            "Gemm",
            &[1, 40],
            &[19, 40],
            vec![
                int("transB", 1),
                Attribute::float("alpha", 0.5),
                Attribute::float("beta", 2.0),
            ],
        ),
        (
            "Conv",
            &[1, 6, 31],
            &[8, 3, 5],
            vec![
                int("group", 2),
                ints("strides", &[2]),
                ints("pads", &[3, 1]),
                ints("dilations", &[2]),
            ],
        ),
        (
            "Conv",
            &[1, 5, 20],
            &[5, 1, 4],
            vec![int("group", 5), Attribute::text("auto_pad", "SAME_LOWER")],
        ),
        (
            "Conv",
            &[1, 4, 9, 11],
            &[6, 2, 3, 2],
            vec![
                int("group", 2),
                ints("strides", &[2, 3]),
                ints("pads", &[2, 0, 1, 1]),
                ints("dilations", &[2, 1]),
            ],
        ),
        (
            "Conv",
            &[1, 3, 6, 6],
            &[4, 3, 3, 3],
            vec![ints("pads", &[1, 1, 1, 1])],
        ),
    ];
    let mut random = rand::rngs::ChaCha8Rng::seed_from_u64(1);
    for (number, (op_type, shape, dims, attributes)) in cases.into_iter().enumerate() {
        let first = if number % 3 == 2 {
            Normalisation {
                mean: 3.0,
                deviation: 2.0,
            }
        } else {
            Normalisation::NONE
        };
        let input = noise(shape, 3);
        let (program, quantised) = program(
            &layer_model(op_type, shape, dims, attributes, number % 2 == 1, 1.0),
            &input,
            first,
        )
        .unwrap();
        let (layer, extents) = (&program.layers[0], &shape[2..]);
        let plane = [&[1, 1], extents].concat()[extents.len()..]
            .iter()
            .map(|&extent| extent as i64)
            .collect::<Vec<_>>()
            .try_into()
            .unwrap();

        let calibrated: Vec<i8> = input
            .to_f64()
            .iter()
            .map(|value| ((value * first.deviation + first.mean) * layer.input_scale).round() as i8)
            .collect();
        let restored: Vec<f64> = reference(layer, &calibrated, plane)
            .iter()
            .map(|&value| f64::from(value) / layer.output_scale)
            .collect();
        let wanted = run(&quantised, [("x", input)]).to_f64();
        let error = Distance::between(&wanted, &restored).error_to_signal_db();
        assert!(
            wanted.len() == restored.len() && error < -28.0,
            "case {number}: {error} dB"
        );

        let mut inputs = vec![
            vec![-128; calibrated.len()],
            vec![127; calibrated.len()],
            calibrated.clone(),
        ];
        inputs.extend((0..40).map(|round| {
            (0..calibrated.len())
                .map(|_| random.random::<i8>() >> (round % 3))
                .collect()
        }));
        let wanted: Vec<i8> = inputs
            .iter()
            .flat_map(|input| reference(layer, input, plane))
            .collect();
        assert_eq!(
            run_c(&program, extents, &inputs, restored.len()),
            wanted,
            "case {number}"
        );
    }
}

#[test]
fn a_bias_that_is_added_after_a_layer_is_included_and_anything_else_is_named() {
    let with_addend = |dims: &[i64]| {
        let (input, output) = (
            binding("x", DataType::F32, &[1, 4, 5]),
            binding("y", DataType::F32, &[1, 5, 5]),
        );
        let model = model(17, vec![input], output, |patch| {
            let weights = patch.constant("w", TensorProto::from_f32(&[5, 4, 1], &gaussian(20, 1)));
            let addend = patch.constant(
                "b",
                TensorProto::from_f32(dims, &[3.0, -3.0, 3.0, -3.0, 3.0]),
            );
            let product = patch.op("Conv", &["x", &weights]);
            let sum = patch.op("Add", &[&addend, &product]);
            patch.op("Relu", &[&sum])
        });
        program(&model, &noise(&[1, 4, 5], 1), Normalisation::NONE)
            .unwrap()
            .0
    };
    for per_channel in [&[1, 5, 1][..], &[5, 1]] {
        let program = with_addend(per_channel);
        let signs: Vec<i32> = program.layers[0]
            .bias
            .iter()
            .map(|bias| bias.signum())
            .collect();
        assert_eq!(
            (signs, program.layers[0].relu, program.warning()),
            (vec![1, -1, 1, -1, 1], true, None)
        );
    }
    let per_frame = with_addend(&[5]);
    assert_eq!(per_frame.layers[0].bias, [0; 5]);
    assert!(
        per_frame
            .warning()
            .is_some_and(|warning| warning.contains("t/Add") && warning.contains("t/Relu"))
    );
}

#[test]
fn a_layer_that_could_overflow_is_refused() {
    let model = layer_model("MatMul", &[1, 8], &[8, 4], vec![], false, 1e9);
    assert_refused(
        program(&model, &noise(&[1, 8], 1), Normalisation::NONE),
        &["overflows int32"],
    );
}

#[test]
fn names_become_safe_and_distinct_identifiers() {
    assert_eq!(
        emit::identifier(3, "/dec/resblocks.0/Conv*/é"),
        "pot5_3_dec_resblocks_0_conv"
    );
    assert_eq!(emit::identifier(4, "∞"), "pot5_4");
}
