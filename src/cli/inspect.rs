//! `engine-build inspect`.

use super::console::{self, table};
use super::flags::Flags;
use super::kernels;
use crate::Inspect;
use crate::api::options::define::KERNELS;
use crate::inspect::spec::BindingSpec;
use crate::inspect::summary::{Graft, Summary};
use crate::inspect::timing::TimeSummary;
use crate::onnx::Dim;
use crate::passes::record::Mode;
use crate::time::Reach;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
pub struct Arguments {
    /// An ONNX model, or with --kernels a plan
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Flags<Inspect>,
    /// List a plan's kernels, with their FLOP, their bytes and a floor for their time
    #[arg(long, help_heading = KERNELS)]
    kernels: bool,
    /// Name every ONNX node of each kernel, as the JSON does
    #[arg(long, help_heading = KERNELS, requires = "kernels")]
    all_nodes: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (model, inspect) = (&arguments.model, &arguments.options.0);
    let listed = |costs: &_| kernels::lines(costs, arguments.all_nodes);
    match arguments.kernels {
        true => console::print_as(arguments.json, &inspect.kernels(model)?.0, listed),
        false => console::print_as(arguments.json, &inspect.run(model)?.0, lines),
    }
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or("unknown".into(), |value| value.to_string())
}

fn binding(binding: &BindingSpec) -> String {
    let declared = binding.declared.iter().flatten();
    let sizes = binding.shape.as_ref().map(|shape| {
        let dims: Vec<Dim> = shape
            .iter()
            .zip(
                declared
                    .cloned()
                    .chain(std::iter::repeat(Dim::Open(String::new()))),
            )
            .map(|(size, dim)| size.map_or(dim, Dim::Fixed))
            .collect();
        Dim::list(&dims)
    });
    let bytes = binding
        .bytes
        .map_or(String::new(), |it| format!(", {it} bytes"));
    format!(
        "{:?} {} {}{bytes}",
        binding.name,
        binding.data_type,
        or_unknown(sizes)
    )
}

fn graft(graft: &Graft) -> String {
    let params = graft.record.as_ref().and_then(|record| record.limiter);
    let true_peak = params
        .map(|params| params.ceiling)
        .filter(|ceiling| ceiling.is_true_peak());
    let ceiling = match (graft.ceiling_input, true_peak) {
        (true, Some(_)) => "on true peaks, taken at run time".into(),
        (true, None) => "taken at run time".into(),
        (false, Some(ceiling)) => ceiling.to_string(),
        (false, None) => or_unknown(graft.ceiling),
    };
    let Some(record) = &graft.record else {
        return format!("yes, by another tool: ceiling {ceiling}");
    };
    let mut parts = vec![match record.mode {
        Mode::Noclip => "yes: noclip".into(),
        Mode::Limiter => format!("yes: the reference limiter, ceiling {ceiling}"),
        Mode::Custom => format!("yes: a limiter of the user's, ceiling {ceiling}"),
    }];
    parts.extend(
        (!record.sample_format.is_default()).then(|| format!("format {}", record.sample_format)),
    );
    let streaming = params.filter(|params| params.streaming);
    parts.extend(streaming.map(|params| format!("streaming with a latency of {}", params.delay())));
    parts.join(", ")
}

fn vocoder(tensors: &[String]) -> Option<String> {
    let list = tensors.join(",");
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "/_.,:-".contains(it);
    let list = match list.chars().all(is_plain) {
        true => list,
        false => format!("'{}'", list.replace('\'', r"'\''")),
    };
    (!tensors.is_empty())
        .then(|| format!("`engine-build transform IN.onnx OUT.onnx --from {list}` cuts it out"))
}

