//! Runs two graphs, or one on two back ends, on the same inputs.

use super::rows::{Row, Tolerance, rows};
use crate::artifacts::folder;
use crate::artifacts::recipe::Recipe;
use crate::artifacts::{FileKind, Outputs};
use crate::backend::profile::Shapes;
use crate::backend::tensorrt::plan;
use crate::backend::{Backend, BackendChoice, Runnable, Runtime, Sizing, Tensor, Tensors, arrays};
use crate::codec::Session;
use crate::files;
use crate::given::Given;
use crate::limiter::Ceiling;
use crate::onnx::{DataType, Dim, Model, state_output_for};
use crate::passes::limiter;
use crate::passes::taps;
use crate::remedy::Remedy;
use crate::report::Status;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The length of made-up inputs for a codec.
const USUAL_LATENTS: u64 = 4;
const ARRAYS: FileKind = FileKind {
    name: "an .npy or .npz",
    extensions: &["npy", "npz"],
    starts: &[b"\x93NUMPY", b"PK\x03\x04"],
};

/// Runs two graphs, or one on two runners, and finds where they part.
#[derive(Clone, Debug, Default)]
pub struct Compare {
    /// For A and B.
    pub(crate) backends: Option<[BackendChoice; 2]>,
    pub(crate) taps: Vec<String>,
    /// None for seeded noise in `shapes`.
    pub(crate) inputs: Option<PathBuf>,
    pub(crate) shapes: Shapes,
    pub(crate) save_inputs: Option<PathBuf>,
    pub(crate) save_outputs: Option<PathBuf>,
    pub(crate) tolerance: Tolerance,
    pub(crate) runtime: Runtime,
    pub(crate) outputs: Outputs,
    pub(crate) given: Given,
}

#[derive(Serialize)]
pub struct Comparison {
    format: u32,
    pub verdict: Status,
    pub ran_by: [String; 2],
    tolerance: Tolerance,
    pub first_apart: Option<String>,
    pub tensors: Vec<Row>,
    /// The tensors that only A has, and those that only B has.
    pub unmatched: [Vec<String>; 2],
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
        let is_result = |name: &&String| {
            !name.starts_with(taps::PREFIX) && !name.starts_with(&state_output_for(""))
        };
        self.order.iter().filter(is_result).cloned().collect()
    }

    /// Lone outputs are compared whatever their names, and the audio is never left out.
    fn match_outputs_of(&mut self, a: &Self) -> Result<()> {
        let (wanted, own) = (a.results(), self.results());
        if let ([wanted, others @ ..], [own]) = (&wanted[..], &own[..])
            && !others.contains(own)
        {
            let value = self.outputs.remove(own);
            self.outputs
                .extend(value.map(|value| (wanted.clone(), value)));
            self.order
                .iter_mut()
                .filter(|name| *name == own)
                .for_each(|name| name.clone_from(wanted));
        }
        let audio = wanted
            .first()
            .or(a.order.last())
            .context("A has no output")?;
        ensure!(
            self.outputs.contains_key(audio),
            "B lacks A's output {audio:?}; it has {:?}",
            self.order
        );
        Ok(())
    }

    fn not_in(&self, other: &Self) -> Vec<String> {
        self.order
            .iter()
            .filter(|&name| !other.outputs.contains_key(name))
            .cloned()
            .collect()
    }
}

impl Compare {
    fn runners(&self, a: &Path, b: Option<&Path>) -> Result<[Box<dyn Backend>; 2]> {
        let usual = match (self.runtime.choice, b) {
            (BackendChoice::Auto, None) => [BackendChoice::Cpu, BackendChoice::TensorRt],
            (choice, _) => [choice; 2],
        };
        let plan = [a]
            .into_iter()
            .chain(b)
            .find(|file| plan::origin_of(file).is_some());
        let [of_a, of_b] = self.backends.unwrap_or(usual).map(|choice| {
            Runtime {
                choice,
                ..self.runtime.clone()
            }
            .backend_for(plan)
        });
        let of_b = match b {
            Some(_) => of_b,
            None => of_b.context("with no B, A is compared with itself on the GPU"),
        };
        Ok([of_a?, of_b?])
    }

