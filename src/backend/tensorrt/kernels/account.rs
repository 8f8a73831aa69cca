//! What each kernel computes and moves.
//!
//! The list gives most buffers a made-up name, and -1 for an open axis. Such a buffer is one of the
//! graph's tensors that pass from its writer's nodes to its readers'. Of those that fit its shape
//! best, the smallest counts, so that a floor stays one.

use super::formula::Formula;
use super::kernel::{ATTENTION, GENERATED, Kernel, Traffic, bytes_for};
use super::layers::Shape;
use super::listing::{Entry, View};
use super::network::{Network, elements, is_product, name_of};
use crate::backend::profile::{Profile, Shapes};
use crate::onnx::Node;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// A count at several shapes of the profile, by which two formulas are told to be the same.
type Size = Vec<u64>;
/// A shape as the list would give it.
type Dims = Vec<i64>;

/// A kernel's share of the graph.
struct Region<'g> {
    /// The nodes that it names, and those before them that no kernel names, such as a Reshape.
    nodes: Vec<&'g Node>,
    reads: BTreeSet<&'g str>,
    writes: BTreeSet<&'g str>,
}

struct Account<'a> {
    network: &'a Network<'a>,
    entries: &'a [Entry],
    regions: Vec<Region<'a>>,
    samples: Vec<Shapes>,
    /// Every shape in which the network holds so many values.
    forms: HashMap<Size, HashSet<Dims>>,
}

pub fn kernels(entries: &[Entry], network: &Network, profile: &Profile) -> Vec<Kernel> {
    let account = Account::new(entries, network, profile);
    let buffers: HashSet<&str> = views(entries).map(|view| view.buffer.as_str()).collect();
    let sizes: HashMap<&str, Option<Formula>> = buffers
        .into_iter()
        .map(|buffer| (buffer, account.buffer_elements(buffer)))
        .collect();
    let describe = |(number, entry): (usize, &Entry)| {
        let traffic = |view: &View| Traffic {
            tensor: view.buffer.clone(),
            data_type: view.data_type.clone(),
            shape: view.dims.clone(),
            elements: sizes[view.buffer.as_str()].clone(),
        };
        let read = |mut traffic: Traffic| {
            let part = |whole| account.part_read(number, &traffic.tensor, whole);
            traffic.elements = traffic.elements.map(part);
            traffic
        };
        let stored = |view: &View| bytes_for(&view.data_type, view.fixed_elements()? as u64);
        Kernel {
            name: entry.name.clone(),
            kind: kind(entry).into(),
            vectorised: (kind(entry) == GENERATED).then(|| entry.tactic.ends_with("_vec")),
            nodes: entry.nodes.clone(),
            flop: account.flop(number),
            reads: distinct(&entry.inputs).map(traffic).map(read).collect(),
            writes: distinct(&entry.outputs).map(traffic).collect(),
            constant_bytes: distinct(&entry.constants).map(stored).sum(),
        }
    };
    entries.iter().enumerate().map(describe).collect()
}

fn views(entries: &[Entry]) -> impl Iterator<Item = &View> {
    (entries.iter()).flat_map(|entry| entry.inputs.iter().chain(&entry.outputs))
}

fn kind(entry: &Entry) -> &str {
    match entry.tactic.contains("_mha") {
        true => ATTENTION,
        false => &entry.layer_type,
    }
}

/// A kernel lists a buffer again for each use that it makes of it.
fn distinct(views: &[View]) -> impl Iterator<Item = &View> {
    let mut seen = HashSet::new();
    views.iter().filter(move |view| seen.insert(&view.buffer))
}

fn has(views: &[View], buffer: &str) -> bool {
    views.iter().any(|view| view.buffer == buffer)
}

/// The profile's bounds, and lengths between them that are no round numbers.
fn samples(profile: &Profile) -> Vec<Shapes> {
    let at = |percent: u64| {
        let mut shapes = profile.min.clone();
        for (shape, most) in shapes.0.values_mut().zip(profile.max.0.values()) {
            for (size, most) in shape.iter_mut().zip(most) {
                *size += most.saturating_sub(*size) * percent / 100;
            }
        }
        shapes
    };
    [0, 7, 31, 59, 100].map(at).into()
}

