//! The GPU architectures that a plan is built for.

use super::{Flavour, Version};
use crate::onnx::{DataType, Graph, Node, Types};
use crate::runtime::gpu::Gpu;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Turing is left out of the default because it cannot build a float32 MatMul.
const RTX_DEFAULT: [u32; 5] = [80, 86, 89, 120, 121];
const TURING: u32 = 75;
const FIRST_WITH_FP8: u32 = 89;

/// Compute capabilities in ascending order, such as 89 for 8.9.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Targets(pub Vec<u32>);

impl Targets {
    pub fn sorted(targets: &[u32]) -> Self {
        Self(targets.iter().copied().collect::<BTreeSet<_>>().into_iter().collect())
    }

    /// Those asked for; otherwise the GPU that is present; otherwise all that can run the model.
    pub fn choose(tensorrt: Version, asked: &[u32], gpu: Option<&Gpu>, needs_fp8: bool) -> Result<Self> {
        let Self(mut targets) = Self::sorted(asked);
        if tensorrt.flavour == Flavour::Standard {
            let Some(gpu) = gpu else {
                bail!("{tensorrt} needs a GPU to build; TensorRT-RTX does not, and is used when no other is named")
            };
            ensure!(
                targets.is_empty() || targets == [gpu.sm],
                "{tensorrt} builds only for the GPU that is present, SM {}, not for {targets:?}",
                gpu.sm
            );
            return Ok(Self(vec![gpu.sm]));
        }
        if let Some(sm) = targets.iter().find(|sm| !is_rtx_target(sm)) {
            bail!(
                "{tensorrt} builds for SM 75, 80, 86, 89, 120 and 121, not {sm}; for that, use standard TensorRT on such a GPU"
            );
        }
        if targets.is_empty() {
            targets = match gpu.map(|gpu| gpu.sm).filter(is_rtx_target) {
                Some(sm) => vec![sm],
                None => RTX_DEFAULT.into_iter().filter(|&sm| !needs_fp8 || sm >= FIRST_WITH_FP8).collect(),
            };
        }
        Ok(Self(targets))
    }

    /// `sm_89`, as the upstream runtime names it, or `sm_multi_86_89`.
    pub fn folder(&self) -> String {
        let numbers: Vec<String> = self.0.iter().map(u32::to_string).collect();
        format!("sm_{}{}", if numbers.len() > 1 { "multi_" } else { "" }, numbers.join("_"))
    }

    /// Refuses what the builder would fail on only after a long time.
    pub fn check(&self, flavour: Flavour, graph: &Graph) -> Result<()> {
        let oldest = self.0.first().copied().unwrap_or(u32::MAX);
        let types = Types::infer(graph);
        for node in &graph.node {
            let uses = |wanted: fn(DataType) -> bool| node_uses(node, &types, wanted);
            let lacking = match oldest {
                ..FIRST_WITH_FP8 if uses(DataType::is_fp8) => "fp8, which needs SM 89",
                ..=TURING if uses(|data_type| data_type == DataType::BF16) => "bfloat16, which needs SM 80",
                ..=TURING
                    if flavour == Flavour::Rtx
                        && (node.is("MatMul") || node.is("Gemm"))
                        && uses(|data_type| data_type == DataType::F32) =>
                {
                    "float32, for which TensorRT-RTX needs SM 80"
                }
                _ => continue,
            };
            bail!("cannot build for SM {oldest}: {} uses {lacking} or newer", node.label());
        }
        Ok(())
    }

    pub fn needs_fp8(graph: &Graph) -> bool {
        let types = Types::infer(graph);
        graph.node.iter().any(|node| node_uses(node, &types, DataType::is_fp8))
    }
}

pub fn is_rtx_target(sm: &u32) -> bool {
    *sm == TURING || RTX_DEFAULT.contains(sm)
}

fn node_uses(node: &Node, types: &Types, wanted: fn(DataType) -> bool) -> bool {
    node.input.iter().filter_map(|input| types.of(input)).any(wanted)
}