fn lines(summary: &Summary) -> Vec<String> {
    let Summary {
        spec,
        tail,
        structure,
        ..
    } = summary;
    let mut rows = Rows::default();
    let model = format!(
        "{} nodes, IR version {}, made by {:?}",
        summary.nodes, summary.ir_version, summary.producer
    );
    rows.add("model", [model]);
    let hash = |sha256| format!("{sha256} ({} bytes)", or_unknown(spec.bytes));
    rows.add("sha256", spec.sha256.as_ref().map(hash));
    rows.add("side files", &summary.side_files);
    let opsets = summary.opsets.iter();
    let opsets = opsets.map(|(domain, version)| format!("{domain} {version}"));
    rows.add("opsets", [Vec::from_iter(opsets).join(", ")]);
    rows.add("fits recipe", &summary.recipe);
    rows.add_or("inputs", spec.inputs.iter().map(binding), "none");
    rows.add("outputs", spec.outputs.iter().map(binding));
    let pairs = spec.state_pairs.iter();
    let pairs = pairs.map(|pair| format!("{:?} feeds {:?}", pair.output, pair.input));
    rows.add("state", pairs);
    let slices = spec.output_slices.iter().map(|slice| {
        format!(
            "{:?} = {}[{}:{}:{}]",
            slice.name,
            slice.output,
            or_unknown(slice.start),
            or_unknown(slice.stop),
            slice.step
        )
    });
    rows.add("slices", slices);
    let parameters = summary
        .parameters
        .iter()
        .map(|(name, count)| format!("{} {name} ({} bytes)", count.elements, count.bytes));
    rows.add_or("parameters", parameters, "none");
    let custom = summary.custom_operators.iter().map(|(name, found)| {
        let lowering = match found.can_be_lowered {
            true => "`engine-build transform --lower` rewrites it",
            false => "no lowering",
        };
        format!("{} {name} ({lowering})", found.count)
    });
    rows.add_or("custom", custom, "none");
    rows.add(
        "unbuildable",
        summary.unbuildable.iter().map(ToString::to_string),
    );
    rows.add("vocoder", vocoder(&summary.vocoder_start));
    rows.add_or("random", &summary.random_operators, "none");
    let found = match (&tail.form, &tail.splice) {
        (Some(form), Some(splice)) => {
            format!("a clip and a cast ({form}) of the raw audio {splice:?}")
        }
        _ => format!("none: {}", or_unknown(tail.reason.as_ref())),
    };
    rows.add("tail", [found]);
    rows.add_or("grafted", summary.grafted.iter().map(graft), "no");
    let blocks = structure.attention.map(|attention| {
        format!(
            "{} blocks, width {}, {} heads, {attention} attention",
            structure.blocks,
            or_unknown(structure.width),
            or_unknown(structure.heads)
        )
    });
    rows.add_or("structure", blocks, "no attention blocks");
    if let Some(time) = &summary.time {
        add_time(&mut rows, time);
    }
    table(rows.0)
}

fn add_time(rows: &mut Rows, time: &TimeSummary) {
    let set_by =
        |nodes: &[String]| Vec::from_iter(nodes.iter().map(|node| format!("set by {node}")));
    let hop = time.hop.map(|hop| format!("{hop} for each latent"));
    rows.add(
        "hop",
        [or_unknown(hop)]
            .into_iter()
            .chain(set_by(&time.hop_set_by)),
    );
    rows.add(
        "reach",
        time.unbounded_because
            .iter()
            .map(|why| format!("unbounded: {why}")),
    );
    let Some(Reach {
        past,
        future,
        period,
    }) = time.reach
    else {
        return;
    };
    let layers = time.reach_set_by.iter();
    let layers = layers.map(|layer| format!("{} spans {:.1}", layer.node, layer.latents));
    let reach = format!("{past} latents of the past and {future} of the future");
    rows.add("reach", [reach].into_iter().chain(layers));
    rows.add(
        "period",
        [format!(
            "{period}, the least shift in latents that only shifts the output"
        )]
        .into_iter()
        .chain(set_by(&time.period_set_by)),
    );
    let latency = time.latency.filter(|_| !time.is_encoder);
    rows.add(
        "latency",
        latency.map(|frames| format!("{frames} frames, before the limiter's")),
    );
}

/// A value in each row, with a title beside the first of its kind.
#[derive(Default)]
struct Rows(Vec<[String; 2]>);

impl Rows {
    fn add(&mut self, mut title: &str, values: impl IntoIterator<Item: Into<String>>) {
        for value in values {
            self.0
                .push([std::mem::take(&mut title).into(), value.into()]);
        }
    }

    fn add_or(&mut self, title: &str, values: impl IntoIterator<Item: Into<String>>, empty: &str) {
        let mut values = values.into_iter().peekable();
        match values.peek() {
            Some(_) => self.add(title, values),
            None => self.add(title, [empty]),
        }
    }
}
