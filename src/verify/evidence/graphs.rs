//! What the graphs show without being run.

use crate::backend::{GraphSource, Runnable};
use crate::inspect::trunks::Twins;
use crate::onnx::{DataType, Index, Model, Node, ValueInfo};
use crate::passes::cut::{self, Splice};
use crate::passes::limiter;
use crate::passes::precision::float32_form;
use crate::passes::tail::choose_output;
use crate::verify::subject::Pair;
use anyhow::{Context, Result, anyhow};

/// The operators that lay a noclip twin's audio out.
const LAYOUT: [&str; 5] = ["Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

pub struct Graphs {
    pub limited: Model,
    pub noclip: Model,
    splice: Result<Splice>,
    /// The first, in words. None is the proof that the trunks are the same.
    pub trunk_difference: Option<String>,
}

/// The limited graph, taken apart at its splice point.
pub struct Cut<'g> {
    pub limited: &'g Model,
    pub splice: &'g Splice,
    pub tail: Model,
}

impl Graphs {
    /// None where a plan has come without its graph.
    pub fn of(pair: &Pair) -> Result<Option<Self>> {
        let (Some(limited), Some(noclip)) = (&pair.limited.graph, &pair.noclip.graph) else {
            return Ok(None);
        };
        let (limited, noclip) = (limited.load()?, noclip.load()?);
        let twins = Twins::new(&limited, &noclip);
        let splice = Splice::find_with(&limited, &noclip, |tensor| twins.in_limited(tensor));
        let trunk_difference = first_difference(&twins, [&limited, &noclip], splice.as_ref().ok())
            .unwrap_or_else(|error| Some(format!("{error:#}")));
        drop(twins);
        Ok(Some(Self {
            limited,
            noclip,
            splice,
            trunk_difference,
        }))
    }
}

impl<'g> Cut<'g> {
    pub fn of(graphs: Option<&'g Graphs>, channels: usize) -> Result<Self> {
        let Graphs {
            limited, splice, ..
        } = graphs.context("a plan without its graph has no tail to cut")?;
        let splice = splice.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        Ok(Self {
            limited,
            splice,
            tail: cut::tail(limited, splice, channels)?,
        })
    }
}

/// In the raw audio, or in a further output that both twins have or that is state.
fn first_difference(
    twins: &Twins,
    [limited, noclip]: [&Model; 2],
    splice: Option<&Splice>,
) -> Result<Option<String>> {
    let audio = choose_output(&noclip.graph, None)?.name();
    let [own, other] = match splice {
        Some(splice) => [splice.tensor.clone(), splice.in_noclip.clone()],
        None => {
            let index = Index::new(&noclip.graph);
            let lays_out = |node: &&Node| {
                LAYOUT.contains(&node.standard_op()) || node.cast_target() == Some(DataType::F32)
            };
            let mut sources = std::iter::successors(Some(audio), |name| {
                Some(index.producer(name).filter(lays_out)?.input_at(0))
            });
            let shared =
                sources.find_map(|source| Some([twins.in_limited(source)?, source.into()]));
            shared.context("the limited graph does not compute its twin's audio")?
        }
    };
    let is_shared = |name: &&str| {
        let is_in_both = limited.graph.output.iter().any(|it| it.name() == *name);
        *name != audio
            && !limiter::is_binding(name)
            && (is_in_both || noclip.graph.is_state_output(name))
    };
    let others = noclip.graph.output.iter().map(ValueInfo::name);
    let others = others.filter(is_shared).map(|name| [name; 2]);
    let mut ends = [[&*own, &*other]].into_iter().chain(others);
    Ok(ends.find_map(|names| twins.difference(names)).or_else(|| {
        let input = twins.input_past(&own)?;
        Some(format!(
            "the limited graph also reads {input:?} after the splice point"
        ))
    }))
}

/// Attention makes two calls of different shapes round differently. A plan without its graph may
/// have some.
pub fn may_attend(model: &Runnable) -> Result<bool> {
    let graph = model.graph.as_ref().map(GraphSource::load).transpose()?;
    Ok(graph.is_none_or(|it| {
        it.all_nodes()
            .any(|node| node.is("Softmax") || node.is("Attention"))
    }))
}

/// Whether its graph computes anything in fewer than 32 bits.
pub fn is_narrow(model: &Runnable) -> Result<bool> {
    Ok(in_float32(model, &None)?.is_some())
}

/// The `stored` form, or else the model's own weights computed in float32. None if it is not narrow.
pub fn in_float32(narrow: &Runnable, stored: &Option<Runnable>) -> Result<Option<Runnable>> {
    match (stored, &narrow.graph) {
        (None, Some(graph)) => {
            let wide = float32_form(&graph.load()?)?;
            Ok(wide.map(|model| narrow.with_graph(GraphSource::Memory(Box::new(model)))))
        }
        (stored, _) => Ok(stored.clone()),
    }
}

pub fn decoder_in_float32(pair: &Pair) -> Result<Option<Runnable>> {
    in_float32(pair.before_tuning(), &pair.float32)
}
