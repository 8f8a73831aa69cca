//! Who writes and who reads each tensor of a graph.

use super::constant::{Constant, Writer};
use super::sizes::{Extent, Size, Sizes};
use super::{Graph, Node, TensorProto};
use std::collections::{HashMap, HashSet};
use std::sync::OnceLock;

pub struct Index<'a> {
    pub graph: &'a Graph,
    producers: HashMap<&'a str, &'a Node>,
    consumers: HashMap<&'a str, Vec<&'a Node>>,
    initializers: HashMap<&'a str, &'a TensorProto>,
    outputs: HashSet<&'a str>,
    sizes: OnceLock<Sizes>,
}

impl<'a> Index<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        let mut consumers: HashMap<&str, Vec<&Node>> = HashMap::new();
        for node in &graph.node {
            for name in node.reads() {
                let readers = consumers.entry(name).or_default();
                if !readers.last().is_some_and(|&last| std::ptr::eq(last, node)) {
                    readers.push(node);
                }
            }
        }
        Self {
            graph,
            producers: graph
                .node
                .iter()
                .flat_map(|node| node.outputs().map(move |name| (name, node)))
                .collect(),
            consumers,
            sizes: OnceLock::new(),
            initializers: graph
                .initializer
                .iter()
                .map(|tensor| (tensor.name(), tensor))
                .collect(),
            outputs: graph.output.iter().map(|output| output.name()).collect(),
        }
    }

    pub fn producer(&self, tensor: &str) -> Option<&'a Node> {
        self.producers.get(tensor).copied()
    }

    pub fn initializer(&self, tensor: &str) -> Option<&'a TensorProto> {
        self.initializers.get(tensor).copied()
    }

    /// The producer, if it is the standard operator `op_type`.
    pub fn written_by(&self, tensor: &str, op_type: &str) -> Option<&'a Node> {
        self.producer(tensor).filter(|node| node.is(op_type))
    }

    pub fn consumers(&self, tensor: &str) -> &[&'a Node] {
        self.consumers.get(tensor).map_or(&[], Vec::as_slice)
    }

    pub fn is_output(&self, tensor: &str) -> bool {
        self.outputs.contains(tensor)
    }

    /// The one node that reads `tensor`, if nothing else does.
    pub fn only_consumer(&self, tensor: &str) -> Option<&'a Node> {
        match self.consumers(tensor) {
            [node] if !self.is_output(tensor) => Some(node),
            _ => None,
        }
    }

    /// Follows first inputs upstream for as long as their producer is one of `ops`.
    pub fn source_through<'n>(&self, mut tensor: &'n str, ops: &[&str]) -> &'n str
    where
        'a: 'n,
    {
        while let Some(node) = self
            .producer(tensor)
            .filter(|node| ops.contains(&node.standard_op()))
        {
            tensor = node.input_at(0);
        }
        tensor
    }

    /// The constant behind a tensor, however the export spells it.
    pub fn constant(&self, name: &str) -> Option<Constant<'a>> {
        Constant::find(name, &|name| {
            let stored = self
                .initializers
                .get(name)
                .map(|&tensor| Writer::Initializer(tensor));
            stored.or_else(|| self.producer(name).map(Writer::Node))
        })
    }

    /// A short constant list of integers, such as a shape or axes.
    pub fn integers(&self, name: &str) -> Option<Vec<i64>> {
        self.constant(name)?.integers()
    }

    /// A constant's only value.
    pub fn scalar(&self, name: &str) -> Option<f64> {
        self.constant(name)?.scalar()
    }

    fn inferred(&self) -> &Sizes {
        self.sizes.get_or_init(|| Sizes::as_declared(self.graph))
    }

    /// A tensor's shape, as far as declarations and the nodes before it show that.
    pub fn sizes(&self, tensor: &str) -> Option<Vec<Size>> {
        let shape = self.inferred().shape(tensor)?;
        Some(shape.iter().map(Extent::fixed).collect())
    }

    /// The same with each open size as a formula.
    pub fn extents(&self, tensor: &str) -> Option<&[Extent]> {
        self.inferred().shape(tensor)
    }

    pub fn rank(&self, tensor: &str) -> Option<usize> {
        self.inferred().shape(tensor).map(<[Extent]>::len)
    }

    /// As `integers`, but also for a list that is computed from shapes, and known only in part.
    pub fn list(&self, tensor: &str) -> Option<Vec<Size>> {
        let list = self.inferred().list(tensor)?;
        Some(list.into_iter().map(|item| item?.fixed()).collect())
    }

    /// The tensors that `roots` are computed from, roots included, going no further than `stop`.
    pub fn upstream<'n>(
        &self,
        roots: impl IntoIterator<Item = &'n str>,
        stop: impl Fn(&str) -> bool,
    ) -> HashSet<&'n str>
    where
        'a: 'n,
    {
        let (mut pending, mut seen): (Vec<&str>, _) = (roots.into_iter().collect(), HashSet::new());
        while let Some(name) = pending.pop() {
            if seen.insert(name) && !stop(name) {
                pending.extend(self.producer(name).into_iter().flat_map(Node::reads));
            }
        }
        seen
    }
}
