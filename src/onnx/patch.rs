//! Edits as values: a patch is applied whole and checked, or not at all.

use super::node::writer_places;
use super::{
    Attribute, DataType, Graph, Index, Model, Node, TensorProto, Types, ValueInfo, validate,
};
use anyhow::{Context, Result, ensure};
use std::collections::{HashMap, HashSet};

/// New nodes and bindings for a graph.
///
/// A new node replaces the old one that wrote the same tensor. Whatever the outputs needed before
/// and no longer need is pruned; what was unused already is left alone.
pub struct Patch {
    pub opset: i64,
    pub nodes: Vec<Node>,
    pub initializers: Vec<TensorProto>,
    pub new_inputs: Vec<ValueInfo>,
    /// The outputs of the edited graph, at first those that it has.
    pub outputs: Vec<ValueInfo>,
    /// Old tensors to rename before anything is added, which frees their names.
    pub renames: HashMap<String, String>,
    prefix: String,
    taken: HashSet<String>,
    repeats: HashMap<String, usize>,
}

/// What a patch did, as node labels.
#[derive(Debug, Default)]
pub struct Changes {
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

impl Changes {
    pub fn between(old: &Graph, new: &Graph) -> Self {
        Self {
            added: only_in(new, old),
            removed: only_in(old, new),
        }
    }
}

impl Patch {
    pub fn new(model: &Model, prefix: &str) -> Self {
        Self {
            opset: model.opset(),
            nodes: Vec::new(),
            initializers: Vec::new(),
            new_inputs: Vec::new(),
            outputs: model.graph.output.clone(),
            renames: HashMap::new(),
            prefix: prefix.into(),
            taken: model.graph.all_names(),
            repeats: HashMap::new(),
        }
    }

    pub fn set_prefix(&mut self, prefix: &str) {
        prefix.clone_into(&mut self.prefix);
    }

    /// Names what `add` adds under a longer prefix.
    pub fn within<T>(&mut self, prefix: &str, add: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.prefix.len();
        self.prefix.push_str(prefix);
        let added = add(self);
        self.prefix.truncate(outer);
        added
    }

    /// Reserves an exact name.
    pub fn claim(&mut self, name: &str) -> Result<()> {
        ensure!(
            self.taken.insert(name.into()),
            "the graph already uses the name {name:?}"
        );
        Ok(())
    }

    /// A name under the prefix that the graph does not use.
    pub fn fresh(&mut self, hint: &str) -> String {
        let base = format!("{}{hint}", self.prefix);
        let repeats = self.repeats.entry(base.clone()).or_default();
        loop {
            let name = if *repeats == 0 {
                base.clone()
            } else {
                format!("{base}_{repeats}")
            };
            *repeats += 1;
            if self.taken.insert(name.clone()) {
                return name;
            }
        }
    }

    /// Adds a node with one output, and returns the name that both share.
    pub fn op_with(
        &mut self,
        op_type: &str,
        inputs: &[&str],
        attributes: impl Into<Vec<Attribute>>,
    ) -> String {
        let name = self.fresh(op_type);
        self.nodes.push(Node {
            attribute: attributes.into(),
            ..Node::new(op_type, &name, inputs, &[&name])
        });
        name
    }

