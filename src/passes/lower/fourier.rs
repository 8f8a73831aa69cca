//! DFT as one MatMul, and STFT as one Conv, each with a constant basis.

use super::site::Site;
use crate::onnx::{Attribute, DataType, TensorProto, axis_in};
use anyhow::{Context, Result, ensure};
use std::f64::consts::TAU;

/// What the name of a basis has in it.
pub const BASIS: &str = "fourier_basis";
/// A basis grows with the square of this, to 256 MB.
pub const MOST_POINTS: i64 = 4096;

/// A transform as a real matrix. A value has one part if it is real, and two if it is complex.
struct Transform {
    points: i64,
    inverse: bool,
    one_sided: bool,
    parts_in: i64,
}

impl Transform {
    fn new(points: i64, inverse: bool, one_sided: bool, parts_in: Option<i64>) -> Result<Self> {
        ensure!(
            (1..=MOST_POINTS).contains(&points),
            "it has {points} points, and the lowering takes 1 to {MOST_POINTS}"
        );
        let implied = one_sided.then_some(if inverse { 2 } else { 1 });
        let parts_in = parts_in.or(implied);
        let parts_in = parts_in.context("the graph does not show whether its input is complex")?;
        ensure!(
            implied.map_or(matches!(parts_in, 1 | 2), |parts| parts == parts_in),
            "its input's last axis cannot have the size {parts_in}"
        );
        Ok(Self {
            points,
            inverse,
            one_sided,
            parts_in,
        })
    }

    fn is_to_real(&self) -> bool {
        self.inverse && self.one_sided
    }

    /// The most values that it reads.
    fn values_in(&self) -> i64 {
        match self.is_to_real() {
            true => self.points / 2 + 1,
            false => self.points,
        }
    }

    /// The values that it gives, and their parts.
    fn shape_out(&self) -> [i64; 2] {
        match (self.one_sided, self.inverse) {
            (true, true) => [self.points, 1],
            (true, false) => [self.points / 2 + 1, 2],
            (false, _) => [self.points, 2],
        }
    }

    /// The weight from a value's part to another's. Parts are 0 for real and 1 for imaginary.
    fn weights(&self) -> impl Fn([i64; 2], [i64; 2]) -> f32 {
        let points = self.points;
        // In quarter steps, so that a zero is exact: a phase turns on the sign of what is left.
        let cosine = |quarters: i64| match quarters % (2 * points) == points {
            true => 0.0,
            false => (TAU * quarters as f64 / (4 * points) as f64).cos(),
        };
        let cosines = Vec::from_iter((0..4 * points).map(cosine));
        let (sign, scale) = match self.inverse {
            true => (1, 1.0 / points as f64),
            false => (-1, 1.0),
        };
        let is_to_real = self.is_to_real();
        move |[from, part_in], [to, part_out]| {
            let quarters = sign * 4 * from * to + points * (part_in - part_out);
            // Such a bin stands for its mirror image too.
            let is_doubled = is_to_real && from != 0 && 2 * from != points;
            let scale = if is_doubled { 2.0 * scale } else { scale };
            (scale * cosines[quarters.rem_euclid(4 * points) as usize]) as f32
        }
    }
}

fn pairs([outer, inner]: [i64; 2]) -> impl Iterator<Item = [i64; 2]> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| [first, second]))
}

/// From the real parts of a one-sided spectrum, and after them its imaginary parts, to a frame.
pub fn inverse_basis(points: i64) -> Result<Vec<f32>> {
    let transform = Transform::new(points, true, true, None)?;
    let weight = &transform.weights();
    let row = |[part, bin]: [i64; 2]| (0..points).map(move |at| weight([bin, part], [at, 0]));
    Ok(pairs([2, transform.values_in()]).flat_map(row).collect())
}