impl<'g> Region<'g> {
    fn new(entry: &Entry, network: &Network<'g>, named: &HashSet<&str>) -> Self {
        let own = entry.nodes.iter().map(|name| network.nodes_named(name));
        let mut nodes: Vec<&Node> = own
            .filter(|all| all.len() == 1)
            .flatten()
            .copied()
            .collect();
        let (mut reads, mut pending) = (BTreeSet::new(), nodes.clone());
        while let Some(node) = pending.pop() {
            let new = node.reads().into_iter().filter(|&name| reads.insert(name));
            for earlier in new.filter_map(|name| network.index.producer(name)) {
                if !named.contains(name_of(earlier).as_str()) && !earlier.is("Shape") {
                    nodes.push(earlier);
                    pending.push(earlier);
                }
            }
        }
        let writes = nodes.iter().flat_map(|node| node.outputs()).collect();
        Self {
            nodes,
            reads,
            writes,
        }
    }

    fn holds(&self, node: &Node) -> bool {
        self.writes.contains(node.output_at(0))
    }

    /// The tensors that may be in a buffer on its way from here to `reader`.
    fn passed_to(&self, reader: &Self) -> BTreeSet<&'g str> {
        let further = reader.nodes.iter().filter(|node| !self.holds(node));
        let crossing = further.flat_map(|node| node.reads());
        // TensorRT may cut a node in two, and then both kernels name it.
        let shared = reader.nodes.iter().filter(|node| self.holds(node));
        let within = shared.flat_map(|node| node.reads().into_iter().chain(node.outputs()));
        let crossing = crossing.filter(|name| self.writes.contains(name));
        crossing.chain(within).collect()
    }
}

impl<'a> Account<'a> {
    fn new(entries: &'a [Entry], network: &'a Network, profile: &Profile) -> Self {
        let named = entries.iter().flat_map(|entry| &entry.nodes);
        let named: HashSet<&str> = named.map(String::as_str).collect();
        let region = |entry| Region::new(entry, network, &named);
        let mut account = Self {
            network,
            entries,
            regions: entries.iter().map(region).collect(),
            samples: samples(profile),
            forms: HashMap::new(),
        };
        let paddings = network.index.graph.node.iter();
        let paddings = Vec::from_iter(paddings.filter_map(|node| network.padding(node)));
        for shape in network.all_shapes().chain(&paddings) {
            if let Some(size) = account.size(&elements(shape)) {
                let dims = account.dims(shape);
                account.forms.entry(size).or_default().insert(dims);
            }
        }
        account
    }

    fn size(&self, count: &Formula) -> Option<Size> {
        self.samples.iter().map(|at| count.at(at)).collect()
    }

    fn size_of(&self, tensor: &str) -> Option<Size> {
        self.size(&elements(&self.network.shape_of(tensor)?))
    }

    /// An axis is fixed if it is so within this profile.
    fn dims(&self, shape: &Shape) -> Dims {
        let dim = |formula| match self.size(formula).as_deref() {
            Some([first, rest @ ..]) if rest.iter().all(|other| other == first) => *first as i64,
            _ => -1,
        };
        shape.iter().map(dim).collect()
    }

    /// Several kernels may name one product, as when another applies its scale. It counts once.
    fn flop(&self, number: usize) -> Option<Formula> {
        let computes = |name: &&String| {
            let naming =
                (0..self.entries.len()).filter(|&at| self.entries[at].nodes.contains(name));
            naming.min_by_key(|&at| kind(&self.entries[at]) == GENERATED) == Some(number)
        };
        let products = self.entries[number].nodes.iter().flat_map(|name| {
            let nodes = self.network.nodes_named(name);
            let is_counted =
                move |node: &&&Node| is_product(node) && (nodes.len() > 1 || computes(&name));
            nodes.iter().filter(is_counted)
        });
        let terms: Option<Vec<_>> = products.map(|node| self.network.flop(node)).collect();
        terms.map(Formula::sum)
    }

    fn writer(&self, buffer: &str) -> Option<usize> {
        let mut entries = self.entries.iter();
        entries.position(|entry| has(&entry.outputs, buffer))
    }

