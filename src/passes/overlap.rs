//! The overlap-add of an inverse STFT.
//!
//! Each frame is cut into pieces of one hop, and the pieces are shifted and added. A convolution
//! would do the same with many more products, and round them to TF32.

use crate::onnx::Patch;

/// Each piece costs three nodes. Vocoders have about four.
pub const MOST_PIECES: i64 = 256;

/// Both are positive, and fit 31 bits.
#[derive(Clone, Copy)]
pub struct Overlap {
    pub frame: i64,
    pub hop: i64,
}

impl Overlap {
    pub fn pieces(self) -> i64 {
        (self.frame + self.hop - 1) / self.hop
    }

    /// The zeros that `add` gives after the last frame: at least a hop, as a signal may end there.
    pub fn surplus(self) -> i64 {
        (self.pieces() + 1) * self.hop - self.frame
    }

    /// From `[batch, frames, channels, frame]` to `[batch, channels, samples]`.
    pub fn add(self, patch: &mut Patch, rows: &str) -> String {
        let (Self { frame, hop }, pieces) = (self, self.pieces());
        let frames = patch.transpose(rows, &[0, 2, 1, 3]);
        let mut sum = String::new();
        for at in 0..pieces {
            let end = frame.min((at + 1) * hop);
            let piece = patch.slice(&frames, 3, at * hop, end);
            let pads = [0, 0, at, 0, 0, 0, pieces - at, (at + 1) * hop - end];
            let shifted = patch.op_ints("Pad", &piece, &[&pads]);
            sum = match at {
                0 => shifted,
                _ => patch.op("Add", &[&sum, &shifted]),
            };
        }
        patch.op_ints("Reshape", &sum, &[&[0, 0, -1]])
    }
}
