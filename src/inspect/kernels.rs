//! What a plan's kernels compute and move at given shapes, and the least time that this can take.

use crate::backend::profile::Shapes;
use crate::backend::tensorrt::kernels::{
    ATTENTION, GENERATED, Kernel, ProfileKernels, Traffic, bytes_for,
};
use anyhow::{Context, Result, ensure};
use serde::Serialize;

/// The speeds that a floor assumes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rates {
    pub tflop_per_second: f64,
    pub terabytes_per_second: f64,
}

impl Default for Rates {
    /// About what an H100 sustains in 16 bits.
    fn default() -> Self {
        Self {
            tflop_per_second: 700.0,
            terabytes_per_second: 2.8,
        }
    }
}

/// None stands for a figure that cannot be told.
#[derive(Debug, Serialize)]
pub struct KernelCost {
    pub name: String,
    pub kind: String,
    /// None unless it is a generated kernel.
    pub vectorised: Option<bool>,
    pub flop: Option<u64>,
    pub bytes: Option<u64>,
    /// From 0 to 1, of the bytes that are known.
    pub share_of_bytes: Option<f64>,
    pub floor_ms: Option<f64>,
    pub nodes: Vec<String>,
    pub reads: Vec<Moved>,
    pub writes: Vec<Moved>,
    pub constant_bytes: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Moved {
    pub tensor: String,
    #[serde(rename = "type")]
    pub data_type: String,
    /// With -1 for an open axis.
    pub shape: Vec<i64>,
    pub bytes: Option<u64>,
}

/// Sums of the figures that are known.
#[derive(Debug, Default, Serialize)]
pub struct Total {
    pub kernels: usize,
    /// How many of them have a figure that is left out.
    pub unknown: usize,
    pub flop: u64,
    pub bytes: u64,
    pub floor_ms: f64,
}

#[derive(Debug, Serialize)]
pub struct Costs {
    pub profile: usize,
    pub shapes: Shapes,
    pub rates: Rates,
    pub total: Total,
    /// Matrix products and convolutions, with whatever is fused into them.
    pub dense: Total,
    pub other: Total,
    pub fused_attentions: usize,
    /// The share of the bytes that the largest scalar generated kernel moves.
    pub largest_scalar_share: Option<f64>,
    pub kernels: Vec<KernelCost>,
}

impl KernelCost {
    fn new(kernel: &Kernel, shapes: &Shapes, rates: Rates) -> Self {
        let moved = |traffic: &Traffic| Moved {
            tensor: traffic.tensor.clone(),
            data_type: traffic.data_type.clone(),
            shape: traffic.shape.clone(),
            bytes: (traffic.elements.as_ref())
                .and_then(|count| bytes_for(&traffic.data_type, count.at(shapes)?)),
        };
        let [reads, writes]: [Vec<Moved>; 2] =
            [&kernel.reads, &kernel.writes].map(|all| all.iter().map(moved).collect());
        let bytes = kernel.constant_bytes.and_then(|constants| {
            let mut all = reads.iter().chain(&writes);
            all.try_fold(constants, |sum, moved| sum.checked_add(moved.bytes?))
        });
        let flop = kernel.flop.as_ref().and_then(|flop| flop.at(shapes));
        // A kernel can compute while it moves data, so only the slower of the two counts.
        let floor_ms = flop.zip(bytes).map(|(flop, bytes)| {
            let computing = flop as f64 / rates.tflop_per_second;
            computing.max(bytes as f64 / rates.terabytes_per_second) / 1e9
        });
        Self {
            name: kernel.name.clone(),
            kind: kernel.kind.clone(),
            vectorised: kernel.vectorised,
            flop,
            bytes,
            share_of_bytes: None,
            floor_ms,
            nodes: kernel.nodes.clone(),
            reads,
            writes,
            constant_bytes: kernel.constant_bytes,
        }
    }

    fn is_dense(&self) -> bool {
        self.flop != Some(0) && ![ATTENTION, GENERATED].contains(&self.kind.as_str())
    }
}

impl Total {
    fn of<'k>(kernels: impl Iterator<Item = &'k KernelCost>) -> Self {
        kernels.fold(Self::default(), |total, kernel| Self {
            kernels: total.kernels + 1,
            unknown: total.unknown + usize::from(kernel.floor_ms.is_none()),
            flop: total.flop.saturating_add(kernel.flop.unwrap_or(0)),
            bytes: total.bytes.saturating_add(kernel.bytes.unwrap_or(0)),
            floor_ms: total.floor_ms + kernel.floor_ms.unwrap_or(0.0),
        })
    }
}

impl Costs {
    /// In `profile`, or else the first that takes `given`. Any other input is at its optimum.
    pub fn new(
        profiles: &[ProfileKernels],
        profile: Option<usize>,
        given: &Shapes,
        rates: Rates,
    ) -> Result<Self> {
        let (profile, list) = choose(profiles, profile, given)?;
        let shapes = Shapes::merged(&[list.shapes.opt.clone(), given.clone()]);
        let cost = |kernel| KernelCost::new(kernel, &shapes, rates);
        let mut kernels: Vec<KernelCost> = list.kernels.iter().map(cost).collect();
        let total = Total::of(kernels.iter());
        for kernel in &mut kernels {
            let share = |bytes| bytes as f64 / total.bytes.max(1) as f64;
            kernel.share_of_bytes = kernel.bytes.map(share);
        }
        let mut costs = Self {
            profile,
            shapes,
            rates,
            total,
            dense: Total::of(kernels.iter().filter(|kernel| kernel.is_dense())),
            other: Total::of(kernels.iter().filter(|kernel| !kernel.is_dense())),
            fused_attentions: kernels.iter().filter(|it| it.kind == ATTENTION).count(),
            largest_scalar_share: None,
            kernels,
        };
        costs.largest_scalar_share = costs.largest_scalar().and_then(|(_, it)| it.share_of_bytes);
        Ok(costs)
    }

    /// The generated kernel with no vectorised form that moves the most bytes, and its number.
    pub fn largest_scalar(&self) -> Option<(usize, &KernelCost)> {
        let kernels = self.kernels.iter().enumerate();
        let scalar = kernels.filter(|(_, kernel)| kernel.vectorised == Some(false));
        scalar.max_by_key(|(_, kernel)| kernel.bytes)
    }
}

fn choose<'p>(
    profiles: &'p [ProfileKernels],
    wanted: Option<usize>,
    given: &Shapes,
) -> Result<(usize, &'p ProfileKernels)> {
    for name in given.0.keys() {
        ensure!(
            profiles.iter().all(|it| it.shapes.opt.0.contains_key(name)),
            "a shape is given for {name:?}, which is no input of open shape"
        );
    }
    let fits = |(number, profile): &(usize, &ProfileKernels)| {
        let admits = |(name, shape): (&String, &Vec<u64>)| {
            let shape = Vec::from_iter(shape.iter().map(|&size| size as usize));
            profile.shapes.admits(name, &shape)
        };
        wanted.is_none_or(|wanted| wanted == *number) && given.0.iter().all(admits)
    };
    profiles.iter().enumerate().find(fits).with_context(|| {
        let all = profiles.iter().enumerate();
        let all: Vec<_> = all
            .map(|(at, it)| format!("profile {at} has {}", it.shapes))
            .collect();
        let problem = match wanted {
            Some(number) if number >= profiles.len() => format!("there is no profile {number}"),
            Some(number) => format!("profile {number} does not take {given}"),
            None => format!("no profile takes {given}"),
        };
        format!("{problem}: {}", all.join(", and "))
    })
}