    /// B may be saved outputs.
    pub(crate) fn compared(&self, path_a: &Path, b: Option<&Path>) -> Result<Comparison> {
        let [backend_a, backend_b] = self.runners(path_a, b)?;
        let (path_b, tolerance) = (b.unwrap_or(path_a), self.tolerance);
        let models = [path_a, path_b].into_iter().flat_map(folder::runnable_at);
        let outputs = self
            .outputs
            .clone()
            .reading(models.flat_map(|model| model.files()))?;
        let mut outputs =
            outputs.reading([path_a, path_b].into_iter().chain(self.inputs.as_deref()))?;
        let mut claim = |path: Option<&Path>| path.map(|it| outputs.claim(it, ARRAYS)).transpose();
        let saved = [
            claim(self.save_inputs.as_deref())?,
            claim(self.save_outputs.as_deref())?,
        ];
        let inputs = self
            .inputs
            .as_deref()
            .map_or_else(|| noise_for(path_a, &self.shapes), arrays::load)?;
        let a = self.run_side(path_a, &*backend_a, &inputs)?;
        let mut b = if arrays::holds_arrays(path_b)? {
            saved_side(path_b)?
        } else {
            self.run_side(path_b, &*backend_b, &inputs)?
        };
        b.match_outputs_of(&a)?;
        for (path, tensors) in saved.iter().zip([&a.inputs, &a.outputs]) {
            path.iter()
                .try_for_each(|path| arrays::save(path, tensors))?;
        }
        let tensors = rows(&a.order, &a.outputs, &b.outputs, tolerance);
        let first_apart = tensors
            .iter()
            .find(|row| !row.agrees)
            .map(|row| row.name.clone());
        let (verdict, unmatched) = (
            Status::of(first_apart.is_none()),
            [a.not_in(&b), b.not_in(&a)],
        );
        Ok(Comparison {
            format: 1,
            verdict,
            ran_by: [a.ran_by, b.ran_by],
            tolerance,
            first_apart,
            tensors,
            unmatched,
        })
    }

    fn run_side(&self, path: &Path, backend: &dyn Backend, given: &Tensors) -> Result<Side> {
        let (mut runnable, mut order) = (folder::named_runnable(path, backend)?, Vec::new());
        if !self.taps.is_empty() {
            ensure!(
                runnable.plan.is_none(),
                "{} is a plan, which cannot be tapped; give its graph",
                path.display()
            );
            let mut model = Model::load(path)?;
            order =
                taps::add(&mut model, &self.taps).with_context(|| path.display().to_string())?;
            runnable = Runnable::of_model(model);
        }
        let mut session = Session::open(
            backend,
            &runnable,
            Sizing::Inputs(&[given]),
            Ceiling::DEFAULT,
        )?;
        let inputs = session.fit(given.clone())?;
        let values = session
            .run(inputs.clone(), None)
            .with_context(|| format!("cannot run {}", path.display()))?;
        let names: Vec<String> = session
            .outputs()
            .iter()
            .map(|output| output.name.clone())
            .collect();
        let taps: HashSet<String> = order.iter().cloned().collect();
        order.extend(names.iter().filter(|&name| !taps.contains(name)).cloned());
        let ran_by = [vec![backend.name()], backend.take_notes()].concat();
        Ok(Side {
            ran_by: ran_by.join("; "),
            inputs,
            outputs: names.into_iter().zip(values).collect(),
            order,
        })
    }
}

fn saved_side(path: &Path) -> Result<Side> {
    let outputs = arrays::load(path)?;
    Ok(Side {
        ran_by: "saved outputs".into(),
        inputs: Tensors::new(),
        order: outputs.keys().cloned().collect(),
        outputs,
    })
}

fn noise_for(path: &Path, given: &Shapes) -> Result<Tensors> {
    ensure!(
        !plan::is_plan(path)?,
        Remedy::GiveInputs.cures(format!("{} is a plan", files::name_of(path)))
    );
    let (model, recipes) = (Model::load(path)?, Recipe::built_in()?);
    let inputs = model.graph.fed_inputs();
    given.check(&inputs)?;
    let contract = Recipe::describing(&recipes, &model.graph).map(|(_, _, part)| &part.contract);
    let mut tensors = Tensors::new();
    for (seed, input) in (0..)
        .zip(inputs)
        .filter(|(_, input)| !limiter::is_binding(input.name()))
    {
        let name = input.name();
        ensure!(
            input.element_type().is_some_and(DataType::is_float),
            Remedy::GiveInputs.cures(format!("input {name:?} is not float, so noise will not do"))
        );
        let declared = || input.dims()?.iter().map(Dim::fixed).collect();
        let promised = || {
            contract?
                .sizes(name, Some(USUAL_LATENTS))?
                .into_iter()
                .collect()
        };
        let shape: Option<Vec<u64>> = given
            .0
            .get(name)
            .cloned()
            .or_else(declared)
            .or_else(promised);
        let shape = shape.with_context(|| {
            Remedy::GiveShapes.cures(format!("input {name:?} has an open shape"))
        })?;
        let count = shape
            .iter()
            .try_fold(1u64, |count, &size| count.checked_mul(size));
        ensure!(
            count.is_some_and(|count| count <= 1 << 28),
            "input {name:?}: {shape:?} is past the limit of 2^28 values"
        );
        let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
        tensors.insert(name.into(), Tensor::noise(&shape, seed)?);
    }
    Ok(tensors)
}
