//! The models that make up a built codec, and their files' names in an output folder.

use crate::passes::precision::Precision;
use serde::{Deserialize, Serialize};

/// One half of a codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Enc,
    Dec,
}

impl Kind {
    pub fn prefix(self) -> &'static str {
        if self == Self::Enc { "enc" } else { "dec" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Member {
    Limited,
    Noclip,
    Encoder,
    /// The noclip decoder before the fast tuning. It only serves a check.
    Exact,
    /// The noclip decoder before its precision was lowered. It only serves a check.
    Float32,
}

impl Member {
    pub const ALL: [Self; 5] = [
        Self::Limited,
        Self::Noclip,
        Self::Encoder,
        Self::Exact,
        Self::Float32,
    ];
    /// Those that become engines.
    pub const BUILT: [Self; 3] = [Self::Limited, Self::Noclip, Self::Encoder];

    pub fn kind(self) -> Kind {
        if self == Self::Encoder {
            Kind::Enc
        } else {
            Kind::Dec
        }
    }

    pub fn is_reference(self) -> bool {
        !Self::BUILT.contains(&self)
    }
}

/// Paths are relative to the output folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Names {
    pub variant: String,
    pub precision: Precision,
}

impl Names {
    fn stem(&self, member: Member, marker: &str) -> String {
        let mode = match member {
            Member::Limited => "_limiter",
            Member::Noclip => "_noclip",
            Member::Encoder => "",
            Member::Exact => "_exact",
            Member::Float32 => "_float32",
        };
        format!(
            "{}/{}_{}{marker}{mode}",
            self.variant,
            member.kind().prefix(),
            self.precision
        )
    }

    pub fn graph(&self, member: Member) -> String {
        format!(
            "{}/{}.onnx",
            if member.is_reference() {
                "reference"
            } else {
                "onnx"
            },
            self.stem(member, "")
        )
    }

    /// As the Stable Audio 3 runtime names it, under the targets' folder.
    pub fn plan(&self, member: Member, folder: &str) -> String {
        format!("{folder}/{}.trt", self.stem(member, "_chunkable"))
    }

    /// Whose plan a path is, if the pipeline could have named it so.
    pub fn of_plan(path: &str) -> Option<(Self, Member)> {
        let [folder, variant, _] = path.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let names = Precision::ALL.into_iter().map(|precision| Self {
            variant: variant.into(),
            precision,
        });
        let mut candidates =
            names.flat_map(|names| Member::BUILT.map(|member| (names.clone(), member)));
        candidates.find(|(names, member)| {
            folder.starts_with("sm_") && names.plan(*member, folder) == path
        })
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {}", self.variant, self.precision)
    }
}
