//! An inverse STFT that is written as one ConvTranspose, as a MatMul and an overlap-add.
//!
//! TensorRT-RTX has only a very slow kernel for a long filter with so few output channels.

use crate::onnx::{DataType, Model, Node, Patch, Sizes, Taps, Types};
use crate::passes::overlap::{MOST_PIECES, Overlap};

/// It writes audio, which is mono or stereo.
const MOST_CHANNELS: i64 = 2;
/// That of iSTFTNet's head, which is the shortest in use.
const SHORTEST_FRAME: i64 = 16;

struct Synthesis<'a> {
    node: &'a Node,
    bins: i64,
    channels: i64,
    taps: Taps,
    overlap: Overlap,
    data_type: DataType,
}

impl<'a> Synthesis<'a> {
    fn of(sizes: &Sizes, types: &Types, node: &'a Node) -> Option<Self> {
        let [bins, channels, frame] = sizes.dims(node.input_at(1))?[..] else {
            return None;
        };
        let taps = node.taps(0, 1, frame)?;
        let overlap = Overlap {
            frame,
            hop: taps.stride,
        };
        let is_plain = node.int("group").unwrap_or(1) == 1
            && taps.dilation == 1
            && taps.output_padding < taps.stride;
        let is_synthesis = (1..=MOST_CHANNELS).contains(&channels)
            && frame >= SHORTEST_FRAME
            && taps.stride > 1
            && (2..=MOST_PIECES).contains(&overlap.pieces());
        (is_plain && is_synthesis).then_some(Self {
            node,
            bins,
            channels,
            taps,
            overlap,
            data_type: types.of(node.input_at(0))?,
        })
    }

    fn rewrite(&self, patch: &mut Patch) {
        let (node, Overlap { frame, .. }) = (self.node, self.overlap);
        patch.set_prefix(&format!("{}/", node.display_name()));
        let basis = [self.bins, self.channels * frame];
        let basis = patch.op_ints("Reshape", node.input_at(1), &[&basis]);
        let spectra = patch.transpose(node.input_at(0), &[0, 2, 1]);
        let rows = patch.op("MatMul", &[&spectra, &basis]);
        let rows = patch.op_ints("Reshape", &rows, &[&[0, 0, self.channels, frame]]);
        // The convolution rounds its sum once.
        let sum_type = match self.data_type {
            DataType::F64 => DataType::F64,
            _ => DataType::F32,
        };
        let rows = patch.convert(&rows, self.data_type, sum_type);
        let sum = self.overlap.add(patch, &rows);
        let [before, after] = self.taps.pads;
        let end = self.taps.output_padding - after - self.overlap.surplus();
        let mut audio = patch.slice(&sum, 2, before, end);
        if !node.input_at(2).is_empty() {
            let bias = patch.op_ints("Reshape", node.input_at(2), &[&[self.channels, 1]]);
            let bias = patch.convert(&bias, self.data_type, sum_type);
            audio = patch.op("Add", &[&audio, &bias]);
        }
        let audio = patch.convert(&audio, sum_type, self.data_type);
        patch.bind(&audio, node.output_at(0));
    }
}

pub fn patch(model: &Model) -> Patch {
    let (sizes, types) = (Sizes::proven(&model.graph), Types::infer(&model.graph));
    let mut patch = Patch::new(model, "");
    let nodes = model.graph.nodes_of("ConvTranspose");
    let nodes = nodes.filter(|node| !node.is_in_limiter());
    for synthesis in nodes.filter_map(|node| Synthesis::of(&sizes, &types, node)) {
        synthesis.rewrite(&mut patch);
    }
    patch
}
