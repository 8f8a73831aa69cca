//! What is done to a source's inputs and outputs as it is loaded, before any probe or other pass.

use crate::artifacts::{CodecSpec, Kind};
use crate::backend::arrays;
use crate::backend::profile::Profile;
use crate::inspect::contract::Size;
use crate::onnx::{Model, TensorProto};
use crate::passes::adapt::lengths::{self, Lengths};
use crate::passes::adapt::{start, state};
use crate::passes::{axes, extract, opset};
use anyhow::{Context, Result};
use std::path::Path;

/// Returns the inputs that are now filled in.
pub fn apply(source: &mut Model, spec: &CodecSpec, kind: Kind) -> Result<Lengths> {
    let part = spec.recipe.part(kind)?;
    let (contract, takes_batch) = (&part.contract, part.max_batch > Some(1));
    opset::make_supported(source)?;
    if !part.from.is_empty() {
        extract::from(source, &part.from)?;
    }
    let mut filled = Lengths::new();
    if kind == Kind::Dec {
        // What a recipe names stays as it is.
        let is_open = |name: &str| {
            let is_named =
                contract.inputs.contains_key(name) || contract.outputs.contains_key(name);
            !is_named && part.output.as_deref() != Some(name)
        };
        filled = lengths::fill(source, is_open)?;
        for (input, output) in state::name(source, &part.state, is_open)? {
            log::debug!("the output {output:?} feeds {input:?} on the next call");
        }
        if let Some(istft) = &part.istft {
            let added = istft.append(source, part.output.as_deref());
            added.context("cannot add the inverse STFT")?;
        }
    }
    state::put_batches_first(source, takes_batch)?;
    if takes_batch {
        axes::open_batch(&mut source.graph);
    }
    if let Some(example) = spec.inputs.first().filter(|_| kind == Kind::Dec) {
        start_state(source, example)?;
    }
    let profiles = spec.profiles(kind, &source.graph).unwrap_or_default();
    axes::fix_channels(&mut source.graph, |name, axis| {
        let &Size::Fixed(size) = contract.inputs.get(name)?.shape.get(axis)? else {
            return None;
        };
        let is_fixed = |profile: &Profile| profile.sizes(name, axis) == Some([size as usize; 2]);
        profiles.iter().all(is_fixed).then_some(size)
    });
    let inputs = spec.time_inputs(kind, &source.graph);
    if !contract.inputs.is_empty() {
        axes::part_names(&mut source.graph, &inputs);
    }
    let are_known = !inputs.shapes.values().flatten().any(|it| *it == Size::Any);
    if are_known && !takes_batch {
        axes::name_squeezed(source, &inputs)?;
    }
    Ok(filled)
}

fn start_state(source: &mut Model, example: &Path) -> Result<()> {
    let mut states = source.graph.input.clone();
    states.retain(|input| source.graph.is_state_input(input.name()));
    if states.is_empty() {
        return Ok(());
    }
    let values = arrays::load(example)?;
    for state in &states {
        let (name, given) = (state.name(), values.get(state.name()));
        let given = given.filter(|value| value.to_f64().iter().any(|&it| it != 0.0));
        let Some((value, data_type)) = given.zip(state.element_type()) else {
            continue;
        };
        let dims = Vec::from_iter(value.shape().iter().map(|&size| size as i64));
        let stored = value.converted(data_type);
        let stored = stored.map(|it| TensorProto::from_bytes(data_type, &dims, it.bytes().into()));
        (stored.and_then(|it| start::set(source, state, it))).with_context(|| {
            format!("cannot start the state {name:?} from {}", example.display())
        })?;
    }
    Ok(())
}
