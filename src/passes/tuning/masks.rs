//! What hides keys from queries between an attention's scores and its Softmax.

use crate::onnx::{DataType, Extent, Index, Node, Patch};
use crate::passes::blocks::{Reach, hidden_score};
use crate::time::HIDING;
use crate::time::positions::{Diagonals, Positions};
use anyhow::Result;

/// In float32, a score that is added to this or less leaves no trace.
const ABSORBING: f32 = -1e9;

#[derive(Clone, Copy, PartialEq)]
pub enum Mask<'a> {
    Added(&'a str),
    /// The score is replaced by `fill` where `condition` is `hides`.
    Filled {
        condition: &'a str,
        hides: bool,
        fill: f64,
    },
}

impl<'a> Mask<'a> {
    /// Each way to read a node as masking scores, with the tensor that would hold them.
    pub fn applied_by(index: &Index, node: &'a Node) -> Vec<(&'a str, Self)> {
        let filled = |scores: usize| {
            let fill = index.scalar(node.input_at(3 - scores))?;
            let mask = Self::Filled {
                condition: node.input_at(0),
                hides: scores == 2,
                fill,
            };
            (fill <= HIDING).then_some((node.input_at(scores), mask))
        };
        let added = |scores: usize| {
            (
                node.input_at(scores),
                Self::Added(node.input_at(1 - scores)),
            )
        };
        match node.standard_op() {
            "Add" => [0, 1].map(added).into(),
            "Where" => [1, 2].into_iter().filter_map(filled).collect(),
            _ => Vec::new(),
        }
    }

    pub fn tensor(self) -> &'a str {
        match self {
            Self::Added(tensor) => tensor,
            Self::Filled { condition, .. } => condition,
        }
    }

    /// What it adds to scores of `shape`.
    fn diagonals(self, positions: &Positions, shape: &[Extent]) -> Option<Diagonals> {
        let own = positions.diagonals(self.tensor(), shape)?;
        Some(Diagonals::combined(&[own], |it| match self {
            Self::Added(_) => it[0],
            Self::Filled { hides, fill, .. } if (it[0] != 0.0) == hides => fill,
            Self::Filled { .. } => 0.0,
        }))
    }

    /// The same in float32, where it is finite unless it hides with infinity.
    fn bias(self, patch: &mut Patch) -> String {
        let Self::Filled { hides, fill, .. } = self else {
            return patch.cast(self.tensor(), DataType::F32);
        };
        let fill = patch.scalar("fill", (fill as f32).min(ABSORBING));
        let mut choices = [patch.scalar("seen", 0.0), fill];
        choices.rotate_left(hides.into());
        patch.op("Where", &[self.tensor(), &choices[0], &choices[1]])
    }
}

/// What the graph shows of the keys that a query sees.
#[derive(Clone, Copy, PartialEq)]
pub enum Sight {
    /// Its own among others, as under a causal mask.
    Itself,
    /// Exactly its neighbours within a reach.
    Window(Reach),
    Unknown,
}

impl Sight {
    /// Under all of `masks`, for scores of `shape`.
    pub fn of(positions: &Positions, masks: &[Mask], shape: &[Extent]) -> Option<Self> {
        let [queries, keys] = shape.last_chunk()?;
        let each = masks.iter().map(|mask| mask.diagonals(positions, shape));
        let bias = Diagonals::combined(&each.collect::<Option<Vec<_>>>()?, |all| {
            let sum: f64 = all.iter().sum();
            if sum <= HIDING { HIDING } else { sum }
        });
        let is_plain = bias.runs.iter().all(|run| [0.0, HIDING].contains(&run.1));
        (is_plain && queries == keys && bias.at(0) == 0.0).then_some(())?;
        Some(match bias.runs[..] {
            [(_, HIDING), (first, _), (end, _)] => Self::Window(Reach {
                before: -first,
                after: end - 1,
            }),
            _ => Self::Itself,
        })
    }
}

/// Masks in the form that a fused attention takes.
#[derive(Clone)]
pub struct Fused {
    /// In float16. Each row has a zero, and nothing above it.
    pub bias: String,
    /// For each query, where it may be that one sees no key.
    pub blind: Option<Blind>,
}

/// Factors in float32, each 0 for a query that sees no key and otherwise 1.
#[derive(Clone)]
pub struct Blind {
    /// A finite mask leaves no trace of its scores, and it takes the mean of the values.
    pub scores: String,
    /// An infinite mask leaves it no weights, which a graph may then make zero.
    pub result: String,
}

impl Fused {
    pub fn new(patch: &mut Patch, masks: &[Mask], sight: Sight) -> Result<Self> {
        let mut bias = masks[0].bias(patch);
        for mask in &masks[1..] {
            let more = mask.bias(patch);
            bias = patch.op("Add", &[&bias, &more]);
        }
        let mut blind = None;
        if sight == Sight::Unknown {
            let best = patch.reduce("ReduceMax", &bias, &[-1], true);
            let [scores, result] = [ABSORBING, f32::NEG_INFINITY].map(|bound| {
                let bound = patch.scalar("bound", bound);
                let sees = patch.op("Greater", &[&best, &bound]);
                patch.cast(&sees, DataType::F32)
            });
            blind = Some(Blind { scores, result });
            // Softmax is the same for any shift of a row, and this one fits float16.
            let lowest = patch.scalar("lowest", f32::MIN);
            let shift = patch.op("Max", &[&best, &lowest]);
            bias = patch.op("Sub", &[&bias, &shift]);
        }
        let hidden = patch.floats("hidden", DataType::F32, &[], &[hidden_score(DataType::F16)])?;
        let bounded = patch.op("Max", &[&bias, &hidden]);
        let bias = patch.cast(&bounded, DataType::F16);
        Ok(Self { bias, blind })
    }
}
