//! What a step leaves for the next, packed in one tensor of floats and one of integers.

use super::parts::Kept;
use super::stepper::{Stepper, Window};
use crate::onnx::{DataType, Dim, Node, ValueInfo, state_output_for};
use anyhow::{Context, Result, ensure};
use std::collections::{HashMap, HashSet};

/// Each is `[batch, values]`, and all zeros at the start of a signal.
const PACKS: [(&str, DataType); 2] = [
    ("step_state", DataType::F32),
    ("step_integers", DataType::I64),
];
const MOST_VALUES: i64 = 1 << 28;

impl Kept {
    fn pack(&self) -> DataType {
        match self.data_type.is_float() || self.data_type == DataType::BOOL {
            true => DataType::F32,
            false => DataType::I64,
        }
    }

    /// A float64 is kept as its float32, and what that leaves out.
    fn words(&self) -> i64 {
        1 + i64::from(self.data_type == DataType::F64)
    }
}

impl Stepper<'_> {
    /// Adds a part that is laid out as `name` is, with `dims`. `step` takes its old value, and gives
    /// a result and the new one.
    pub fn keep(
        &mut self,
        (name, dims, data_type): (&str, Vec<i64>, DataType),
        step: impl FnOnce(&mut Self, &str) -> Result<[String; 2]>,
    ) -> Result<String> {
        let old = self.patch.fresh("old");
        let [result, new] = step(self, &old)?;
        self.keep_as([old, new], (dims, self.batch_axis(name)?), data_type);
        Ok(result)
    }

    pub fn keep_as(
        &mut self,
        [old, new]: [String; 2],
        (dims, batch): (Vec<i64>, Option<usize>),
        data_type: DataType,
    ) {
        self.kept.push(Kept {
            old,
            new,
            dims,
            batch,
            data_type,
        });
    }

    /// A window of `name`, from `value`, which holds the step's new places.
    pub fn with_past(&mut self, (name, value): (&str, &str), window: Window) -> Result<String> {
        let lane = self.lane(name)?;
        let past = lane.ready - window.from;
        if past <= 0 {
            return self.cut(value.into(), lane, Window::at(lane.ready), window);
        }
        let (axis, mut dims) = (self.plain_lane(name)?.axis, self.dims(name)?);
        dims[axis] = past;
        let joined = self.keep((name, dims, self.type_of(name)?), |it, old| {
            let joined = it.patch.concat(&[old, value], axis as i64);
            let latest = it.patch.slice(&joined, axis as i64, -past, i64::MAX);
            Ok([joined, latest])
        })?;
        let held = Window {
            to: lane.ready,
            ..window
        };
        self.cut(joined, lane, held, window)
    }

    /// Declares the state that `output` needs.
    pub(super) fn pack_state(&mut self, output: &str) -> Result<()> {
        let mut kept = std::mem::take(&mut self.kept);
        let needed = self.needed_for(output, &kept);
        kept.retain(|part| needed.contains(&part.old));
        self.patch.set_prefix("state/");
        for (input, data_type) in PACKS {
            let (mut size, mut rows) = (0i64, Vec::new());
            for part in kept.iter().filter(|part| part.pack() == data_type) {
                let count = part
                    .dims
                    .iter()
                    .try_fold(part.words(), |all, &it| all.checked_mul(it));
                let end = count.and_then(|count| size.checked_add(count));
                let end = end.filter(|&end| end <= MOST_VALUES);
                let end = end.context("a stream's state would be too large")?;
                let row = self.patch.slice(input, 1, size, end);
                rows.push(self.unpacked_and_packed(part, &row, end - size));
                size = end;
            }
            if rows.is_empty() {
                continue;
            }
            let (output, dims) = (
                state_output_for(input),
                [self.batch_dim(), Dim::Fixed(size as u64)],
            );
            self.patch.claim(input).and(self.patch.claim(&output))?;
            let next = self
                .patch
                .concat(&Vec::from_iter(rows.iter().map(String::as_str)), 1);
            self.patch.bind(&next, &output);
            let [input, output] =
                [input, &output].map(|name| ValueInfo::tensor(name, data_type, Some(&dims)));
            self.patch.new_inputs.push(input);
            self.patch.outputs.push(output);
        }
        ensure!(!self.patch.outputs.is_empty(), "it has no output");
        Ok(())
    }

    /// Gives a part its old value from `row`, and returns its new one as such a row.
    fn unpacked_and_packed(&mut self, part: &Kept, row: &str, count: i64) -> String {
        let (patch, mut dims) = (&mut self.patch, part.dims.clone());
        // A swap is its own inverse.
        let mut order = Vec::from_iter(0..dims.len() as i64);
        if let Some(axis) = part.batch {
            dims[axis] = -1;
            dims.swap(0, axis);
            order.swap(0, axis);
        }
        let (count, is_split) = (count / part.words(), part.words() > 1);
        let mut typed = patch.convert(row, part.pack(), part.data_type);
        if is_split {
            let [high, low] = [0, count].map(|start| patch.slice(&typed, 1, start, start + count));
            typed = patch.op("Add", &[&high, &low]);
        }
        let (mut old, mut new) = (patch.op_ints("Reshape", &typed, &[&dims]), part.new.clone());
        if part.batch > Some(0) {
            old = patch.transpose(&old, &order);
        }
        patch.bind(&old, &part.old);
        if part.batch > Some(0) {
            new = patch.transpose(&new, &order);
        }
        let flat = patch.op_ints("Reshape", &new, &[&[-1, count]]);
        let high = patch.convert(&flat, part.data_type, part.pack());
        if !is_split {
            return high;
        }
        let kept = patch.cast(&high, part.data_type);
        let rest = patch.op("Sub", &[&flat, &kept]);
        let low = patch.cast(&rest, part.pack());
        patch.concat(&[&high, &low], 1)
    }

    /// The tensors that `output` depends on, in this step or through the state.
    fn needed_for(&self, output: &str, kept: &[Kept]) -> HashSet<String> {
        let nodes = self.time.index.graph.node.iter().chain(&self.patch.nodes);
        let writers = nodes.flat_map(|node| node.outputs().map(move |name| (name, node)));
        let writers: HashMap<&str, &Node> = writers.collect();
        let earlier: HashMap<&str, &str> = kept.iter().map(|it| (&*it.old, &*it.new)).collect();
        let (mut pending, mut needed) = (vec![output], HashSet::new());
        while let Some(name) = pending.pop() {
            if needed.insert(name.to_owned()) {
                pending.extend(writers.get(name).into_iter().flat_map(|node| node.reads()));
                pending.extend(earlier.get(name));
            }
        }
        needed
    }
}
