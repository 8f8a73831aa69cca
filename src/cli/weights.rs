//! `engine-build weights`.

use super::console::{self, or_dash, table_under};
use super::flags::Flags;
use crate::Weights;
use crate::audio::decibels;
use crate::weights::{Effect, QuantisedLayer, Study};
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

const MOST_RANKED: usize = 5;

#[derive(Args)]
pub struct Arguments {
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Weights>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let weights = &arguments.options.0;
    let study = weights.run(&arguments.model)?.0;
    console::print_as(arguments.json, &study, |study| lines(weights, study))
}

fn lines(weights: &Weights, study: &Study) -> Vec<String> {
    let mut lines = layer_table(&study.layers);
    lines.extend(study.audio.iter().map(|effect| {
        format!(
            "Audio against the original, all layers together (ONNX Runtime on the CPU): {effect}"
        )
    }));
    lines.extend(study.notes.iter().map(|note| format!("Note: {note}")));
    for (place, name) in (1..=MOST_RANKED).zip(&study.most_sensitive) {
        let effect = study
            .layers
            .iter()
            .find(|layer| layer.name == *name)
            .and_then(|layer| layer.audio.as_ref());
        lines.extend(effect.map(|effect| format!("Most sensitive {place}: {name} ({effect})")));
    }
    lines.extend(
        weights
            .out
            .iter()
            .map(|out| format!("wrote {}", out.display())),
    );
    let count = study.c_functions.len();
    lines.extend(weights.c_folder.iter().map(|folder| {
        format!(
            "wrote {count} functions to {}",
            folder.join("pot5.c").display()
        )
    }));
    lines
}

fn layer_table(layers: &[QuantisedLayer]) -> Vec<String> {
    let head = [
        "layer",
        "shape",
        "bytes before",
        "after",
        "weight error",
        "forced +1",
        "audio error alone",
    ];
    let rows = layers.iter().map(|layer| {
        [
            layer.name.clone(),
            format!("{:?}", layer.shape),
            layer.original_bytes.to_string(),
            layer.bytes.to_string(),
            decibels(layer.weight_error_db),
            or_dash(layer.forced_ones),
            or_dash(layer.audio.as_ref().map(Effect::to_string)),
        ]
    });
    let total = |bytes: fn(&QuantisedLayer) -> u64| layers.iter().map(bytes).sum::<u64>();
    let mut lines = table_under(head, rows);
    lines.push(format!(
        "{} layers: {} bytes become {}",
        layers.len(),
        total(|layer| layer.original_bytes),
        total(|layer| layer.bytes)
    ));
    lines
}
