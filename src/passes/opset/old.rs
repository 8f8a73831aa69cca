//! Rewrites the operators of opsets 7 to 12 in their forms of opset 13.

use crate::onnx::{Attribute, DataType, Graph, Index, Node, TensorProto, Types};
use anyhow::{Context, Result, bail, ensure};
use std::collections::HashSet;

/// Lists of integers that have become inputs: the operator, the opset that did it, and their order.
const BECAME_INPUTS: [(&str, i64, &[&str]); 6] = [
    ("Pad", 11, &["pads"]),
    ("ReduceSum", 13, &["axes"]),
    ("Slice", 10, &["starts", "ends", "axes"]),
    ("Split", 13, &["split"]),
    ("Squeeze", 13, &["axes"]),
    ("Unsqueeze", 13, &["axes"]),
];

struct Rewriter<'a> {
    from: i64,
    index: &'a Index<'a>,
    types: Types,
    names: &'a mut HashSet<String>,
    nodes: Vec<Node>,
    constants: Vec<TensorProto>,
}

pub(super) fn rewrite(graph: &mut Graph, from: i64, names: &mut HashSet<String>) -> Result<()> {
    let mut rewriter = Rewriter {
        from,
        index: &Index::new(graph),
        types: Types::infer(graph),
        names,
        nodes: Vec::new(),
        constants: Vec::new(),
    };
    for node in &graph.node {
        (rewriter.rewrite(node.clone())).with_context(|| node.label())?;
    }
    let Rewriter {
        nodes, constants, ..
    } = rewriter;
    graph.node = nodes;
    graph.initializer.extend(constants);
    Ok(())
}

fn take(node: &mut Node, name: &str) -> Option<Attribute> {
    let at = node.attribute.iter().position(|it| it.name() == name)?;
    Some(node.attribute.remove(at))
}

impl Rewriter<'_> {
    fn fresh(&mut self, node: &Node) -> String {
        let mut names = (0..).map(|number| format!("{}/raised{number}", node.output_at(0)));
        (names.find(|name| self.names.insert(name.clone()))).unwrap_or_default()
    }

    fn append(&mut self, node: &mut Node, value: Option<TensorProto>) {
        let name = value.map(|value| {
            let name = Some(self.fresh(node));
            self.constants.push(TensorProto {
                name: name.clone(),
                ..value
            });
            name
        });
        node.input.push(name.flatten().unwrap_or_default());
    }

    /// In the type of the node's first input.
    fn append_float(&mut self, node: &mut Node, attribute: &str) -> Result<()> {
        let data_type = self.types.of(node.input_at(0)).unwrap_or(DataType::F32);
        let value = take(node, attribute)
            .map(|it| TensorProto::from_floats(data_type, &[], &[it.f().into()]));
        self.append(node, value.transpose()?);
        Ok(())
    }

    fn rewrite(&mut self, mut node: Node) -> Result<()> {
        let from = self.from;
        for body in node.subgraphs_mut() {
            rewrite(body, from, self.names)?;
        }
        let moved = BECAME_INPUTS.iter().find(|it| node.is(it.0) && from < it.1);
        for name in moved.into_iter().flat_map(|it| it.2) {
            let list = take(&mut node, name).map(|it| it.ints);
            let list = list.map(|it| TensorProto::from_i64(&[it.len() as i64], &it));
            self.append(&mut node, list);
        }
        match (node.standard_op(), from) {
            ("BatchNormalization", ..9) => {
                let is_spatial = take(&mut node, "spatial").is_none_or(|it| it.i() != 0);
                ensure!(
                    is_spatial,
                    "later opsets have no form of it that is not spatial"
                );
            }
            ("Clip", ..11) => {
                self.append_float(&mut node, "min")?;
                self.append_float(&mut node, "max")?;
            }
            ("Dropout", ..12) => drop(take(&mut node, "ratio")),
            ("Pad", ..11) => self.append_float(&mut node, "value")?,
            ("Resize" | "Upsample", _) => self.resize(&mut node)?,
            ("Scan", ..9) => bail!("it changed its meaning in opset 9"),
            ("Scatter", _) => node.op_type = Some("ScatterElements".into()),
            ("Softmax" | "LogSoftmax" | "Hardmax", _) => {
                self.softmax(node);
                return Ok(());
            }
            ("TopK", ..10) => {
                let count = take(&mut node, "k").map(|it| TensorProto::from_i64(&[1], &[it.i()]));
                self.append(&mut node, count);
            }
            _ => {}
        }
        while node.input.last().is_some_and(String::is_empty) {
            node.input.pop();
        }
        self.nodes.push(node);
        Ok(())
    }

    fn resize(&mut self, node: &mut Node) -> Result<()> {
        if node.text("coordinate_transformation_mode") == Some(b"tf_half_pixel_for_nn") {
            bail!("later opsets do not have its way of placing samples");
        }
        if self.from >= 11 {
            let is_empty = |name: &str| self.index.constant(name)?.element_count();
            let unused = node.input.iter_mut().filter(|it| is_empty(it) == Some(0));
            unused.for_each(String::clear);
            return Ok(());
        }
        if let Some(scales) = take(node, "scales").map(|it| it.floats) {
            let scales = TensorProto::from_f32(&[scales.len() as i64], &scales);
            self.append(node, Some(scales));
        }
        let scales = self.index.constant(node.input_at(1));
        let scales = scales.and_then(|it| it.values().ok()).unwrap_or_default();
        if node.text("mode") != Some(b"linear") && scales.iter().any(|&scale| scale < 1.0) {
            bail!("its opset does not say which sample is nearest when it shortens");
        }
        node.op_type = Some("Resize".into());
        node.input.insert(1.min(node.input.len()), String::new());
        node.set(Attribute::text(
            "coordinate_transformation_mode",
            "asymmetric",
        ));
        node.set(Attribute::text("nearest_mode", "floor"));
        Ok(())
    }

    /// It used to work on all the axes from its own on.
    fn softmax(&mut self, mut node: Node) {
        let (axis, input) = (node.int("axis").unwrap_or(1), node.input_at(0).to_owned());
        node.set(Attribute::int("axis", -1));
        if axis == -1 || self.index.rank(&input) == usize::try_from(axis + 1).ok() {
            return self.nodes.push(node);
        }
        let [rows, results, shape] = [(); 3].map(|()| self.fresh(&node));
        let output = node.output_at(0).to_owned();
        let mut flatten = Node::new("Flatten", &rows, &[&input], &[&rows]);
        flatten.set(Attribute::int("axis", axis));
        (node.input, node.output) = (vec![rows], vec![results.clone()]);
        self.nodes.extend([
            flatten,
            node,
            Node::new("Shape", &shape, &[&input], &[&shape]),
            Node::new("Reshape", &results, &[&results, &shape], &[&output]),
        ]);
    }
}