    /// The graph's tensor that a buffer is named after, as `name` or `name.1_myl0`.
    fn namesake<'b>(&self, buffer: &'b str) -> Option<&'b str> {
        let stem = || buffer.rsplit_once("_myl")?.0.strip_suffix(".1");
        let mut names = [Some(buffer), stem()].into_iter().flatten();
        names.find(|name| self.network.shape_of(name).is_some())
    }

    /// The tensors that `reader` may be reading in a buffer.
    fn contents<'b>(&'b self, buffer: &'b str, reader: usize) -> BTreeSet<&'b str> {
        let (writer, reader) = (self.writer(buffer), &self.regions[reader]);
        match (self.namesake(buffer), writer.map(|at| &self.regions[at])) {
            (Some(tensor), _) => [tensor].into(),
            (None, Some(writer)) if reader.nodes.is_empty() => writer.writes.clone(),
            (None, Some(writer)) if !writer.nodes.is_empty() => writer.passed_to(reader),
            _ => reader.reads.clone(),
        }
    }

    fn buffer_elements(&self, buffer: &str) -> Option<Formula> {
        let views = Vec::from_iter(views(self.entries).filter(|view| view.buffer == buffer));
        if let Some(count) = views.iter().find_map(|view| view.fixed_elements()) {
            return Some(Formula::Number(count));
        }
        if let Some(tensor) = self.namesake(buffer) {
            return Some(elements(&self.network.shape_of(tensor)?));
        }
        let readers = (0..self.entries.len()).filter(|&at| has(&self.entries[at].inputs, buffer));
        let passed: BTreeSet<&str> = readers.flat_map(|at| self.contents(buffer, at)).collect();
        let shapes = passed.iter().filter_map(|it| self.network.shape_of(it));
        // What every block needs alike, such as a table or its padding, is made once by the first.
        let shared = || {
            let writer = &self.regions[self.writer(buffer)?];
            let tensors = writer.writes.iter().map(|it| self.network.shape_of(it));
            let paddings = writer.nodes.iter().map(|it| self.network.padding(it));
            self.smallest_fitting(tensors.chain(paddings).flatten(), &views)
        };
        let padded = || self.smallest_within(shapes.clone(), &views);
        self.joined_products(buffer)
            .or_else(|| self.smallest_fitting(shapes.clone(), &views))
            .or_else(shared)
            .or_else(padded)
    }

    /// TensorRT makes one product of layers that read one tensor, such as q, k and v, and one buffer
    /// of their results. None for any other buffer.
    fn joined_products(&self, buffer: &str) -> Option<Formula> {
        let writer = self.writer(buffer)?;
        let nodes = self.regions[writer].nodes.iter();
        let products = Vec::from_iter(nodes.filter(|node| is_product(node)));
        let is_beside = |node: &&&Node| node.input_at(0) == products[0].input_at(0);
        (products.len() > 1 && products.iter().all(is_beside)).then_some(())?;
        let results = products.iter().map(|node| node.output_at(0));
        let (count, written) = (self.sum_of(results)?, &self.entries[writer].outputs);
        let shapes = products
            .iter()
            .filter_map(|node| self.network.shape_of(node.output_at(0)));
        let width = shapes
            .map(|shape| fixed_part(&self.dims(&shape)))
            .fold(0, u64::saturating_add);
        let holds_all = |view: &View| view.buffer == buffer && fixed_part(&view.dims) == width;
        written.iter().any(holds_all).then_some(count)
    }

    fn sum_of<'t>(&self, tensors: impl Iterator<Item = &'t str>) -> Option<Formula> {
        let counts = tensors.map(|tensor| Some(elements(&self.network.shape_of(tensor)?)));
        counts.collect::<Option<Vec<_>>>().map(Formula::sum)
    }

    /// For a buffer that TensorRT has padded, as it does one channel to eight.
    fn smallest_within(
        &self,
        shapes: impl Iterator<Item = Shape>,
        views: &[&View],
    ) -> Option<Formula> {
        let is_within = |shape: &Shape| {
            let mut forms = groupings(&self.dims(shape)).into_iter();
            forms.any(|form| views.iter().any(|view| is_padding(&view.dims, &form)))
        };
        let counts = shapes.filter(is_within).map(|shape| elements(&shape));
        counts.reduce(Formula::least)
    }

    fn smallest_fitting(
        &self,
        shapes: impl Iterator<Item = Shape>,
        views: &[&View],
    ) -> Option<Formula> {
        let counts = shapes.map(|shape| elements(&shape));
        let counts = counts.filter_map(|count| Some((self.size(&count)?, count)));
        let mut candidates: BTreeMap<Size, Formula> = counts.collect();
        candidates.retain(|size, _| views.iter().all(|view| divides(&view.dims, size)));
        for fits in [is_regrouping, is_reordering, |a: &Dims, b: &Dims| a == b] {
            let is_fitting = |size: &Size| {
                let mut forms = self.forms.get(size).into_iter().flatten();
                forms.any(|form| views.iter().any(|view| fits(&view.dims, form)))
            };
            if candidates.keys().any(is_fitting) {
                candidates.retain(|size, _| is_fitting(size));
            }
        }
        candidates.into_values().reduce(Formula::least)
    }

    /// A kernel that only takes slices of a buffer, such as q out of q, k and v, reads only those.
    fn part_read(&self, reader: usize, buffer: &str, whole: Formula) -> Formula {
        if self.joined_products(buffer).is_some() {
            let taken = self.sum_of(self.contents(buffer, reader).into_iter());
            let taken = taken.filter(|count| count.fixed() != Some(0));
            return taken.into_iter().fold(whole, Formula::least);
        }
        let size = self.size(&whole);
        let contents = self.contents(buffer, reader).into_iter();
        let held = contents.filter(|tensor| size.is_some() && self.size_of(tensor) == size);
        match self.slices_taken(&self.regions[reader], held.collect(), &size) {
            Some(slices) if !slices.is_empty() => whole.least(Formula::sum(slices)),
            _ => whole,
        }
    }

    /// None if anything in the region needs all of these tensors, which have `size`.
    fn slices_taken<'t>(
        &'t self,
        region: &Region,
        mut pending: Vec<&'t str>,
        size: &Option<Size>,
    ) -> Option<Vec<Formula>> {
        let (mut seen, mut slices) = (HashSet::new(), Vec::new());
        while let Some(tensor) = pending.pop() {
            let readers = self.network.index.consumers(tensor).iter();
            for node in readers.filter(|node| region.holds(node) && seen.insert(node.output_at(0)))
            {
                let used = node.outputs().filter(|name| region.reads.contains(name));
                if ["Slice", "Split", "Gather"].contains(&node.standard_op()) {
                    let used: Vec<&str> = used.collect();
                    for output in node
                        .outputs()
                        .filter(|it| used.is_empty() || used.contains(it))
                    {
                        slices.push(elements(&self.network.shape_of(output)?));
                    }
                } else {
                    let mut used = used;
                    pending.push(used.find(|output| self.size_of(output) == *size)?);
                }
            }
        }
        Some(slices)
    }
}

