//! Replaces random operators by noise that depends only on a seed and on the place in the signal.
//! Calls that overlap then agree, where redrawn noise would click at every seam.
//!
//! Each value is a polynomial of its place, modulo a prime. That needs only integer operators that
//! TensorRT has, and by Weil's bound any few such values are as good as independent.

use super::plain;
use crate::onnx::{
    Attribute, DataType, Dim, Model, Node, PLACED_NOISE, Patch, TensorProto, Types, ValueInfo,
};
use crate::time::{self, Inputs, NoiseAxes};
use anyhow::{Result, bail, ensure};
use std::f32::consts::TAU;

/// int32 `[signals, 2]`: each signal's seed, and the latent at which the call starts.
pub const KEY_INPUT: &str = "noise_key";
/// The square of any number below it fits in 63 bits.
pub const PRIME: i64 = (1 << 31) - 1;
/// Arbitrary, and below the prime.
const FACTORS: [i64; 5] = [
    1_583_458_089,
    784_588_716,
    950_706_376,
    1_343_714_438,
    630_360_016,
];
/// Of a value's 31 bits, a float32 holds 23 and a half.
const DROPPED: i64 = 1 << 8;

pub fn refuse_enclosed(model: &Model) -> Result<()> {
    match model.enclosed_nodes().find(|node| node.is_random()) {
        Some(node) => bail!(
            "cannot remove {}, which is inside an If or Loop body or a local function",
            node.label()
        ),
        None => Ok(()),
    }
}

/// Makes every random operator give zeros. That changes the sound, so it is only for measuring.
pub fn silence(model: &mut Model) -> Result<()> {
    let patch = Patch::new(model, "noise/");
    replace(model, patch, |patch, _, _, shape| {
        patch.op("ConstantOfShape", &[shape])
    })
}

/// Each operator keeps its distribution. A call can then hold up to `signals` with seeds of their own.
pub fn place(model: &mut Model, inputs: &Inputs, signals: u64) -> Result<()> {
    if !model.all_nodes().any(Node::is_random) {
        return Ok(());
    }
    let (axes, mut patch) = (
        time::noise_axes(&plain::form(model), inputs),
        Patch::new(model, "noise/"),
    );
    declare_key(&mut patch, signals)?;
    replace(model, patch, |patch, node, number, shape| {
        let axes = axes.get(node.output_at(0)).copied().unwrap_or_default();
        let drawn = drawn(patch, (node, number), (shape, axes), signals, 0);
        if !node.is("Bernoulli") {
            return drawn;
        }
        let chance = patch.cast(node.input_at(0), DataType::F32);
        patch.op("Less", &[&drawn, &chance])
    })
}

pub(super) fn declare_key(patch: &mut Patch, signals: u64) -> Result<()> {
    if patch.new_inputs.iter().all(|it| it.name() != KEY_INPUT) {
        patch.claim(KEY_INPUT)?;
        let dims = [signals, 2].map(Dim::Fixed);
        let key = ValueInfo::tensor(KEY_INPUT, DataType::I32, Some(&dims));
        patch.new_inputs.push(key);
    }
    Ok(())
}

/// In float32, for the random operator that is at place `number` among them. Its time axis starts
/// `offset` places past the key's latent.
pub(super) fn drawn(
    patch: &mut Patch,
    (node, number): (&Node, i64),
    (shape, mut axes): (&str, NoiseAxes),
    signals: u64,
    offset: i64,
) -> String {
    axes.batch.take_if(|_| signals == 1);
    let values = Draw::new(patch, (shape, axes), number, (signals as i64, offset)).values(node);
    let drawn = patch.op("Reshape", &[&values, shape]);
    if let Some(last) = patch.nodes.last_mut() {
        last.doc_string = Some(PLACED_NOISE.into());
    }
    drawn
}

pub(super) fn shape_of(patch: &mut Patch, noise: &Node) -> String {
    match noise.ints("shape") {
        Some(sizes) => patch.ints(sizes),
        None => patch.op("Shape", &[noise.input_at(0)]),
    }
}

/// `values` takes a random operator, its place among them and its shape.
fn replace(
    model: &mut Model,
    mut patch: Patch,
    values: impl Fn(&mut Patch, &Node, i64, &str) -> String,
) -> Result<()> {
    refuse_enclosed(model)?;
    let types = Types::infer(&model.graph);
    for (number, noise) in (0..).zip(model.graph.node.iter().filter(|node| node.is_random())) {
        ensure!(!noise.is("Multinomial"), "cannot replace {}", noise.label());
        let shape = shape_of(&mut patch, noise);
        let (made, name) = (
            values(&mut patch, noise, number, &shape),
            noise.output_at(0),
        );
        patch.bind_cast(&made, types.of(name).unwrap_or(DataType::F32), name);
    }
    patch.apply_if_any(model).map(drop)
}

/// The integers behind one operator's values.
struct Draw<'p> {
    patch: &'p mut Patch,
    /// Each broadcasts to the operator's shape.
    state: String,
    seed: String,
    /// Tells this operator and this round from the others.
    salt: i64,
}

fn integer(patch: &mut Patch, value: i64) -> String {
    patch.constant("int", TensorProto::from_i64(&[], &[value]))
}

fn with(patch: &mut Patch, op: &str, tensor: &str, value: i64) -> String {
    let value = integer(patch, value);
    patch.op(op, &[tensor, &value])
}

