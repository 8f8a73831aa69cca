//! Everything that `inspect` reports.

use super::contract::Contract;
use super::spec::ModelSpec;
use super::structure::{self, Attention, Block};
use super::timing::TimeSummary;
use super::unbuildable::{self, Unbuildable};
use super::vocoder;
use crate::limiter::Ceiling;
use crate::onnx::{Graph, Index, Model, Node, constant_value};
use crate::passes::limiter::CEILING_INPUT;
use crate::passes::record::Record;
use crate::passes::tail::{self, Ending};
use crate::passes::{float_output, lower};
use anyhow::Result;
use serde::Serialize;
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Summary {
    pub format: u32,
    pub ir_version: i64,
    pub producer: String,
    /// By domain; the standard one is `ai.onnx`.
    pub opsets: BTreeMap<String, i64>,
    pub nodes: usize,
    pub side_files: Vec<String>,
    /// The built-in recipe whose contract the graph meets, which then settles sizes.
    pub recipe: Option<String>,
    pub spec: ModelSpec,
    /// By element type, over initializers and Constant nodes.
    pub parameters: BTreeMap<String, Count>,
    pub custom_operators: BTreeMap<String, CustomOperator>,
    /// The standard operators that TensorRT cannot build.
    pub unbuildable: Vec<Unbuildable>,
    /// The tensors after which no shape depends on data. Empty unless one does before them.
    pub vocoder_start: Vec<String>,
    pub random_operators: Vec<String>,
    pub tail: Tail,
    pub grafted: Option<Graft>,
    pub structure: Structure,
    pub time: Option<TimeSummary>,
}

#[derive(Default, Serialize)]
pub struct Count {
    pub elements: u64,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct CustomOperator {
    pub count: usize,
    pub can_be_lowered: bool,
}

#[derive(Serialize)]
pub struct Tail {
    pub form: Option<String>,
    pub splice: Option<String>,
    /// Why there is no tail to replace.
    pub reason: Option<String>,
}

#[derive(Serialize)]
pub struct Graft {
    /// None where it is off the graph or cannot be told.
    pub ceiling: Option<f32>,
    pub ceiling_input: bool,
    /// None for another tool's graft.
    pub record: Option<Record>,
}

#[derive(Serialize)]
pub struct Structure {
    pub blocks: usize,
    pub width: Option<i64>,
    pub heads: Option<i64>,
    pub attention: Option<Attention>,
    pub each_block: Vec<Block>,
}

impl Summary {
    pub fn new(
        model: &Model,
        spec: ModelSpec,
        (recipe, contract): (Option<String>, Option<&Contract>),
        output: Option<&str>,
    ) -> Self {
        let (graph, header, index) = (&model.graph, &model.header, Index::new(&model.graph));
        let mut custom_operators = BTreeMap::new();
        for node in lower::custom_nodes(model) {
            custom_operators
                .entry(node.operator())
                .or_insert(CustomOperator {
                    count: 0,
                    can_be_lowered: lower::can_lower(node),
                })
                .count += 1;
        }
        let each_block = structure::blocks(&index);
        let domain = |opset: &crate::onnx::Opset| {
            if opset.is_standard() {
                "ai.onnx".into()
            } else {
                opset.domain().into()
            }
        };
        Self {
            format: 1,
            ir_version: header.ir_version(),
            producer: format!("{} {}", header.producer_name(), header.producer_version())
                .trim()
                .into(),
            opsets: header
                .opset_import
                .iter()
                .map(|opset| (domain(opset), opset.version()))
                .collect(),
            nodes: graph.all_nodes().count(),
            side_files: model
                .source_paths()
                .skip(1)
                .map(|path| path.display().to_string())
                .collect(),
            recipe,
            spec,
            parameters: parameters(graph),
            custom_operators,
            unbuildable: unbuildable::find(model),
            vocoder_start: vocoder::start(model),
            random_operators: model
                .all_nodes()
                .filter(|node| node.is_random())
                .map(Node::label)
                .collect(),
            tail: describe_tail(&index, output)
                .unwrap_or_else(|error| no_tail(format!("{error:#}"))),
            grafted: graft(&index),
            time: TimeSummary::of(model, contract, output),
            structure: Structure {
                blocks: each_block.len(),
                width: structure::usual(&each_block, |block| block.width),
                heads: structure::usual(&each_block, |block| block.heads),
                attention: each_block.first().map(|block| block.attention),
                each_block,
            },
        }
    }
}

fn parameters(graph: &Graph) -> BTreeMap<String, Count> {
    let stored = graph
        .nested()
        .into_iter()
        .flat_map(|graph| &graph.initializer)
        .map(Cow::Borrowed);
    let mut counts: BTreeMap<String, Count> = BTreeMap::new();
    for tensor in stored.chain(graph.all_nodes().filter_map(constant_value)) {
        let (data_type, elements) = (tensor.element_type(), tensor.element_count().unwrap_or(0));
        let bytes = data_type.bytes_for(elements).unwrap_or(0);
        let count = counts.entry(data_type.to_string()).or_default();
        count.elements = count.elements.saturating_add(elements);
        count.bytes = count.bytes.saturating_add(bytes);
    }
    counts
}

fn no_tail(reason: String) -> Tail {
    Tail {
        form: None,
        splice: None,
        reason: Some(reason),
    }
}

fn describe_tail(index: &Index, output: Option<&str>) -> Result<Tail> {
    let output = tail::choose_output(index.graph, output)?;
    Ok(match tail::find(index, output)? {
        Ending::Pcm(tail) => Tail {
            form: Some(tail.form().into()),
            splice: Some(tail.splice.into()),
            reason: None,
        },
        Ending::Float => {
            let axis = float_output::layout(index, output, None)
                .map_or("its time axis is not evident".into(), |layout| {
                    format!("time on axis {}", layout.time_axis)
                });
            no_tail(format!("output {:?} is float, {axis}", output.name()))
        }
    })
}

fn graft(index: &Index) -> Option<Graft> {
    let (record, nodes) = (Record::find(index.graph), index.graph.node.iter());
    let limiter: Vec<&Node> = nodes.filter(|node| node.is_in_limiter()).collect();
    let inputs = index.graph.fed_inputs();
    let ceiling_input = inputs.iter().any(|input| input.name() == CEILING_INPUT);
    // A limiter divides its ceiling by a peak, which PyTorch exports as a Reciprocal and a Mul.
    let numerator = |node: &&Node| match node.standard_op() {
        "Div" => index.constant(node.input_at(0))?.scalar(),
        "Mul" if index.producer(node.input_at(0))?.is("Reciprocal") => {
            index.constant(node.input_at(1))?.scalar()
        }
        _ => None,
    };
    let ceiling = limiter
        .iter()
        .find_map(numerator)
        .and_then(|value| Ceiling::try_from(value as f32).ok());
    (record.is_some() || !limiter.is_empty()).then(|| Graft {
        ceiling: ceiling.map(Ceiling::linear),
        ceiling_input,
        record,
    })
}
