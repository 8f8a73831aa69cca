//! Tensors' ranges in a float32 run, and the first node that leaves float16's.

use super::loader::Loader;
use crate::artifacts::Kind;
use crate::backend::Runnable;
use crate::onnx::{DataType, Index, Model, Node, Types};
use crate::passes::precision::{self, ranges};
use crate::verify::cases::call::Call;
use anyhow::{Context, Result};

/// The largest finite magnitude of each tensor of a float32 model, over all the calls.
pub fn peaks(
    loader: &Loader,
    mut model: Model,
    tensors: &[&str],
    calls: &[&Call],
) -> Result<Vec<f64>> {
    let mut peaks = vec![0.0; tensors.len()];
    if tensors.is_empty() {
        return Ok(peaks);
    }
    ranges::expose_peaks(&mut model, tensors)?;
    let mut session = loader.on_cpu(&Runnable::of_model(model), Kind::Dec)?;
    for call in calls {
        let found = session
            .run(call.inputs()?, None)?
            .pop()
            .context("the model has no output")?;
        peaks
            .iter_mut()
            .zip(found.to_f64())
            .for_each(|(peak, found)| *peak = found.max(*peak));
    }
    Ok(peaks)
}

/// In words. None if every float16 tensor keeps its range on this call, or if that cannot be told.
pub fn first_out_of_range(loader: &Loader, decoder: &Runnable, call: &Call) -> Option<String> {
    let model = decoder.graph.as_ref()?.load().ok()?;
    let wide = precision::float32_form(&model).ok()??;
    let (types, index, wide_index) = (
        Types::infer(&model.graph),
        Index::new(&model.graph),
        Index::new(&wide.graph),
    );
    let is_narrow = |node: &&Node| {
        let output = node.output_at(0);
        types.of(output) == Some(DataType::F16)
            && index.constant(output).is_none()
            && wide_index.producer(output).is_some()
    };
    let nodes: Vec<&Node> = model.graph.node.iter().filter(is_narrow).collect();
    let tensors: Vec<&str> = nodes.iter().map(|node| node.output_at(0)).collect();
    let peaks = peaks(loader, wide.clone(), &tensors, &[call])
        .inspect_err(|error| log::debug!("{error:#}"))
        .ok()?;
    nodes.into_iter().zip(peaks).find_map(|(node, peak)| {
        let problem = ranges::unfit_for_float16(peak, 1.0)?;
        // A Cast has no name that the model's author would know.
        let reader = index
            .consumers(node.output_at(0))
            .first()
            .filter(|_| node.is("Cast"));
        let tensor = reader.map_or(format!("the result of {}", node.label()), |reader| {
            format!("the input of {}", reader.label())
        });
        Some(format!(
            "the first to leave the range is {tensor}, which {problem}"
        ))
    })
}