pub(super) fn dft(site: &mut Site) -> Result<Vec<String>> {
    let node = site.node;
    let shape = site.index.sizes(node.input_at(0));
    let shape = shape.context("the graph does not show its input's rank")?;
    let axis = match site.patch.opset {
        ..20 => node.int("axis").unwrap_or(1),
        _ => site.integer(2, "axis")?.unwrap_or(-2),
    };
    let rank = shape.len();
    let axis = axis_in(rank, axis)
        .filter(|axis| axis + 1 < rank)
        .with_context(|| format!("its input has no signal on axis {axis}"))?;
    let [inverse, one_sided] = ["inverse", "onesided"].map(|it| node.int(it).unwrap_or(0) != 0);
    let usual = shape[axis].map(|given| match inverse && one_sided {
        true => (given - 1).saturating_mul(2),
        false => given,
    });
    let points = site.integer(1, "length")?.or(usual);
    let points = points.context("the graph does not fix its length")?;
    let transform = Transform::new(points, inverse, one_sided, shape[rank - 1])?;

    let (mut signal, patch) = (site.computed_input(0)?, &mut *site.patch);
    // A swap is its own inverse.
    let mut order = Vec::from_iter(0..rank as i64);
    order.swap(axis, rank - 2);
    if axis != rank - 2 {
        signal = patch.transpose(&signal, &order);
    }
    let most = transform.values_in();
    let read = shape[axis].map_or(most, |given| given.min(most));
    if shape[axis].is_none() {
        let mut pads = vec![0; 2 * rank];
        pads[2 * rank - 2] = most;
        signal = patch.op_ints("Pad", &signal, &[&pads]);
    }
    if shape[axis] != Some(read) {
        signal = patch.slice(&signal, -2, 0, read);
    }

    let (from, to) = ([read, transform.parts_in], transform.shape_out());
    let (weight, dims) = (&transform.weights(), [from[0] * from[1], to[0] * to[1]]);
    let basis = pairs(from).flat_map(|from| pairs(to).map(move |to| weight(from, to)));
    let basis = patch.constant(BASIS, TensorProto::from_f32(&dims, &Vec::from_iter(basis)));
    let kept = vec![0; rank - 2];
    let rows = patch.op_ints("Reshape", &signal, &[&[&kept[..], &dims[..1]].concat()]);
    let product = patch.op("MatMul", &[&rows, &basis]);
    let mut result = patch.op_ints("Reshape", &product, &[&[&kept[..], &to].concat()]);
    if axis != rank - 2 {
        result = patch.transpose(&result, &order);
    }
    Ok(vec![site.typed_like(0, &result)])
}

/// TensorRT takes the STFT of a real signal in float32, if its window is stored in the file.
fn is_parsed(site: &Site) -> bool {
    let (index, window) = (site.index, site.node.input_at(2));
    let is_stored = index.constant(window).is_some()
        && index.producer(window).is_none_or(|it| it.is("Constant"));
    site.types.of(site.node.input_at(0)) == Some(DataType::F32) && (window.is_empty() || is_stored)
}

pub(super) fn stft(site: &mut Site) -> Result<Vec<String>> {
    let (node, index) = (site.node, site.index);
    let step = site.integer(1, "step")?.filter(|&step| step > 0);
    let step = step.context("its step is not positive")?;
    let window_length = || *index.sizes(node.input_at(2))?.first()?;
    let points = site.integer(3, "frame length")?.or_else(window_length);
    let points = points.context("the graph does not fix its frame length")?;
    // PyTorch leaves out the last axis of a real signal.
    let parts = index
        .sizes(node.input_at(0))
        .and_then(|shape| *shape.get(2).unwrap_or(&Some(1)));
    let transform = Transform::new(points, false, node.int("onesided") != Some(0), parts)?;

    // It is lowered only where it must be: Kokoro takes the phase of bins whose imaginary part is
    // only rounding, so other rounding gives it other audio.
    ensure!(
        transform.parts_in == 2 || !is_parsed(site),
        "TensorRT builds it as it is"
    );

    let (signal, window) = (site.computed_input(0)?, site.float32_input(2));
    let (patch, parts, to) = (&mut *site.patch, transform.parts_in, transform.shape_out());
    let weight = &transform.weights();
    let kernel = |to| pairs([parts, points]).map(move |[part, at]| weight([at, part], to));
    let basis = Vec::from_iter(pairs(to).flat_map(kernel));
    let basis = TensorProto::from_f32(&[to[0] * to[1], parts, points], &basis);
    let mut kernels = patch.constant(BASIS, basis);
    if let Some(window) = window {
        kernels = patch.op("Mul", &[&kernels, &window]);
    }
    let signal = patch.op_ints("Reshape", &signal, &[&[0, 0, parts]]);
    let channels = patch.transpose(&signal, &[0, 2, 1]);
    let strides = [Attribute::ints("strides", &[step])];
    let bins = patch.op_with("Conv", &[&channels, &kernels], strides);
    let frames = patch.transpose(&bins, &[0, 2, 1]);
    let result = patch.op_ints("Reshape", &frames, &[&[0, 0, to[0], to[1]]]);
    Ok(vec![site.typed_like(0, &result)])
}