    pub fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, [])
    }

    /// Makes `name` hold the value of `tensor`. The last node is redirected if it wrote `tensor`,
    /// which no other new node can have read yet.
    pub fn bind(&mut self, tensor: &str, name: &str) {
        if self.nodes.last().is_none_or(|node| node.output != [tensor]) {
            self.op("Identity", &[tensor]);
        }
        if let Some(node) = self.nodes.last_mut() {
            node.output = vec![name.into()];
        }
    }

    /// As `bind`, but always through an Identity, so that `tensor` keeps its name.
    pub fn pass_on(&mut self, tensor: &str, name: &str) {
        let passed_on = self.op("Identity", &[tensor]);
        self.bind(&passed_on, name);
    }

    pub fn constant(&mut self, hint: &str, tensor: TensorProto) -> String {
        let name = self.fresh(hint);
        self.initializers.push(TensorProto {
            name: Some(name.clone()),
            ..tensor
        });
        name
    }

    pub fn scalar(&mut self, hint: &str, value: f32) -> String {
        self.constant(hint, TensorProto::from_f32(&[], &[value]))
    }

    /// A constant that is rounded once, to a floating-point type.
    pub fn floats(
        &mut self,
        hint: &str,
        data_type: DataType,
        dims: &[i64],
        values: &[f64],
    ) -> Result<String> {
        Ok(self.constant(hint, TensorProto::from_floats(data_type, dims, values)?))
    }

    /// Float32 terms times their weights, added up in the order given.
    pub fn weighted_sum(&mut self, terms: impl IntoIterator<Item = (String, f32)>) -> String {
        let mut sum = String::new();
        for (term, tap) in terms {
            let tap = self.scalar("tap", tap);
            let weighted = self.op("Mul", &[&term, &tap]);
            sum = if sum.is_empty() {
                weighted
            } else {
                self.op("Add", &[&sum, &weighted])
            };
        }
        sum
    }

    pub fn ints(&mut self, values: &[i64]) -> String {
        self.constant(
            "ints",
            TensorProto::from_i64(&[values.len() as i64], values),
        )
    }

    pub fn cast(&mut self, tensor: &str, to: DataType) -> String {
        self.op_with("Cast", &[tensor], [Attribute::int("to", to.0.into())])
    }

    /// Casts only where the two types differ.
    pub fn convert(&mut self, tensor: &str, from: DataType, to: DataType) -> String {
        if from == to {
            tensor.into()
        } else {
            self.cast(tensor, to)
        }
    }

    /// Makes `name` hold the value of `tensor` in another type.
    pub fn bind_cast(&mut self, tensor: &str, to: DataType, name: &str) {
        let cast = self.cast(tensor, to);
        self.bind(&cast, name);
    }

    pub fn transpose(&mut self, tensor: &str, perm: &[i64]) -> String {
        self.op_with("Transpose", &[tensor], [Attribute::ints("perm", perm)])
    }

    pub fn concat(&mut self, tensors: &[&str], axis: i64) -> String {
        self.op_with("Concat", tensors, [Attribute::int("axis", axis)])
    }

    /// An operator whose further inputs are constant integer lists, such as Reshape or Unsqueeze.
    pub fn op_ints(&mut self, op_type: &str, tensor: &str, lists: &[&[i64]]) -> String {
        let lists: Vec<String> = lists.iter().map(|list| self.ints(list)).collect();
        self.op(
            op_type,
            &std::iter::once(tensor)
                .chain(lists.iter().map(String::as_str))
                .collect::<Vec<_>>(),
        )
    }

    pub fn slice(&mut self, tensor: &str, axis: i64, start: i64, end: i64) -> String {
        self.op_ints("Slice", tensor, &[&[start], &[end], &[axis]])
    }

    /// The stretch from `start` on that is shorter than `padded` by `padding`.
    pub fn shifted(&mut self, padded: &str, axis: i64, start: i64, padding: i64) -> String {
        let end = if start == padding {
            i64::MAX
        } else {
            start - padding
        };
        self.slice(padded, axis, start, end)
    }

    /// The smaller of two int64 tensors. ONNX Runtime 1.28's own Min and Max go wrong from 2^31 on.
    pub fn smaller(&mut self, a: &str, b: &str) -> String {
        let is_less = self.op("Less", &[a, b]);
        self.op("Where", &[&is_less, a, b])
    }

    pub fn larger(&mut self, a: &str, b: &str) -> String {
        let is_less = self.op("Less", &[a, b]);
        self.op("Where", &[&is_less, b, a])
    }

    /// An integer tensor rounded up to a multiple of `step`.
    pub fn rounded_up(&mut self, count: &str, step: i64) -> String {
        let raised = self.op_ints("Add", count, &[&[step - 1]]);
        let steps = self.op_ints("Div", &raised, &[&[step]]);
        self.op_ints("Mul", &steps, &[&[step]])
    }

    /// A reduction in the form that the opset wants: its axes became an input in 18.
    pub fn reduce(&mut self, op_type: &str, tensor: &str, axes: &[i64], keep_dims: bool) -> String {
        let keep_dims = Attribute::int("keepdims", keep_dims.into());
        if self.opset >= 18 {
            let axes = self.ints(axes);
            self.op_with(op_type, &[tensor, &axes], [keep_dims])
        } else {
            self.op_with(
                op_type,
                &[tensor],
                [Attribute::ints("axes", axes), keep_dims],
            )
        }
    }

    /// Leaves the model alone, and returns false, if there is no new node.
    pub fn apply_if_any(self, model: &mut Model) -> Result<bool> {
        Ok(!self.nodes.is_empty() && self.apply(model).map(|_| true)?)
    }

    pub fn apply(self, model: &mut Model) -> Result<Changes> {
        let mut graph = model.graph.clone();
        graph.rename(&self.renames);
        let old_types = Types::infer(&graph);
        let was_needed = graph.needed(|_| false);
        let was_unused = |name: &str| !was_needed.contains(name);

        let mut roots: HashSet<String> = graph
            .defined()
            .filter(|name| was_unused(name))
            .map(String::from)
            .collect();
        // An unused output of a node that was needed for another does not keep that node alive.
        for node in graph
            .node
            .iter()
            .filter(|node| !node.outputs().all(was_unused))
        {
            node.outputs().for_each(|name| _ = roots.remove(name));
        }
        let overridable: HashSet<String> = graph.stored().map(String::from).collect();
        graph.node = splice(std::mem::take(&mut graph.node), self.nodes);
        graph.initializer.extend(self.initializers);
        graph.input.extend(self.new_inputs);
        graph.output = self.outputs;

        let keep = graph.prune(|name| roots.contains(name));
        graph
            .input
            .retain(|input| keep.contains(input.name()) || !overridable.contains(input.name()));
        validate::sort(&mut graph)?;
        drop_stale_value_info(&mut graph, &model.graph, &old_types);
        validate::check(&graph).context("the edit would leave an invalid graph")?;

        let changes = Changes::between(&model.graph, &graph);
        model.graph = graph;
        // Before IR version 4 every initializer had to be an input as well.
        model.header.ir_version = model.header.ir_version.max(Some(4));
        Ok(changes)
    }
}

