//! The note that a graft leaves on the node that writes the output.

use crate::audio::SampleFormat;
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
    /// Whether its state takes `state::exact_start`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exact_start: bool,
    /// None where the output is float.
    pub rounding: Option<Rounding>,
    #[serde(default, skip_serializing_if = "SampleFormat::is_default")]
    pub sample_format: SampleFormat,
}

impl Record {
    pub fn is_streaming(&self) -> bool {
        self.limiter.is_some_and(|params| params.streaming)
    }

    /// Why a runtime that expects 16-bit PCM from one input would misread the output, if it would.
    pub fn unlike_upstream(&self) -> Option<&'static str> {
        match (self.mode, self.sample_format) {
            (Mode::Noclip, _) => Some("a noclip"),
            (_, SampleFormat::S24) => Some("a 24-bit"),
            (_, SampleFormat::F32) => Some("a float"),
            _ => self.is_streaming().then_some("a streaming"),
        }
    }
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
