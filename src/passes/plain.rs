//! A model in the few standard operators that the analysis of time has rules for. It is never run.

use super::blocks::{self, MASKED};
use super::lower;
use crate::onnx::{Attribute, DataType, Index, Model, Node, Patch, TensorProto, Types};

/// What cannot be rewritten stays, and the analysis then names it.
pub fn form(model: &Model) -> Model {
    let mut plain = model.clone();
    if let Err(error) = lower::apply(&mut plain).and_then(|_| unblock(&mut plain)) {
        log::debug!("reading the graph as it is: {error:#}");
    }
    plain
}

/// An attention that `blocks` wrote.
struct Blocked<'a> {
    /// q, k and v, and the result, each `[1, N, heads, width]`.
    sequences: [&'a str; 3],
    result: &'a str,
    /// The keys before a query and after it.
    reach: [i64; 2],
}

impl<'a> Blocked<'a> {
    fn around(index: &Index<'a>, softmax: &'a Node) -> Option<Self> {
        let behind = |tensor: &'a str, through: &[&str], op| {
            let through = [through, &["Cast", "Identity"]].concat();
            index.written_by(index.source_through(tensor, &through), op)
        };
        let after = |node: &'a Node, op: &str| {
            let readers =
                std::iter::successors(Some(node), |it| index.only_consumer(it.output_at(0)));
            readers.take(8).find(|reader| reader.is(op))
        };
        let masked = behind(softmax.input_at(0), &[], "Add")?;
        let hidden = behind(masked.input_at(1), &[], "Where")?.input_at(2);
        index
            .source_through(hidden, &["Cast"])
            .ends_with(MASKED)
            .then_some(())?;
        let (scores, mixed) = (
            behind(masked.input_at(0), &["Mul"], "MatMul")?,
            after(softmax, "MatMul")?,
        );
        let pad = |tensor| behind(tensor, &["Transpose", "Concat", "Slice", "Reshape"], "Pad");
        let pads = [
            pad(scores.input_at(0))?,
            pad(scores.input_at(1))?,
            pad(mixed.input_at(1))?,
        ];
        let leading = index.written_by(pads[1].input_at(1), "Concat")?.input_at(0);
        let next = behind(
            behind(scores.input_at(1), &["Transpose"], "Concat")?.input_at(1),
            &[],
            "Slice",
        )?;
        let (before, neighbours) = (
            *index.integers(leading)?.get(1)?,
            *index.integers(next.input_at(2))?.get(1)?,
        );
        Some(Self {
            sequences: pads.map(|pad| pad.input_at(0)),
            result: after(mixed, "Slice")?.output_at(0),
            reach: [before, neighbours.checked_sub(before)?],
        })
    }
}

/// Puts a mask over all keys in the place of blocks, which would hide that every query is treated alike.
fn unblock(model: &mut Model) -> anyhow::Result<()> {
    let (index, mut patch) = (Index::new(&model.graph), Patch::new(model, ""));
    let types = Types::infer(&model.graph);
    for softmax in model.graph.nodes_of("Softmax") {
        let Some(Blocked {
            sequences: [q, k, v],
            result,
            reach,
        }) = Blocked::around(&index, softmax)
        else {
            continue;
        };
        patch.set_prefix(&format!("{}/", softmax.display_name()));
        let [zero, one, first, last] = [0, 1, -reach[0], reach[1]]
            .map(|it| patch.constant("int", TensorProto::from_i64(&[], &[it])));
        let shape = patch.op("Shape", &[q]);
        let length = patch.op_with("Gather", &[&shape, &one], [Attribute::int("axis", 0)]);
        let keys = patch.op("Range", &[&zero, &length, &one]);
        let queries = patch.op_ints("Unsqueeze", &keys, &[&[1]]);
        let ahead = patch.op("Sub", &[&keys, &queries]);
        let bounds = [("GreaterOrEqual", first), ("LessOrEqual", last)]
            .map(|(op, bound)| patch.op(op, &[&ahead, &bound]));
        let sees = patch.op("And", &[&bounds[0], &bounds[1]]);
        let [seen, hidden] = [0.0, f32::MIN].map(|score| patch.scalar("score", score));
        let mask = patch.op("Where", &[&sees, &seen, &hidden]);
        let mask = patch.cast(&mask, types.of(q).unwrap_or(DataType::F32));
        let mixed = blocks::attend_by_heads(&mut patch, [q, k, v], &mask);
        patch.bind(&mixed, result);
    }
    patch.apply_if_any(model).map(drop)
}