impl Graph {
    /// The tensors that the outputs, and those for which `is_root` holds, depend on.
    fn needed(&self, is_root: impl Fn(&str) -> bool) -> HashSet<String> {
        let outputs = self.output.iter().map(ValueInfo::name);
        let roots = outputs.chain(self.defined().filter(|name| is_root(name)));
        let needed = Index::new(self).upstream(roots, |_| false);
        needed.into_iter().map(String::from).collect()
    }

    /// Keeps only the nodes and initializers of the `needed` tensors, and returns those tensors.
    pub fn prune(&mut self, is_root: impl Fn(&str) -> bool) -> HashSet<String> {
        let needed = self.needed(is_root);
        self.node
            .retain(|node| node.outputs().any(|name| needed.contains(name)));
        self.initializer
            .retain(|tensor| needed.contains(tensor.name()));
        needed
    }
}

/// Puts each run of new nodes where the node stood that its last one replaces, so that the old
/// nodes keep their order.
fn splice(old: Vec<Node>, new: Vec<Node>) -> Vec<Node> {
    let places = writer_places(&old);
    let (mut runs, mut run): (HashMap<usize, Vec<Node>>, _) = (HashMap::new(), Vec::new());
    for node in new {
        let replaced: Vec<usize> = node
            .outputs()
            .filter_map(|name| places.get(name).copied())
            .collect();
        run.push(node);
        for at in replaced {
            runs.entry(at).or_default().append(&mut run);
        }
    }
    old.into_iter()
        .enumerate()
        .flat_map(|(at, node)| runs.remove(&at).unwrap_or_else(|| vec![node]))
        .chain(run)
        .collect()
}

fn drop_stale_value_info(graph: &mut Graph, old: &Graph, old_types: &Types) {
    let redeclared: HashSet<String> = graph
        .output
        .iter()
        .filter(|output| !old.output.contains(output))
        .map(|output| output.name().into())
        .collect();
    let defined: HashSet<String> = graph.defined().map(String::from).collect();
    let was_defined: HashSet<&str> = old.defined().collect();
    let types = Types::infer(graph);
    graph.value_info.retain(|info| {
        let name = info.name();
        let removed = was_defined.contains(name) && !defined.contains(name);
        !removed && !redeclared.contains(name) && types.of(name) == old_types.of(name)
    });
}

fn only_in(graph: &Graph, other: &Graph) -> Vec<String> {
    let others: HashSet<String> = other.node.iter().map(Node::label).collect();
    graph
        .node
        .iter()
        .map(Node::label)
        .filter(|label| !others.contains(label))
        .collect()
}