/// The product of the axes that are not open.
fn fixed_part(dims: &Dims) -> u64 {
    let fixed = dims.iter().filter(|&&dim| dim > 0);
    fixed.fold(1, |count: u64, &dim| count.saturating_mul(dim as u64))
}

fn divides(dims: &Dims, size: &Size) -> bool {
    size.iter()
        .all(|count| count.is_multiple_of(fixed_part(dims)))
}

/// The axes in rising order, without those of size 1.
fn sorted(dims: &Dims) -> Dims {
    let mut dims: Dims = dims.iter().copied().filter(|&dim| dim != 1).collect();
    dims.sort_unstable();
    dims
}

fn is_reordering(view: &Dims, form: &Dims) -> bool {
    sorted(view) == sorted(form)
}

/// A shape, and the same with its leading axes merged into one open axis.
fn groupings(form: &Dims) -> Vec<Dims> {
    let open = (2..form.len()).filter(|&leading| form[..leading].contains(&-1));
    let merged = open.map(|leading| [&[-1], &form[leading..]].concat());
    merged.chain([form.clone()]).collect()
}

fn is_regrouping(view: &Dims, form: &Dims) -> bool {
    groupings(form).iter().any(|it| is_reordering(view, it))
}

/// Whether it is `form`, in any order, with fixed axes rounded up to TensorRT's alignment.
fn is_padding(view: &Dims, form: &Dims) -> bool {
    const WIDEST_ALIGNMENT: i64 = 16;
    let rank = view.len().max(form.len());
    let [view, form] = [view, form].map(|dims| {
        let mut dims = dims.clone();
        dims.resize(rank, 1);
        dims.sort_unstable();
        dims
    });
    let is_rounded = |(&padded, own): (&i64, i64)| {
        padded == own || own > 0 && (own..own.saturating_add(WIDEST_ALIGNMENT)).contains(&padded)
    };
    view.iter().zip(form).all(is_rounded)
}
