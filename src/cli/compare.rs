//! `engine-build compare`.

use super::Outcome;
use super::console::{self, table};
use crate::executor::{Backend, Executor, Sizing};
use crate::files;
use crate::limiter::Ceiling;
use crate::limiter::graph::CEILING_INPUT;
use crate::onnx::{DataType, Dim, Model};
use crate::passes::taps;
use crate::pipeline::recipe::Recipe;
use crate::report::{Status, decibels};
use crate::runtime::native::Native;
use crate::runtime::profile::Shapes;
use crate::runtime::tensorrt::plan;
use crate::runtime::{Tensor, Tensors, fit_inputs, npy};
use crate::verify::compare::{Row, Tolerance, rows};
use crate::verify::{signals, with_ceiling};
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::path::{Path, PathBuf};

/// The length of made-up inputs for a codec.
const USUAL_LATENTS: u64 = 4;

#[derive(Args)]
#[group(id = "compare")]
pub struct Arguments {
    /// A graph or a plan
    #[arg(value_name = "A")]
    a: PathBuf,
    /// A graph, a plan, or saved outputs (.npz, .npy) [default: A, with A on the CPU and B on the GPU]
    #[arg(value_name = "B")]
    b: Option<PathBuf>,
    /// Compare the outputs of the nodes with such names too; * and ? are wildcards
    #[arg(long, value_name = "PATTERN")]
    tap: Vec<String>,
    /// The inputs' values [default: seeded noise]
    #[arg(long, value_name = "FILE.npz", alias = "load-inputs")]
    inputs: Option<PathBuf>,
    /// A shape for seeded noise, such as latent:1x256x8
    #[arg(long, value_name = "NAME:SHAPE", conflicts_with = "inputs")]
    shape: Vec<Shapes>,
    /// Save the inputs, as .npz or .npy
    #[arg(long, value_name = "FILE")]
    save_inputs: Option<PathBuf>,
    /// Save the outputs and taps of A, as .npz or .npy
    #[arg(long, value_name = "FILE")]
    save_outputs: Option<PathBuf>,
    /// What runs both sides, or A and B in turn, such as cpu,tensorrt
    #[arg(long, value_enum, value_delimiter = ',')]
    backend: Vec<Backend>,
    /// The absolute tolerance
    #[arg(long, value_name = "X", default_value_t = 1e-5)]
    atol: f64,
    /// The tolerance relative to A
    #[arg(long, value_name = "X", default_value_t = 1e-5)]
    rtol: f64,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// One side's results.
struct Side {
    ran_by: String,
    inputs: Tensors,
    outputs: Tensors,
    /// Taps in graph order, and then the outputs.
    order: Vec<String>,
}

impl Side {
    /// The outputs that are neither taps nor state. The first is taken to be the audio.
    fn results(&self) -> Vec<String> {
        let is_result = |name: &&String| !name.starts_with(taps::PREFIX) && !name.starts_with("next_");
        self.order.iter().filter(is_result).cloned().collect()
    }

