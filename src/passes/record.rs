//! The note that a graft leaves on the node that writes the output.

use crate::audio::quantise::Rounding;
use crate::limiter::LimiterParams;
use crate::onnx::{Graph, Node};
use serde::{Deserialize, Serialize};

const MARK: &str = "engine-build graft ";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The reference limiter.
    Limiter,
    /// A limiter graph from the user.
    Custom,
    Noclip,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub mode: Mode,
    /// The decoder's own float audio, where the new tail starts.
    pub splice: String,
    /// Present for the reference limiter. With a run-time ceiling, only the rate counts.
    pub limiter: Option<LimiterParams>,
    pub ceiling_input: bool,
    /// None where the output is float.
    pub rounding: Option<Rounding>,
}

impl Record {
    pub fn of(node: &Node) -> Option<Self> {
        serde_json::from_slice(node.doc_string().strip_prefix(MARK.as_bytes())?).ok()
    }

    pub fn find(graph: &Graph) -> Option<Self> {
        graph.node.iter().rev().find_map(Self::of)
    }

    pub fn write_to(&self, node: &mut Node) -> anyhow::Result<()> {
        node.doc_string = Some(format!("{MARK}{}", serde_json::to_string(self)?).into());
        Ok(())
    }
}
