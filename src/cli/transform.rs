//! `engine-build transform`.

use super::graft::{Rewrite, describe};
use crate::passes::batchnorm;
use crate::passes::precision::shares::{Shares, untrue_name};
use crate::passes::precision::{self, Precision};
use anyhow::Result;
use clap::Args;

#[derive(Args)]
#[group(id = "transform")]
pub struct Arguments {
    #[command(flatten)]
    rewrite: Rewrite,
    /// Convert to this precision, keeping the delicate parts in float32
    #[arg(long, value_enum)]
    precision: Option<Precision>,
    /// Fold BatchNormalization into the MatMul, Gemm or Conv before it
    #[arg(long)]
    fold_batchnorm: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.rewrite.run(|model| {
        let mut lines = Vec::new();
        if arguments.fold_batchnorm {
            lines.extend(describe("fold-batchnorm", &batchnorm::fold(model)?));
        }
        if let Some(precision) = arguments.precision {
            precision::apply(model, precision)?;
            lines.push(format!(
                "precision: {precision} (weights: {})",
                Shares::of(&model.graph)
            ));
            if let Some(warning) = untrue_name(&model.graph, precision) {
                log::warn!("the graph {warning}");
            }
        }
        Ok(lines)
    })
}