    /// Lone outputs are compared whatever their names, and the audio is never left out.
    fn match_outputs_of(&mut self, a: &Self) -> Result<()> {
        let (wanted, own) = (a.results(), self.results());
        if let ([wanted, others @ ..], [own]) = (&wanted[..], &own[..])
            && !others.contains(own)
        {
            let value = self.outputs.remove(own);
            self.outputs.extend(value.map(|value| (wanted.clone(), value)));
            self.order.iter_mut().filter(|name| *name == own).for_each(|name| name.clone_from(wanted));
        }
        let audio = wanted.first().or(a.order.last()).context("A has no output")?;
        ensure!(self.outputs.contains_key(audio), "B lacks A's output {audio:?}; it has {:?}", self.order);
        Ok(())
    }
}

pub fn run(arguments: &Arguments, native: &Native) -> Result<Outcome> {
    let backends = match (&arguments.backend[..], &arguments.b) {
        ([], None) => [Backend::Cpu, Backend::Tensorrt],
        ([], Some(_)) => [Backend::Auto; 2],
        (&[both], _) => [both; 2],
        (&[a, b], _) => [a, b],
        _ => anyhow::bail!("--backend takes one or two values"),
    };
    ensure!(arguments.atol >= 0.0 && arguments.rtol >= 0.0, "tolerances are zero or more");
    let mut taken: Vec<&PathBuf> =
        [&arguments.b, &arguments.inputs].into_iter().flatten().chain([&arguments.a]).collect();
    for path in [&arguments.save_inputs, &arguments.save_outputs].into_iter().flatten() {
        let is_taken = taken.iter().any(|&other| other == path || files::is_same_file(other, path));
        ensure!(!is_taken, "{} is already a part of this comparison; save to another file", path.display());
        taken.push(path);
    }
    let open = |side: usize| Executor::new(native, backends[side]);
    let executors = match arguments.b {
        Some(_) => [open(0)?, open(1)?],
        None => [open(0)?, open(1).context("with no B, A is compared with itself on the GPU")?],
    };
    let mut inputs =
        arguments.inputs.as_deref().map_or_else(|| noise_for(&arguments.a, &arguments.shape), npy::load)?;
    if !inputs.contains_key(CEILING_INPUT) {
        inputs = with_ceiling(inputs, Ceiling::DEFAULT);
    }
    let a = run_side(&arguments.a, &executors[0], &inputs, &arguments.tap)?;
    let path_b = arguments.b.as_deref().unwrap_or(&arguments.a);
    let mut b = if npy::is_numpy(path_b)? {
        saved_side(path_b)?
    } else {
        run_side(path_b, &executors[1], &inputs, &arguments.tap)?
    };
    b.match_outputs_of(&a)?;

    let tolerance = Tolerance { absolute: arguments.atol, relative: arguments.rtol };
    let rows = rows(&a.order, &a.outputs, &b.outputs, tolerance);
    for (path, tensors) in [(&arguments.save_inputs, &a.inputs), (&arguments.save_outputs, &a.outputs)] {
        path.as_deref().map(|path| npy::save(path, tensors)).transpose()?;
    }
    let first_apart = rows.iter().find(|row| !row.agrees).map(|row| row.name.as_str());
    let only_in = |own: &Side, other: &Side| {
        own.order.iter().filter(|&name| !other.outputs.contains_key(name)).cloned().collect::<Vec<_>>()
    };
    let unmatched = [only_in(&a, &b), only_in(&b, &a)];
    if arguments.json {
        let (ran_by, verdict) = ([&a.ran_by, &b.ran_by], Status::of(first_apart.is_none()));
        console::print_json(&serde_json::json!({
            "format": 1, "verdict": verdict, "ran_by": ran_by, "tolerance": tolerance, "first_apart": first_apart, "tensors": rows, "unmatched": unmatched,
        }))?;
    } else {
        let mut lines = vec![
            format!("A: {} ({})", arguments.a.display(), a.ran_by),
            format!("B: {} ({})", path_b.display(), b.ran_by),
        ];
        lines.extend(arguments.inputs.is_none().then(|| "The inputs are seeded noise.".into()));
        lines.extend(table(
            [["", "tensor", "largest error", "error to signal", "values apart"].map(String::from)]
                .into_iter()
                .chain(rows.iter().map(cells)),
        ));
        lines.extend(["A", "B"].iter().zip(&unmatched).filter_map(|(side, names)| {
            Some(format!("Only in {side}: {} tensors, from {:?}", names.len(), names.first()?))
        }));
        lines.push(first_apart.map_or(format!("PASS ({} tensors agree)", rows.len()), |name| {
            format!("FAIL they first part at {name:?}")
        }));
        let errors: Option<Vec<f64>> = rows.iter().map(|row| row.largest_error).collect();
        lines.extend(
            first_apart
                .and(errors)
                .map(|errors| format!("--atol {:.2e} would pass", 1.01 * errors.into_iter().fold(0.0, f64::max))),
        );
        console::print_lines(&lines)?;
    }
    Ok(if first_apart.is_none() { Outcome::Passed } else { Outcome::Failed })
}

fn cells(row: &Row) -> [String; 5] {
    let [a, b] = &row.shapes;
    let largest = row.largest_error.map_or_else(
        || if a == b { "not finite".into() } else { format!("shapes {a:?} and {b:?}") },
        |error| format!("{error:.3e}"),
    );
    [
        Status::of(row.agrees).to_string(),
        row.name.clone(),
        largest,
        decibels(row.error_to_signal_db),
        row.values_apart.to_string(),
    ]
}

fn run_side(path: &Path, executor: &Executor, given: &Tensors, patterns: &[String]) -> Result<Side> {
    let (sizing, mut order) = (Sizing::Inputs(&[given]), Vec::new());
    let mut runner = if patterns.is_empty() {
        executor.open(path, sizing)?
    } else {
        ensure!(!plan::is_plan(path)?, "{} is a plan, which cannot be tapped; give its graph", path.display());
        let mut model = Model::load(path)?;
        order = taps::add(&mut model, patterns).with_context(|| path.display().to_string())?;
        executor.open_model(model, sizing)?
    };
    let inputs = fit_inputs(&*runner, given)?;
    runner.select_profile(runner.profiles().iter().position(|profile| profile.admits_all(&inputs)).unwrap_or(0))?;
    let names: Vec<String> = runner.outputs().iter().map(|output| output.name.clone()).collect();
    let outputs = names
        .iter()
        .cloned()
        .zip(runner.run(&inputs).with_context(|| format!("cannot run {}", path.display()))?)
        .collect();
    let taps: std::collections::HashSet<String> = order.iter().cloned().collect();
    order.extend(names.into_iter().filter(|name| !taps.contains(name)));
    Ok(Side {
        ran_by: [executor.name()].into_iter().chain(executor.take_notes()).collect::<Vec<_>>().join("; "),
        inputs,
        outputs,
        order,
    })
}

fn saved_side(path: &Path) -> Result<Side> {
    let outputs = npy::load(path)?;
    Ok(Side {
        ran_by: "saved outputs".into(),
        inputs: Tensors::new(),
        order: outputs.keys().cloned().collect(),
        outputs,
    })
}

fn noise_for(path: &Path, shapes: &[Shapes]) -> Result<Tensors> {
    ensure!(!plan::is_plan(path)?, "{} is a plan; give its inputs with --inputs", files::name_of(path));
    let (model, recipes, given) = (Model::load(path)?, Recipe::built_in()?, Shapes::merged(shapes));
    let inputs = model.graph.fed_inputs();
    given.check(&inputs)?;
    let contract = Recipe::describing(&recipes, &model.graph).map(|(_, _, part)| &part.contract);
    let mut tensors = Tensors::new();
    for (seed, input) in (0..).zip(inputs).filter(|(_, input)| input.name() != CEILING_INPUT) {
        let name = input.name();
        ensure!(
            input.element_type().is_some_and(DataType::is_float),
            "input {name:?} is not float, so noise will not do; give --inputs FILE.npz"
        );
        let declared = || input.dims()?.iter().map(Dim::fixed).collect();
        let promised = || contract?.sizes(name, Some(USUAL_LATENTS))?.into_iter().collect();
        let shape: Vec<u64> = given
            .0
            .get(name)
            .cloned()
            .or_else(declared)
            .or_else(promised)
            .with_context(|| format!("input {name:?} has an open shape; give --shape or --inputs"))?;
        let count =
            shape.iter().try_fold(1u64, |count, &size| count.checked_mul(size)).filter(|&count| count <= 1 << 28);
        let values = signals::gaussian(
            count.with_context(|| format!("input {name:?}: {shape:?} is past the limit of 2^28 values"))? as usize,
            seed,
        );
        tensors.insert(
            name.into(),
            Tensor::from_f32(&shape.iter().map(|&size| size as usize).collect::<Vec<_>>(), values)?,
        );
    }
    Ok(tensors)
}
