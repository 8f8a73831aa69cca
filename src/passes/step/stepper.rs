//! The walk that gives each tensor its rule, and the windows that those rules ask each other for.

use super::Options;
use super::parts::{Kept, Made};
use crate::onnx::{DataType, Model, Node, Patch};
use crate::time::positions::Positions;
use crate::time::{self, NoiseAxes, Scope, Walk};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashMap;
use std::rc::Rc;

/// So many nodes in a row may be computed anew for each reader, to spare a delay.
const MOST_RECOMPUTED: usize = 8;
/// The same for those that must be. It bounds the recursion.
const DEEPEST: usize = 96;
const MOST_NODES: usize = 1 << 18;

/// Places of a tensor: from `from` past the step's first, up to `to` past its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub from: i64,
    pub to: i64,
}

impl Window {
    /// As many places as the step has.
    pub fn at(offset: i64) -> Self {
        Self {
            from: offset,
            to: offset,
        }
    }

    pub fn moved(self, by: i64) -> Self {
        Self {
            from: self.from + by,
            to: self.to + by,
        }
    }
}

/// What a tensor's values come from. The greatest of its inputs' is a node's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Constants,
    Signal,
    /// A step has only positions that count from its own start, which serve relative uses.
    Position,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zero {
    /// So many periods past the step's start.
    InTheStep(i64),
    StartOfTheSignal,
}

/// How a tensor runs along time.
#[derive(Clone, Copy)]
pub struct Lane {
    pub axis: usize,
    /// Its places in a period.
    pub rate: i64,
    /// How often its axis goes through the signal, where earlier axes are merged into it.
    pub laps: i64,
    /// The furthest that a window of it can go. It is negative for one that comes late.
    pub ready: i64,
    /// Its places beyond those of a signal's periods.
    pub extra: i64,
    pub origin: Origin,
    /// The nodes in a row, ending with its own, that are computed for each reader.
    pub depth: usize,
}

type Make<'a> = Rc<dyn Fn(&mut Stepper<'a>, Window) -> Result<String> + 'a>;

#[derive(Clone, Copy, PartialEq)]
pub enum Cost {
    /// It only moves or makes up values, and so is done for each reader.
    Free,
    Usual,
    /// It remembers its last step, and so must see each place once.
    Running,
}

pub struct Rule<'a> {
    pub ready: i64,
    pub cost: Cost,
    /// The inputs along time that it reads.
    pub reads: Vec<Lane>,
    pub origin: Origin,
    pub laps: i64,
    pub make: Make<'a>,
}

