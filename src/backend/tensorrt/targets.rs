//! The GPU architectures that a plan is built for.

use super::{Flavour, Version};
use crate::onnx::{DataType, Graph, Node, Types};
use crate::remedy::Remedy;
use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// Turing is left out of the default because it cannot build a float32 MatMul.
const RTX_DEFAULT: [u32; 5] = [80, 86, 89, 120, 121];
const TURING: u32 = 75;
const FIRST_WITH_FP8: u32 = 89;

#[derive(Debug, thiserror::Error)]
#[error("cannot build for SM {sm}: {node} uses {lacking} or newer")]
pub struct TooOld {
    sm: u32,
    node: String,
    lacking: &'static str,
}

/// A TensorRT, as far as it decides which GPUs are served.
#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub version: Version,
    /// TensorRT-RTX 1.6, asked for by name or by a plan. It builds for whichever GPU is present.
    pub takes_any_gpu: bool,
}

impl Release {
    fn supports(self, sm: u32) -> bool {
        self.version.flavour == Flavour::Standard || is_rtx_target(&sm)
    }

    /// Refuses a GPU that its plans cannot run on.
    pub fn check_serves(self, sm: u32) -> Result<()> {
        ensure!(
            self.supports(sm) || self.takes_any_gpu,
            Remedy::UseOlderRtx.cures(format!("{} does not serve SM {sm}; standard TensorRT does (`pip install tensorrt==10.15.1.29`)", self.version))
        );
        Ok(())
    }

    /// What a user must know of plans for these targets.
    pub fn caveat(self, targets: &Targets) -> Option<String> {
        let sm = targets.0.iter().find(|&&sm| !self.supports(sm))?;
        Some(format!(
            "SM {sm} is outside NVIDIA's support matrix for {}",
            self.version
        ))
    }
}

/// Compute capabilities in ascending order, such as 89 for 8.9.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Targets(pub Vec<u32>);

impl Targets {
    pub fn sorted(targets: &[u32]) -> Self {
        Self(Vec::from_iter(BTreeSet::from_iter(targets.iter().copied())))
    }

    /// Those asked for; otherwise the GPU that is present; otherwise all that can run the model.
    pub fn choose(
        release: Release,
        asked: &[u32],
        present: Option<u32>,
        needs_fp8: bool,
    ) -> Result<Self> {
        let (tensorrt, Self(mut targets)) = (release.version, Self::sorted(asked));
        if tensorrt.flavour == Flavour::Standard {
            let Some(sm) = present else {
                bail!(
                    "{tensorrt} needs a GPU to build; TensorRT-RTX does not, and is used when no other is named"
                )
            };
            ensure!(
                targets.is_empty() || targets == [sm],
                "{tensorrt} builds only for the GPU that is present, SM {sm}, not for {targets:?}"
            );
            return Ok(Self(vec![sm]));
        }
        let present = present.filter(|&sm| release.check_serves(sm).is_ok());
        let is_present_gpu = present.is_some_and(|sm| targets == [sm]);
        if let Some(sm) = targets
            .iter()
            .find(|sm| !is_rtx_target(sm) && !is_present_gpu)
        {
            bail!(
                Remedy::UseOlderRtx.cures(format!("{tensorrt} builds for SM 75, 80, 86, 89, 120 and 121, not {sm}; on such a GPU, use standard TensorRT"))
            );
        }
        if targets.is_empty() {
            targets = match present {
                Some(sm) => vec![sm],
                None => RTX_DEFAULT
                    .into_iter()
                    .filter(|&sm| !needs_fp8 || sm >= FIRST_WITH_FP8)
                    .collect(),
            };
        }
        Ok(Self(targets))
    }

    /// `sm_89`, as the upstream runtime names it, or `sm_multi_86_89`.
    pub fn folder(&self) -> String {
        let numbers: Vec<String> = self.0.iter().map(u32::to_string).collect();
        format!(
            "sm_{}{}",
            if numbers.len() > 1 { "multi_" } else { "" },
            numbers.join("_")
        )
    }

    /// Refuses what the builder would fail on only after a long time.
    pub fn check(&self, flavour: Flavour, graph: &Graph) -> Result<()> {
        let oldest = self.0.first().copied().unwrap_or(u32::MAX);
        let types = Types::infer(graph);
        for node in &graph.node {
            let uses = |wanted: fn(DataType) -> bool| node_uses(node, &types, wanted);
            let lacking = match oldest {
                ..FIRST_WITH_FP8 if uses(DataType::is_fp8) => "fp8, which needs SM 89",
                ..=TURING if uses(|data_type| data_type == DataType::BF16) => {
                    "bfloat16, which needs SM 80"
                }
                ..=TURING
                    if flavour == Flavour::Rtx
                        && (node.is("MatMul") || node.is("Gemm"))
                        && uses(|data_type| data_type == DataType::F32) =>
                {
                    "float32, for which TensorRT-RTX needs SM 80"
                }
                _ => continue,
            };
            bail!(TooOld {
                sm: oldest,
                node: node.label(),
                lacking
            });
        }
        Ok(())
    }

    pub fn needs_fp8(graph: &Graph) -> bool {
        let types = Types::infer(graph);
        graph
            .node
            .iter()
            .any(|node| node_uses(node, &types, DataType::is_fp8))
    }
}

pub fn is_rtx_target(sm: &u32) -> bool {
    *sm == TURING || RTX_DEFAULT.contains(sm)
}

fn node_uses(node: &Node, types: &Types, wanted: fn(DataType) -> bool) -> bool {
    node.input
        .iter()
        .filter_map(|input| types.of(input))
        .any(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_refused;

    fn rtx(minor: u32, takes_any_gpu: bool) -> Release {
        Release {
            version: Version {
                flavour: Flavour::Rtx,
                version: [1, minor, 1, 0],
            },
            takes_any_gpu,
        }
    }

    #[test]
    fn an_h100_is_served_by_rtx_1_6_only_when_that_was_asked_for() {
        let targets = Targets::choose(rtx(6, true), &[], Some(90), false).unwrap();
        assert_eq!(targets.0, [90]);
        assert!(
            rtx(6, true)
                .caveat(&targets)
                .unwrap()
                .contains("outside NVIDIA's support matrix")
        );
        assert_eq!(
            Targets::choose(rtx(6, false), &[], Some(90), false)
                .unwrap()
                .0,
            RTX_DEFAULT
        );
        assert_refused(
            Targets::choose(rtx(6, true), &[90], None, false),
            &["not 90"],
        );
        assert_refused(
            Targets::choose(rtx(6, true), &[89, 90], Some(90), false),
            &["not 90"],
        );
    }

    #[test]
    fn a_supported_gpu_has_no_caveat() {
        assert_eq!(rtx(6, true).caveat(&Targets(vec![89])), None);
    }

    #[test]
    fn a_gpu_that_is_not_served_is_sent_to_standard_tensorrt_first() {
        let error = rtx(7, false).check_serves(90).unwrap_err();
        assert!(error.to_string().contains("standard TensorRT"));
        let cure = error.downcast::<crate::remedy::Curable>().unwrap();
        assert_eq!(cure.remedy, Remedy::UseOlderRtx);
    }
}
