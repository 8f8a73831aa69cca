//! The clamps at the end of a decoder, however the export spells them.
//!
//! PyTorch's unoptimised dynamo export writes `clamp` as Max and then Min, and gives each constant
//! its type with a CastLike that also reads the audio.

use super::tail::{REARRANGING, clip_before};
use crate::onnx::{Index, Model, Node, Patch, Types};
use anyhow::Result;

/// A clamp from here to full scale only guards against overflow, as HiFT's at ±0.99 does.
const NEARLY_FULL_SCALE: f64 = 0.949;

fn may_be_in_a_tail(node: &Node) -> bool {
    let op = node.standard_op();
    REARRANGING.contains(&op) || ["Mul", "Clip", "Max", "Min"].contains(&op)
}

struct Speller<'a> {
    index: Index<'a>,
    types: Types,
    patch: Patch,
}

/// What a clamp to constant bounds takes, and those bounds, if it ends in this node. A bound that it
/// lacks is infinite.
pub fn bounded_by<'a>(index: &Index<'a>, node: &'a Node) -> Option<(&'a str, [f64; 2])> {
    let scalar = |name: &str| {
        index
            .constant(index.source_through(name, &["CastLike"]))?
            .scalar()
    };
    let one_side = |node: &'a Node| match &node.input[..] {
        [a, b] => scalar(b)
            .map(|bound| (a.as_str(), bound))
            .or_else(|| Some((b, scalar(a)?))),
        _ => None,
    };
    let with_other_side = |op, open: f64| {
        let (between, outer) = one_side(node)?;
        let other = index.written_by(between, op).and_then(one_side);
        let (input, inner) = other.unwrap_or((between, open));
        Some((input, [inner.min(outer), inner.max(outer)]))
    };
    let bound = |at, open| match node.input_at(at) {
        "" => Some(open),
        name => scalar(name),
    };
    match node.standard_op() {
        "Clip" => Some((
            node.input_at(0),
            [bound(1, f64::NEG_INFINITY)?, bound(2, f64::INFINITY)?],
        )),
        "Min" => with_other_side("Max", f64::NEG_INFINITY),
        "Max" => with_other_side("Min", f64::INFINITY),
        _ => None,
    }
}

/// Takes away each clamp to about ±1 that a float output ends in, and returns whether there was one. A
/// clamp that another output needs stays.
pub fn remove_final(model: &mut Model, output: &str) -> Result<bool> {
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(model, "unclipped/"));
    let others = model.graph.output.iter().map(|other| other.name());
    let needed = index.upstream(others.filter(|&other| other != output), |_| false);
    let is_removable = |clip: &&Node| {
        let is_bound = |at, sign: f64| {
            let bound = index.scalar(clip.input_at(at));
            bound.is_some_and(|it| (NEARLY_FULL_SCALE..=1.0).contains(&(it * sign)))
        };
        is_bound(1, -1.0) && is_bound(2, 1.0) && !needed.contains(clip.output_at(0))
    };
    let mut tensor = output;
    while let Some(clip) = clip_before(&index, tensor).filter(is_removable) {
        tensor = clip.input_at(0);
        patch.pass_on(tensor, clip.output_at(0));
    }
    patch.apply_if_any(model)
}

/// Rewrites them as Clip. It looks no further up from `output` than a PCM tail reaches.
pub fn respell(model: &mut Model, output: &str) -> Result<()> {
    let mut speller = Speller {
        index: Index::new(&model.graph),
        types: Types::infer(&model.graph),
        patch: Patch::new(model, "clamp/"),
    };
    let mut tensor = output;
    while let Some(node) = speller
        .index
        .producer(tensor)
        .filter(|node| may_be_in_a_tail(node))
    {
        node.input
            .iter()
            .for_each(|input| speller.plain_cast(input));
        let Some(audio) = speller.fuse(node).or_else(|| speller.audio_input(node)) else {
            break;
        };
        tensor = audio;
    }
    speller.patch.apply_if_any(model).map(drop)
}

impl<'a> Speller<'a> {
    fn scalar(&self, name: &str) -> Option<f64> {
        self.index
            .constant(self.index.source_through(name, &["CastLike"]))?
            .scalar()
    }

    /// For an operator on two tensors, the one that is not a scalar constant.
    fn audio_input(&self, node: &'a Node) -> Option<&'a str> {
        match node.standard_op() {
            "Mul" | "Max" | "Min" => Some(self.audio_and_scalar(node)?.0),
            _ => Some(node.input_at(0)),
        }
    }

    fn audio_and_scalar(&self, node: &'a Node) -> Option<(&'a str, &'a str)> {
        let [first, second] = &node.input[..] else {
            return None;
        };
        let orders = [(first.as_str(), second.as_str()), (second, first)];
        orders
            .into_iter()
            .find(|(_, scalar)| self.scalar(scalar).is_some())
    }

    /// Clip takes scalars, where Max and Min also take a list of one.
    fn as_scalar(&mut self, name: &str) -> String {
        match self
            .index
            .rank(self.index.source_through(name, &["CastLike"]))
        {
            Some(0) => name.into(),
            _ => self.patch.op_ints("Reshape", name, &[&[]]),
        }
    }

    /// Turns a CastLike of a scalar constant into a Cast.
    fn plain_cast(&mut self, name: &str) {
        let is_done = self
            .patch
            .nodes
            .iter()
            .any(|node| node.output_at(0) == name);
        let cast_like = self.index.written_by(name, "CastLike").filter(|_| !is_done);
        if let (Some(node), Some(data_type), Some(_)) =
            (cast_like, self.types.of(name), self.scalar(name))
        {
            self.patch.bind_cast(node.input_at(0), data_type, name);
        }
    }

    /// Turns `last` and its counterpart before it into one Clip, and returns that one's audio.
    fn fuse(&mut self, last: &'a Node) -> Option<&'a str> {
        let (between, last_bound) = self.audio_and_scalar(last)?;
        let first = self.index.producer(between)?;
        let (audio, first_bound) = self.audio_and_scalar(first)?;
        let (low, high) = match (first.standard_op(), last.standard_op()) {
            ("Max", "Min") => (first_bound, last_bound),
            ("Min", "Max") => (last_bound, first_bound),
            _ => return None,
        };
        (self.scalar(low)? <= self.scalar(high)?).then_some(())?;
        self.plain_cast(first_bound);
        let [low, high] = [low, high].map(|bound| self.as_scalar(bound));
        self.patch.nodes.push(Node::new(
            "Clip",
            last.display_name(),
            &[audio, &low, &high],
            &[last.output_at(0)],
        ));
        Some(audio)
    }
}