fn count_to(patch: &mut Patch, end: &str) -> String {
    let [zero, one] = [0, 1].map(|value| integer(patch, value));
    patch.op("Range", &[&zero, end, &one])
}

impl<'p> Draw<'p> {
    fn new(
        patch: &'p mut Patch,
        (shape, axes): (&str, NoiseAxes),
        number: i64,
        (signals, offset): (i64, i64),
    ) -> Self {
        let along = |axis: Option<usize>| {
            Vec::from_iter((0..axes.rank).map(|own| if Some(own) == axis { -1 } else { 1 }))
        };
        let places_on = |patch: &mut Patch, axis: usize| {
            let size = with(patch, "Gather", shape, axis as i64);
            count_to(patch, &size)
        };
        let mut key = patch.cast(KEY_INPUT, DataType::I64);
        key = match axes.batch {
            Some(axis) => {
                let entries = places_on(patch, axis);
                let rows = with(patch, "Mod", &entries, signals);
                patch.op("Gather", &[&key, &rows])
            }
            None => patch.slice(&key, 0, 0, 1),
        };
        let [seed, start] = [0, 1].map(|column| {
            let column = integer(patch, column);
            let values = patch.op_with("Gather", &[&key, &column], [Attribute::int("axis", 1)]);
            match axes.batch {
                Some(_) => patch.op_ints("Reshape", &values, &[&along(axes.batch)]),
                None => values,
            }
        });

        // A place counts the values of one moment first, and then the moments.
        let (time, mut moment) = (axes.time.map(|it| it.0), shape.to_owned());
        if time.or(axes.batch).is_some() {
            let is_own = |axis: usize| i64::from(![time, axes.batch].contains(&Some(axis)));
            let own = Vec::from_iter((0..axes.rank).map(is_own));
            moment = patch.op_ints("Mul", &moment, &[&own]);
            moment = patch.op_ints(
                "Add",
                &moment,
                &[&Vec::from_iter(own.iter().map(|it| 1 - it))],
            );
        }
        let count = patch.reduce("ReduceProd", &moment, &[0], false);
        let within = count_to(patch, &count);
        let mut place = patch.op("Reshape", &[&within, &moment]);
        if let Some((axis, hop)) = axes.time {
            let (steps, scaled) = (
                places_on(patch, axis),
                with(patch, "Mul", &start, hop.frames as i64),
            );
            let steps = patch.op_ints("Reshape", &steps, &[&along(time)]);
            let mut first = with(patch, "Div", &scaled, hop.latents as i64);
            if offset != 0 {
                first = with(patch, "Add", &first, offset.rem_euclid(PRIME));
            }
            let steps = patch.op("Add", &[&steps, &first]);
            let earlier = patch.op("Mul", &[&steps, &count]);
            place = patch.op("Add", &[&earlier, &place]);
        }
        let salt = number * FACTORS.len() as i64;
        let mut draw = Self {
            patch,
            state: place,
            seed,
            salt,
        };
        draw.add_key();
        // TensorRT takes four times as long to build each further round.
        draw.square();
        draw
    }

    fn add_key(&mut self) {
        let (patch, factor) = (
            &mut *self.patch,
            FACTORS[self.salt as usize % FACTORS.len()],
        );
        self.salt += 1;
        let key = with(patch, "Mul", &self.seed, factor);
        let key = with(patch, "Add", &key, self.salt * FACTORS[1] % PRIME);
        let key = with(patch, "Mod", &key, PRIME);
        let sum = patch.op("Add", &[&self.state, &key]);
        self.state = with(patch, "Mod", &sum, PRIME);
    }

    fn square(&mut self) {
        self.state = self.patch.op("Mul", &[&self.state, &self.state]);
        self.add_key();
    }

    /// Between 0 and 1, and never either.
    fn uniform(&mut self) -> String {
        self.square();
        let bits = with(self.patch, "Div", &self.state, DROPPED);
        let (bits, unit) = (
            self.patch.cast(&bits, DataType::F32),
            DROPPED as f32 / PRIME as f32,
        );
        self.scaled(&bits, unit, unit / 2.0)
    }

    fn scaled(&mut self, values: &str, factor: f32, offset: f32) -> String {
        let [factor, offset] = [factor, offset].map(|value| self.patch.scalar("scale", value));
        let product = self.patch.op("Mul", &[values, &factor]);
        self.patch.op("Add", &[&product, &offset])
    }

    fn values(&mut self, node: &Node) -> String {
        let (setting, uniform) = (
            |name, usual| node.float(name).unwrap_or(usual),
            self.uniform(),
        );
        if !node.standard_op().starts_with("RandomNormal") {
            let (low, high) = (setting("low", 0.0), setting("high", 1.0));
            return self.scaled(&uniform, high - low, low);
        }
        // Box and Muller's transform.
        let (logarithm, turn) = (self.patch.op("Log", &[&uniform]), self.uniform());
        let (square, angle) = (
            self.scaled(&logarithm, -2.0, 0.0),
            self.scaled(&turn, TAU, 0.0),
        );
        let (radius, cosine) = (
            self.patch.op("Sqrt", &[&square]),
            self.patch.op("Cos", &[&angle]),
        );
        let normal = self.patch.op("Mul", &[&radius, &cosine]);
        self.scaled(&normal, setting("scale", 1.0), setting("mean", 0.0))
    }
}
