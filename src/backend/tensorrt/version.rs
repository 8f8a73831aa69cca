//! Which TensorRT a library, a set of headers or a plan belongs to.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::fmt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavour {
    Standard,
    Rtx,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub flavour: Flavour,
    /// Major, minor, patch and build.
    pub version: [u32; 4],
}

impl Version {
    /// What the Stable Audio 3 runtime is pinned to.
    pub const UPSTREAM: Self = Self {
        flavour: Flavour::Standard,
        version: [10, 15, 1, 29],
    };

    /// Builds of one release share their class layouts.
    pub fn same_release(&self, other: &Self) -> bool {
        self.flavour == other.flavour && self.version[..3] == other.version[..3]
    }

    /// False where it certainly cannot load a plan that `origin` built.
    pub fn may_load(&self, origin: Self) -> bool {
        self.flavour == origin.flavour
            && (self.flavour == Flavour::Standard || self.version[..2] == origin.version[..2])
    }

    pub fn is_rtx_1_6(&self) -> bool {
        self.flavour == Flavour::Rtx && self.version[..2] == [1, 6]
    }

    /// The release as `getInferLibVersion` gives it.
    pub fn number(&self) -> u32 {
        self.version[0] * 10_000 + self.version[1] * 100 + self.version[2]
    }

    pub fn of_headers(folder: &Path) -> Option<Self> {
        Self::declared_in(&std::fs::read_to_string(folder.join("NvInferVersion.h")).ok()?)
    }

    pub(super) fn declared_in(text: &str) -> Option<Self> {
        let defines: HashMap<&str, &str> = text
            .lines()
            .filter_map(
                |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    ["#define", name, value, ..] => Some((name, value)),
                    _ => None,
                },
            )
            .collect();
        let part = |name: &str| {
            let value = defines.get(format!("NV_TENSORRT_{name}").as_str())?;
            defines.get(value).unwrap_or(value).parse().ok()
        };
        let flavour = if defines.contains_key("TRT_MAJOR_RTX") {
            Flavour::Rtx
        } else {
            Flavour::Standard
        };
        let [major, minor, patch, build] = ["MAJOR", "MINOR", "PATCH", "BUILD"].map(part);
        let version = [major?, minor?, patch?, build?];
        Some(Self { flavour, version })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [major, minor, patch, build] = self.version;
        let name = if self.flavour == Flavour::Rtx {
            "TensorRT-RTX"
        } else {
            "TensorRT"
        };
        write!(out, "{name} {major}.{minor}.{patch}.{build}")
    }
}
