//! One pass over a graph, which gives each tensor its course through time.

use super::attention::Scores;
use super::inputs::Inputs;
use super::positions::Positions;
use super::rotary::Product;
use super::rules::{Rule, Use};
use super::scope::{Along, Scope};
use super::tables;
use super::timeline::{Read, Span, Timeline};
use super::units::{SLACK, is_whole, period_with};
use crate::onnx::{Node, axis_in};
use std::collections::{HashMap, HashSet};

/// What becomes of a graph's random operators.
#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    /// They are replaced, so that a place of a signal gets the same value in every call.
    Placed,
    Redrawn,
}

/// Why a node makes the reach unbounded.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Mixes,
    Position,
    Noise,
    Period,
    UnknownSizes,
    NoRule,
}

#[derive(Clone)]
pub enum Course<'a> {
    /// The same throughout a signal, at any length.
    Steady,
    /// From positions or the length, and from no latent.
    Positional,
    /// With the first node that made it depend on its position too, if one has.
    Timed(Timeline, Option<&'a Node>),
    /// A piece from the start of the signal, or from its end, which can pad that side.
    End(bool, Span),
    Scores(Scores),
    Unbounded(&'a Node, Flaw),
}

pub struct Walk<'a, 's> {
    pub(super) scope: &'s Scope<'a>,
    pub(super) positions: &'s Positions<'s>,
    noise: Noise,
    pub(super) starts_afresh: bool,
    courses: HashMap<&'a str, Course<'a>>,
    pub period: usize,
    /// The nodes that have lengthened the period, and those that have raised the rate.
    pub period_set_by: Vec<&'a Node>,
    pub rate_set_by: Vec<&'a Node>,
    finest_step: f64,
    /// Each node that reads several places of time, with the latents between its first and its last.
    pub widths: Vec<(&'a Node, f64)>,
    /// The most places for a latent between which a Resize interpolates at inexact positions.
    pub interpolated_rate: f64,
}

/// An output of a node.
pub struct Site<'a> {
    pub node: &'a Node,
    pub name: &'a str,
    pub dims: Vec<i64>,
    pub uses: Vec<(&'a str, Use)>,
}

pub type Found<'a> = Result<Course<'a>, Flaw>;

/// The tensors whose values a node reads, and not only their shapes or types.
fn values_read(node: &Node) -> Vec<&str> {
    match node.standard_op() {
        "Shape" | "Size" => Vec::new(),
        "CastLike" => vec![node.input_at(0)],
        _ => node.reads(),
    }
}

impl<'a, 's> Walk<'a, 's> {
    /// Over all that `outputs` are computed from.
    pub fn new(
        graph: (&'s Scope<'a>, &'s Positions<'s>),
        inputs: &'a Inputs,
        outputs: &[&'a str],
        noise: Noise,
    ) -> Self {
        Self::over(graph, inputs, outputs, (noise, false))
    }

    /// The same for a graph that is to carry state. After a node with no bound it starts afresh, so
    /// that it still finds the period and the masks of what follows.
    pub fn stepwise(
        graph: (&'s Scope<'a>, &'s Positions<'s>),
        inputs: &'a Inputs,
        outputs: &[&'a str],
    ) -> Self {
        Self::over(graph, inputs, outputs, (Noise::Placed, true))
    }

    fn over(
        (scope, positions): (&'s Scope<'a>, &'s Positions<'s>),
        inputs: &'a Inputs,
        outputs: &[&'a str],
        (noise, starts_afresh): (Noise, bool),
    ) -> Self {
        let mut walk = Self {
            scope,
            positions,
            noise,
            starts_afresh,
            courses: HashMap::new(),
            period: 1,
            period_set_by: Vec::new(),
            rate_set_by: Vec::new(),
            finest_step: 1.0,
            widths: Vec::new(),
            interpolated_rate: 0.0,
        };
        let batched = inputs.batched().map(|(name, axis)| (name, axis, 1));
        let followed: Vec<_> = match scope.along {
            Along::Time => inputs.timed().collect(),
            Along::Batch => batched.collect(),
        };
        for (name, axis, rate) in followed {
            let (rank, step) = (inputs.shapes[name].len(), (rate as f64).recip());
            let mut timeline = Timeline::plain(rank, axis, step);
            timeline.settle(&vec![1; rank], 0.0);
            walk.finest_step = walk.finest_step.min(step);
            walk.courses.insert(name, Course::Timed(timeline, None));
        }
        let needed = scope.index.upstream(outputs.iter().copied(), |_| false);
        let mut varying: HashSet<&str> = walk.courses.keys().copied().collect();
        for node in &scope.index.graph.node {
            let may_draw =
                node.is_random() || node.is_placed_noise() || node.subgraphs().next().is_some();
            let varies = may_draw || values_read(node).iter().any(|it| varying.contains(it));
            for (output, name) in node
                .outputs_by_position()
                .filter(|it| needed.contains(it.1))
            {
                let mut course = match walk.visit(node, output, name) {
                    // A mask may be made of anything that needs no latent.
                    Err(_) | Ok(Course::Timed(_, Some(_))) if !varies => Course::Positional,
                    found => found.unwrap_or_else(|flaw| Course::Unbounded(node, flaw)),
                };
                if starts_afresh && matches!(course, Course::Unbounded(..)) {
                    course = walk.afresh(node, name).unwrap_or(course);
                }
                varying.extend(varies.then_some(name));
                walk.courses.insert(name, course);
            }
        }
        walk
    }

    fn afresh(&mut self, node: &'a Node, name: &str) -> Option<Course<'a>> {
        let (axis, rate) = self.scope.open_axis(name)?;
        let timeline = Timeline::plain(self.scope.sizes.shape(name)?.len(), axis, rate.recip());
        self.settled(node, name, timeline, None).ok()
    }

    pub fn course(&self, tensor: &str) -> &Course<'a> {
        self.courses.get(tensor).unwrap_or(&Course::Steady)
    }

    fn visit(&mut self, node: &'a Node, output: usize, name: &'a str) -> Found<'a> {
        if let Some(found) = self.without_latents(node, name) {
            return match found? {
                Course::Timed(timeline, _) => self.settled(node, name, timeline, None),
                course => Ok(course),
            };
        }
        let mut read = node.reads().into_iter().map(|input| self.course(input));
        if let Some(course) = read.find(|it| matches!(it, Course::Unbounded(..))) {
            return Ok(course.clone());
        }
        let has_no_shape = self.scope.sizes.shape(name).is_none();
        let dims = self.scope.dims(name).filter(|dims| !dims.contains(&0));
        let rule = Rule {
            scope: self.scope,
            positions: self.positions,
            node,
            output,
            rank: self.scope.sizes.shape(name).map_or(0, <[_]>::len),
        };
        let given = (0..node.input.len()).filter(|&at| !node.input_at(at).is_empty());
        let uses = given.map(|at| match rule.of_input(at) {
            // Its shape may be unknown where it does not matter.
            None if at > 0 && self.is_steady(node.input_at(at)) && !self.scope.is_fixed() => {
                Some((node.input_at(at), Use::Setting))
            }
            found => Some((node.input_at(at), found?)),
        });
        let site = match (uses.collect::<Option<Vec<_>>>(), dims) {
            (Some(uses), Some(dims)) => Site {
                node,
                name,
                dims,
                uses,
            },
            (None, _) => return Err(Flaw::NoRule),
            _ if has_no_shape => return Err(Flaw::NoRule),
            (_, None) => return Err(Flaw::UnknownSizes),
        };
        let has_scores = |(input, _): &(&str, _)| matches!(self.course(input), Course::Scores(_));
        match site.uses.iter().any(has_scores) {
            true => self.with_scores(&site),
            false => self
                .end_piece(&site)
                .unwrap_or_else(|| self.along_time(&site)),
        }
    }

    pub(super) fn is_steady(&self, tensor: &str) -> bool {
        matches!(self.course(tensor), Course::Steady)
    }

    /// For an output that depends on no latent's value.
    fn without_latents(&self, node: &'a Node, name: &str) -> Option<Found<'a>> {
        let scope = self.scope;
        let is_steady = scope.sizes.dims(name).is_some();
        let level = || {
            let (axis, rate) = scope.open_axis(name)?;
            let rank = scope.sizes.shape(name)?.len();
            Some(Course::Timed(
                Timeline::plain(rank, axis, rate.recip()),
                None,
            ))
        };
        if node.is_random() || node.is_placed_noise() {
            return Some(match self.course(node.input_at(0)) {
                _ if node.is_random() && self.noise == Noise::Redrawn => Err(Flaw::Noise),
                _ if node.is("Multinomial") => Err(Flaw::NoRule),
                _ if node.is("Bernoulli") && !self.is_steady(node.input_at(0)) => return None,
                Course::Timed(like, _) if node.is_random() && like.laps == 1 => {
                    let plain = Timeline::plain(like.steps.len(), like.axis, like.step());
                    Ok(Course::Timed(plain, None))
                }
                // The entries of a batch have seeds of their own, so they cannot share it.
                _ if is_steady && scope.along == Along::Time => Ok(Course::Steady),
                _ => level().ok_or(Flaw::Noise),
            });
        }
        let reads = node.reads();
        if scope.sizes.integers(name).is_some() || reads.iter().all(|it| self.is_steady(it)) {
            let draws = node
                .subgraphs()
                .flat_map(|it| it.all_nodes())
                .any(Node::is_random);
            return Some(if draws {
                Err(Flaw::Noise)
            } else {
                Ok(Course::Steady)
            });
        }
        let is_free =
            |input: &&str| matches!(self.course(input), Course::Steady | Course::Positional);
        let is_level =
            node.is("ConstantOfShape") || node.is("Expand") && self.is_steady(node.input_at(0));
        values_read(node)
            .iter()
            .all(is_free)
            .then(|| Ok(level().filter(|_| is_level).unwrap_or(Course::Positional)))
    }

    fn along_time(&mut self, site: &Site<'a>) -> Found<'a> {
        let Site {
            node, name, dims, ..
        } = site;
        let (mut timelines, mut placed_by, mut placed) = (Vec::new(), None, 0);
        let (mut ends, mut stored) = (Span::NONE, Vec::new());
        for (input, usage) in &site.uses {
            match (self.course(input).clone(), usage) {
                (_, Use::Form) | (Course::Steady, Use::Setting) => {}
                (Course::Steady | Course::Positional, _) if self.is_read_in_order(node, input) => {}
                (Course::Steady, Use::Reads(reads)) => stored.push((*input, reads)),
                (Course::Positional, Use::Reads(_)) => placed_by = placed_by.or(Some(*node)),
                (Course::Positional, _) => return Err(Flaw::Position),
                (Course::End(is_start, span), _)
                    if node.is("Concat") && is_start == timelines.is_empty() =>
                {
                    ends = ends.with(span);
                }
                (Course::Timed(timeline, by), Use::Reads(_) | Use::Reshaped) => {
                    timelines.push(self.through(node, (input, timeline), usage, dims)?);
                    (placed_by, placed) = (by.or(placed_by), placed + usize::from(by.is_some()));
                }
                _ => return Err(Flaw::Mixes),
            }
        }
        let first = timelines.first().ok_or(Flaw::Position)?.clone();
        let joins_time = node.is("Concat")
            && axis_in(dims.len(), node.int("axis").unwrap_or(0)) == Some(first.axis);
        let has_ends = site
            .uses
            .iter()
            .any(|it| matches!(self.course(it.0), Course::End(..)));
        if joins_time && timelines.len() > 1 || has_ends && !joins_time {
            return Err(Flaw::Mixes);
        }
        for (tensor, reads) in stored.into_iter().filter(|_| !joins_time) {
            match self.along_a_table(tensor, reads, &first) {
                Some(span) => ends = ends.with(span),
                None => placed_by = placed_by.or(Some(*node)),
            }
        }
        let is_product = matches!(node.standard_op(), "MatMul" | "Einsum");
        if is_product && placed == 2 && self.is_relative(node, &timelines) {
            placed_by = None;
        }
        if let [a, b] = &timelines[..]
            && a.axis != b.axis
            && is_product
        {
            let scores = Scores::between(a, b, dims).ok_or(Flaw::Mixes)?;
            let placed = |by| Course::Unbounded(by, Flaw::Position);
            return Ok(placed_by.map_or(Course::Scores(scores), placed));
        }
        let mut timeline = Timeline::joined(&timelines, dims).ok_or(Flaw::Mixes)?;
        timeline.span = timeline.span.with(ends);
        self.settled(node, name, timeline, placed_by)
    }

    /// Whether a Gather's rule has accounted for these indices.
    fn is_read_in_order(&self, node: &Node, input: &str) -> bool {
        node.is("Gather") && node.input_at(1) == input && self.positions.rising(input).is_some()
    }

    /// One input's timeline, on the axes of an output with `dims`.
    pub(super) fn through(
        &mut self,
        node: &'a Node,
        (input, mut timeline): (&str, Timeline),
        usage: &Use,
        dims: &[i64],
    ) -> Result<Timeline, Flaw> {
        let own = self.scope.dims(input).ok_or(Flaw::UnknownSizes)?;
        let Use::Reads(reads) = usage else {
            return timeline.reshaped(&own, dims).ok_or(Flaw::Mixes);
        };
        if node.is("Pad") && !matches!(node.text("mode"), None | Some(b"constant")) {
            timeline = self
                .copying_its_ends(node, timeline.ungrouped(&own))
                .ok_or(Flaw::UnknownSizes)?;
        }
        let [first, last] = reads.get(timeline.axis).ok_or(Flaw::NoRule)?.offsets;
        let read = timeline.read(reads, dims).ok_or(Flaw::Mixes)?;
        let interpolates =
            node.is("Resize") && !matches!(node.text("mode"), None | Some(b"nearest"));
        if interpolates && !is_whole((read.step() / timeline.step()).log2()) {
            self.interpolated_rate = self.interpolated_rate.max(timeline.step().recip());
        }
        self.widths
            .extend((last > first).then_some((node, (last - first) * timeline.step())));
        Ok(read)
    }

    /// What a steady tensor adds to the span of an output that runs as `timeline` does. None if its
    /// values tell the position.
    fn along_a_table(&self, tensor: &str, reads: &[Read], timeline: &Timeline) -> Option<Span> {
        let dims = self.scope.dims(tensor)?;
        let runs_along = |&axis: &usize| {
            dims[axis] > 1 && reads[axis].strides.iter().any(|it| it.0 == timeline.axis)
        };
        match (0..reads.len()).find(runs_along) {
            Some(_) if self.positions.diagonals(tensor, &[]).is_some() => Some(Span::NONE),
            Some(axis) => tables::span_of(self.scope, tensor, axis, timeline.step()),
            None => Some(Span::NONE),
        }
    }

    fn is_relative(&self, node: &'a Node, timelines: &[Timeline]) -> bool {
        let mut time_axes = Vec::from_iter(timelines.iter().map(|it| (it.axis, it.step())));
        time_axes.dedup_by_key(|it| it.0);
        let timeline_of = |tensor: &str| match self.course(tensor) {
            Course::Timed(timeline, None) => Some((timeline.axis, timeline.step())),
            _ => None,
        };
        let product = Product {
            scope: self.scope,
            node,
            time_axes,
            timeline_of: &timeline_of,
            period: self.period,
        };
        product.is_relative()
    }

    /// Checks that an output keeps up with the signal, and notes its rate and its period.
    pub(super) fn settled(
        &mut self,
        node: &'a Node,
        name: &str,
        mut timeline: Timeline,
        placed_by: Option<&'a Node>,
    ) -> Found<'a> {
        let scope = self.scope;
        let (shape, dims) = (scope.sizes.shape(name), scope.dims(name));
        let (shape, dims) = shape.zip(dims).ok_or(Flaw::UnknownSizes)?;
        let (extent, step) = (&shape[timeline.axis], timeline.step());
        let is_only_open = scope.is_fixed()
            || scope
                .open_axis(name)
                .is_some_and(|it| it.0 == timeline.axis);
        let excess = scope.excess(extent, step / timeline.laps as f64);
        timeline.settle(
            &dims,
            excess.filter(|_| is_only_open).ok_or(Flaw::Mixes)?[0],
        );
        let mut rates = scope.roundings(extent).into_iter().chain([step.recip()]);
        let period = rates
            .try_fold(self.period, period_with)
            .ok_or(Flaw::Period)?;
        if scope.along == Along::Batch && (period > 1 || timeline.sides(&dims) != [0.0; 2]) {
            return Err(Flaw::Mixes);
        }
        self.period_set_by
            .extend((period > self.period).then_some(node));
        self.period = period;
        let resamples = matches!(self.course(node.input_at(0)), Course::Timed(..));
        if resamples && step < self.finest_step * (1.0 - SLACK) {
            self.rate_set_by.push(node);
            self.finest_step = step;
        }
        Ok(Course::Timed(timeline, placed_by))
    }
}