impl<'a> Rule<'a> {
    pub fn new(
        (ready, cost): (i64, Cost),
        reads: &[Lane],
        make: impl Fn(&mut Stepper<'a>, Window) -> Result<String> + 'a,
    ) -> Self {
        let origin = reads.iter().map(|lane| lane.origin).max();
        Self {
            ready,
            cost,
            reads: reads.into(),
            origin: origin.unwrap_or(Origin::Constants),
            laps: 1,
            make: Rc::new(make),
        }
    }
}

#[derive(Clone)]
pub enum Role<'a> {
    /// The same throughout a signal. Its node stays as it is.
    Steady,
    /// From the signal's last places. It is known so many periods after the signal has ended.
    Ending(f64),
    /// Computed once in a step, at `Window::at(ready)`.
    Once(Lane, String),
    OnDemand(Lane, Make<'a>),
    /// With time on two axes, as an attention's scores have.
    Pairs,
    /// Why it cannot be stepped, which matters only if the output needs it.
    Refused(Rc<str>),
}

pub struct Stepper<'a> {
    pub patch: Patch,
    pub options: &'a Options,
    pub time: &'a Scope<'a>,
    /// None where a step holds one signal.
    pub batch: Option<&'a Scope<'a>>,
    pub positions: &'a Positions<'a>,
    pub walk: &'a Walk<'a, 'a>,
    pub noise: HashMap<String, NoiseAxes>,
    pub period: i64,
    /// The least periods of a first step.
    pub first: i64,
    /// Whether a cache holds all of the past, and so only a signal that one call would take.
    pub keeps_all: bool,
    /// Within a relative use of positions: where they count from.
    pub zero: Option<Zero>,
    pub made: Made,
    pub kept: Vec<Kept>,
    roles: HashMap<&'a str, Role<'a>>,
    windows: std::collections::BTreeMap<(&'a str, Window, Option<Zero>), String>,
}

impl<'a> Stepper<'a> {
    pub fn new(
        source: &Model,
        options: &'a Options,
        (time, batch): (&'a Scope<'a>, Option<&'a Scope<'a>>),
        (positions, walk): (&'a Positions<'a>, &'a Walk<'a, 'a>),
    ) -> Result<Self> {
        let inputs = &options.inputs;
        let mut multiples = (1..=inputs.step).map(|count| count * walk.period);
        let period = multiples.find(|it| it.is_multiple_of(inputs.step));
        let mut stepper = Self {
            patch: Patch::new(source, "step/"),
            options,
            time,
            batch,
            positions,
            walk,
            noise: time::noise_axes(source, inputs),
            period: period.unwrap_or(1) as i64,
            first: 1,
            keeps_all: false,
            zero: None,
            made: Made::default(),
            kept: Vec::new(),
            roles: HashMap::new(),
            windows: Default::default(),
        };
        for (name, ..) in inputs.timed() {
            let lane = Lane {
                origin: Origin::Signal,
                ..stepper.shaped(name, 1)?
            };
            stepper.roles.insert(name, Role::Once(lane, name.into()));
        }
        stepper.declare_inputs()?;
        Ok(stepper)
    }

    pub fn visit(&mut self, node: &'a Node) {
        for (output, name) in node.outputs_by_position() {
            let role = self.role_of(node, output).unwrap_or_else(|error| {
                Role::Refused(match error.downcast::<Inherited>() {
                    Ok(Inherited(why)) => why.into(),
                    Err(error) => format!("{} {error}", node.label()).into(),
                })
            });
            self.roles.insert(name, role);
        }
    }

    fn role_of(&mut self, node: &'a Node, output: usize) -> Result<Role<'a>> {
        let name = node.output_at(output);
        if let Some(role) = self.steady(node, name)? {
            return Ok(role);
        }
        if self.open_axes(name) == 2 {
            return Ok(Role::Pairs);
        }
        let rule = match self.time.open_axis(name) {
            Some(_) => self.rule(node, output)?,
            None => return self.piece(node, name),
        };
        let deepest = rule.reads.iter().map(|lane| lane.depth).max();
        let mut lane = Lane {
            origin: rule.origin,
            depth: deepest.unwrap_or(0) + 1,
            ..self.shaped(name, rule.laps)?
        };
        // A place that may lie past the end must wait until the end is known.
        lane.ready = rule.ready.min(lane.extra);
        let is_on_demand = match (rule.cost, lane.origin) {
            (Cost::Running, _) => false,
            (_, Origin::Constants | Origin::Position) => true,
            (Cost::Free, _) => lane.depth <= DEEPEST / 2,
            (Cost::Usual, _) => lane.ready > 0 && lane.depth <= MOST_RECOMPUTED,
        };
        if is_on_demand {
            ensure!(lane.depth <= DEEPEST, POSITION);
            return Ok(Role::OnDemand(lane, rule.make));
        }
        (lane.ready, lane.depth, lane.origin) = (lane.ready.min(0), 0, Origin::Signal);
        Ok(Role::Once(lane, (rule.make)(self, Window::at(lane.ready))?))
    }

    /// For an output with time on one axis.
    fn rule(&mut self, node: &'a Node, output: usize) -> Result<Rule<'a>> {
        let is_pairs = |input: &str| matches!(self.role(input), Role::Pairs);
        if node.inputs().any(is_pairs) {
            return self.attended(node);
        }
        let special = match node.standard_op() {
            "Conv" | "AveragePool" | "MaxPool" | "LpPool" => self.convolved(node, output)?,
            "ConvTranspose" => self.spread_out(node)?,
            "STFT" => Some(self.framed(node)?),
            "Slice" => Some(self.sliced(node)?),
            "Gather" => self.unfolded(node)?,
            "Pad" => Some(self.padded(node)?),
            "Concat" => self.joined(node)?,
            "Resize" => self.resized(node)?,
            "DepthToSpace" => Some(self.repeated(node)?),
            "ScatterND" => self.scattered(node)?,
            "CumSum" => self.summed(node)?,
            "LSTM" | "GRU" | "RNN" => Some(self.recurrent(node)?),
            "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => Some(self.regrouped(node)?),
            _ => self.generated(node)?,
        };
        special.map_or_else(|| self.local(node, output), Ok)
    }

    /// As far as its shape tells.
    pub fn shaped(&self, name: &str, laps: i64) -> Result<Lane> {
        let (axis, _) = self.time.open_axis(name).context(UNKNOWN_SHAPE)?;
        let at = |periods: i64| self.places_in(name, axis, periods * self.period);
        let far = 1 << 12;
        let [near, next, further] = [far, far + 1, 2 * far].map(at);
        let (near, next) = near.zip(next).context(UNKNOWN_SHAPE)?;
        let rate = next - near;
        ensure!(
            rate > 0 && rate % laps == 0 && further == Some(near + far * rate),
            "has no period of up to {} latents",
            time::MOST_PERIOD
        );
        Ok(Lane {
            axis,
            rate: rate / laps,
            laps,
            ready: 0,
            extra: (near - far * rate).div_euclid(laps),
            origin: Origin::Constants,
            depth: 0,
        })
    }

    /// The size of an axis, for a signal of so many latents.
    pub fn places_in(&self, name: &str, axis: usize, latents: i64) -> Option<i64> {
        let extent = self.time.sizes.shape(name)?.get(axis)?;
        extent.trend()?;
        extent.at(latents / self.options.inputs.step as i64)
    }

    pub fn open_axes(&self, name: &str) -> usize {
        let shape = self.time.sizes.shape(name).unwrap_or_default();
        shape.iter().filter(|size| size.fixed().is_none()).count()
    }

    pub fn role(&self, name: &str) -> &Role<'a> {
        self.roles.get(name).unwrap_or(&Role::Steady)
    }

    pub fn is_steady(&self, name: &str) -> bool {
        matches!(self.role(name), Role::Steady)
    }

    pub fn lane(&self, name: &str) -> Result<Lane> {
        match self.role(name) {
            Role::Once(lane, _) | Role::OnDemand(lane, _) => Ok(*lane),
            _ => Err(self.why_not(name)),
        }
    }

    /// The same for one whose places lie in their order on its axis.
    pub fn plain_lane(&self, name: &str) -> Result<Lane> {
        let lane = self.lane(name)?;
        ensure!(lane.laps == 1, MIXES);
        Ok(lane)
    }

    /// The error for a tensor that is not what its reader can take.
    pub fn why_not(&self, name: &str) -> anyhow::Error {
        match self.role(name) {
            Role::Refused(why) => Inherited(why.to_string()).into(),
            _ => anyhow!(MIXES),
        }
    }

    pub fn require_steady<'n>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<()> {
        let other = names.into_iter().find(|name| !self.is_steady(name));
        other.map_or(Ok(()), |name| Err(self.why_not(name)))
    }

    pub fn type_of(&self, name: &str) -> Result<DataType> {
        self.time.types.of(name).context("has an unknown type")
    }

    pub fn window(&mut self, name: &'a str, window: Window) -> Result<String> {
        let lane = self.lane(name)?;
        let key = (
            name,
            window,
            self.zero.filter(|_| lane.origin == Origin::Position),
        );
        if let Some(made) = self.windows.get(&key) {
            return Ok(made.clone());
        }
        ensure!(window.to <= lane.ready, MIXES);
        ensure!(
            self.patch.nodes.len() < MOST_NODES,
            "makes a step too large"
        );
        let made = match self.role(name).clone() {
            Role::Once(_, value) => self.with_past((name, &value), window)?,
            Role::OnDemand(_, make) => make(self, window)?,
            _ => bail!(MIXES),
        };
        self.windows.insert(key, made.clone());
        Ok(made)
    }

    /// The same, with `value` outside the signal.
    pub fn filled(&mut self, name: &'a str, window: Window, value: f32) -> Result<String> {
        let lane = self.plain_lane(name)?;
        // State starts as zeros, so what is kept need not be filled again.
        if let (Role::Once(_, new), 0.0) = (self.role(name).clone(), value) {
            let new = self.fill((name, &new), Window::at(lane.ready), value)?;
            return self.with_past((name, &new), window);
        }
        let made = self.window(name, window)?;
        self.fill((name, &made), window, value)
    }

    /// Cuts `wanted` out of a value that holds `held`.
    pub fn cut(
        &mut self,
        value: String,
        lane: Lane,
        held: Window,
        wanted: Window,
    ) -> Result<String> {
        if held == wanted {
            return Ok(value);
        }
        ensure!(lane.laps == 1, MIXES);
        let end = Some(wanted.to - held.to).filter(|&end| end < 0);
        let (axis, start) = (lane.axis as i64, wanted.from - held.from);
        Ok(self
            .patch
            .slice(&value, axis, start, end.unwrap_or(i64::MAX)))
    }

    /// Adds a node like `node`, with these inputs in the place of its own.
    pub fn like(&mut self, node: &Node, inputs: &[(usize, &str)]) -> String {
        let name = self.patch.fresh(node.display_name());
        let mut copy = Node {
            name: Some(name.clone()),
            output: vec![name.clone()],
            doc_string: None,
            ..node.clone()
        };
        for &(position, input) in inputs {
            copy.input[position] = input.into();
        }
        self.patch.nodes.push(copy);
        name
    }
}

pub const MIXES: &str = "joins places of the signal that may be any distance apart";
pub const POSITION: &str = "depends on the position in the signal, or on its length";
pub const UNKNOWN_SHAPE: &str = "has a shape that does not follow from the length alone";
pub const NO_RULE: &str = "has no rule for a step";

/// A refusal that names an earlier node.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Inherited(pub String);
