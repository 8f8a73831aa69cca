//! Sliding-window attention in blocks of queries, whose cost is linear in length.

use crate::onnx::{Attribute, DataType, Patch, TensorProto};
use anyhow::Result;

/// The queries of a block. Longer blocks copy fewer keys twice, and have more scores, which only a
/// fused kernel keeps out of memory.
pub const QUERIES: i64 = 64;
pub const FUSED_QUERIES: i64 = 128;

/// How the name of the score that hides a key ends.
pub const MASKED: &str = "masked_score";

/// The number of heads and their width. Zero stands for the tensor's own.
type Heads = [i64; 2];

/// How many keys a query sees on each side of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reach {
    pub before: i64,
    pub after: i64,
}

impl Reach {
    pub fn neighbours(self) -> i64 {
        self.before + self.after
    }

    /// Enough that a block's keys lie within two blocks.
    pub fn queries_per_block(self, data_type: DataType) -> i64 {
        let step = match data_type {
            DataType::F16 => FUSED_QUERIES,
            _ => QUERIES,
        };
        (self.neighbours().max(1) + step - 1) / step * step
    }
}

/// Far enough below any score to give a weight of exactly zero, and finite when added to one.
pub fn hidden_score(data_type: DataType) -> f64 {
    match data_type {
        DataType::F16 => -30_000.0,
        _ => -1e30,
    }
}

/// `Softmax(q k + mask) v`. In float16, TensorRT makes one kernel of exactly this chain. Any node
/// added to it undoes that.
pub fn attend(patch: &mut Patch, [q, k, v]: [&str; 3], mask: Option<&str>) -> String {
    let mut scores = patch.op("MatMul", &[q, k]);
    if let Some(mask) = mask {
        scores = patch.op("Add", &[&scores, mask]);
    }
    let weights = patch.op_with("Softmax", &[&scores], [Attribute::int("axis", -1)]);
    patch.op("MatMul", &[&weights, v])
}

/// The same for tensors of `[blocks, positions, heads, width]`.
pub fn attend_by_heads(patch: &mut Patch, [q, k, v]: [&str; 3], mask: &str) -> String {
    const HEADS_FIRST: [i64; 4] = [0, 2, 1, 3];
    let (q, k, v) = (
        patch.transpose(q, &HEADS_FIRST),
        patch.transpose(k, &[0, 2, 3, 1]),
        patch.transpose(v, &HEADS_FIRST),
    );
    let mixed = attend(patch, [&q, &k, &v], Some(mask));
    patch.transpose(&mixed, &HEADS_FIRST)
}

/// Sequences of `[1, N, heads, width]`, cut into `[blocks, positions, heads, width]`.
pub struct Blocks<'p> {
    pub patch: &'p mut Patch,
    data_type: DataType,
    reach: Reach,
    queries: i64,
    /// The number of positions, and that rounded up to whole blocks, each a tensor of one element.
    length: String,
    padded_length: String,
}

impl<'p> Blocks<'p> {
    pub fn new(patch: &'p mut Patch, sequence: &str, data_type: DataType, reach: Reach) -> Self {
        let shape = patch.op("Shape", &[sequence]);
        let length = patch.slice(&shape, 0, 1, 2);
        let queries = reach.queries_per_block(data_type);
        let padded_length = patch.rounded_up(&length, queries);
        Self {
            patch,
            data_type,
            reach,
            queries,
            length,
            padded_length,
        }
    }

    /// Blocks of the sequence with `before` zeros in front, and `extra` blocks more than it fills.
    fn split(&mut self, sequence: &str, [heads, width]: Heads, before: i64, extra: i64) -> String {
        let patch = &mut *self.patch;
        // TensorRT needs half as much scratch again if the two constants are folded into one.
        // `scripts/bench scratch` shows that.
        let total = match extra {
            0 => self.padded_length.clone(),
            _ => patch.op_ints("Add", &self.padded_length, &[&[extra * self.queries]]),
        };
        let missing = patch.op("Sub", &[&total, &self.length]);
        let after = patch.op_ints("Sub", &missing, &[&[before]]);
        let (leading, trailing) = (patch.ints(&[0, before, 0, 0, 0]), patch.ints(&[0, 0]));
        let pads = patch.concat(&[&leading, &after, &trailing], 0);
        let padded = patch.op("Pad", &[sequence, &pads]);
        patch.op_ints("Reshape", &padded, &[&[-1, self.queries, heads, width]])
    }

    pub fn queries(&mut self, sequence: &str, heads: Heads) -> String {
        self.split(sequence, heads, 0, 0)
    }

    /// Each block's keys or values: one shifted block and the start of the next.
    ///
    /// This is the step to replace when timing another form. A Gather by index is shorter, but
    /// TensorRT fuses it into the norm and rotary code before it, which then runs far slower.
    pub fn windows(&mut self, sequence: &str, heads: Heads) -> String {
        let shifted = self.split(sequence, heads, self.reach.before, 1);
        let own = self.patch.slice(&shifted, 0, 0, -1);
        let next = self.patch.op_ints(
            "Slice",
            &shifted,
            &[&[1, 0], &[i64::MAX, self.reach.neighbours()], &[0, 1]],
        );
        self.patch.concat(&[&own, &next], 1)
    }

    /// `[blocks, 1, queries, keys]`: zero where a query sees a key.
    pub fn mask(&mut self) -> Result<String> {
        let masked = self.scalar(MASKED, hidden_score(self.data_type))?;
        let (seen, patch) = (self.scalar("seen", 0.0)?, &mut *self.patch);
        let (queries, Reach { before, after }) = (self.queries, self.reach);
        let keys_per_block = before + queries + after;
        let [zero, step] =
            [0, queries].map(|value| patch.constant("int", TensorProto::from_i64(&[], &[value])));
        let stop = patch.op_ints("Squeeze", &self.padded_length, &[&[0]]);
        let starts = patch.op("Range", &[&zero, &stop, &step]);
        let starts = patch.op_ints("Unsqueeze", &starts, &[&[1, 2, 3]]);
        let keys = patch.op_ints(
            "Add",
            &starts,
            &[&(-before..queries + after).collect::<Vec<_>>()],
        );
        let (from_start, before_end) = (
            patch.op("GreaterOrEqual", &[&keys, &zero]),
            patch.op("Less", &[&keys, &self.length]),
        );
        let exists = patch.op("And", &[&from_start, &before_end]);

        let in_reach = |query: i64| {
            (0..keys_per_block)
                .map(move |key| u8::from((0..=before + after).contains(&(key - query))))
        };
        let band = TensorProto::from_bytes(
            DataType::BOOL,
            &[queries, keys_per_block],
            (0..queries).flat_map(in_reach).collect(),
        );
        let band = patch.constant("band", band);
        let sees = patch.op("And", &[&exists, &band]);
        Ok(patch.op("Where", &[&sees, &seen, &masked]))
    }

    /// Back to a sequence.
    pub fn joined(&mut self, blocks: &str, [heads, width]: Heads) -> String {
        let patch = &mut *self.patch;
        let padded = patch.op_ints("Reshape", blocks, &[&[1, -1, heads, width]]);
        let (start, axis) = (patch.ints(&[0]), patch.ints(&[1]));
        patch.op("Slice", &[&padded, &start, &self.length, &axis])
    }

    fn scalar(&mut self, hint: &str, value: f64) -> Result<String> {
        self.patch.floats(hint, self.data_type, &[], &[value])
    }
}
