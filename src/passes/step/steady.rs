//! Tensors that are the same throughout a signal, and those that are made from no input.

use super::stepper::{
    Cost, Inherited, NO_RULE, Origin, POSITION, Role, Rule, Stepper, Window, Zero,
};
use crate::onnx::{Attribute, DataType, Extent, Node};
use crate::passes::noise;
use anyhow::{Context, Result, bail, ensure};

impl<'a> Stepper<'a> {
    /// None for a tensor that runs along time, or takes values from one that does.
    pub(super) fn steady(&mut self, node: &'a Node, name: &str) -> Result<Option<Role<'a>>> {
        let reads = node.reads();
        if reads.iter().all(|input| self.is_steady(input)) {
            if node.is_random() {
                let shape = noise::shape_of(&mut self.patch, node);
                let drawn = self.drawn(node, &shape, 0)?;
                self.patch.pass_on(&drawn, name);
            }
            return Ok(Some(Role::Steady));
        }
        if self.time.sizes.integers(name).is_some() {
            self.write_sizes(name)?;
            return Ok(Some(Role::Steady));
        }
        let (mut wait, mut are_short) = (0f64, true);
        for input in reads {
            match self.role(input) {
                Role::Ending(periods) => wait = wait.max(*periods),
                Role::Steady => {}
                _ => are_short = false,
            }
        }
        let is_short = are_short && self.time.sizes.dims(name).is_some() && !node.is_random();
        Ok(is_short.then_some(Role::Ending(wait)))
    }

    /// For sizes that a graph reads off a signal, and that are the same at any length.
    fn write_sizes(&mut self, name: &str) -> Result<()> {
        let list = self.batch.unwrap_or(self.time).sizes.list(name);
        let sizes: Option<Vec<Extent>> = list.and_then(|it| it.into_iter().collect());
        let sizes = sizes.filter(|all| all.iter().all(|size| size.trend().is_some()));
        let mut parts = vec![self.list(&[])];
        for size in sizes.context(POSITION)? {
            parts.push(size.emit(&mut self.patch, &self.made.signals));
        }
        let parts = Vec::from_iter(parts.iter().map(String::as_str));
        let mut all = self.patch.concat(&parts[usize::from(parts.len() > 1)..], 0);
        if self.dims(name)?.is_empty() {
            all = self.patch.op_ints("Squeeze", &all, &[&[0]]);
        }
        let data_type = self.type_of(name)?;
        self.patch.bind_cast(&all, data_type, name);
        Ok(())
    }

    /// The values that one call has from `offset` places past the step's first.
    fn drawn(&mut self, node: &Node, shape: &str, offset: i64) -> Result<String> {
        ensure!(!node.is("Multinomial") && !node.is("Bernoulli"), NO_RULE);
        let mut random = self
            .time
            .index
            .graph
            .node
            .iter()
            .filter(|it| it.is_random());
        let number = random.position(|it| it.output == node.output);
        let (name, signals) = (node.output_at(0), self.options.signals);
        let axes = self.noise.get(name).copied().unwrap_or_default();
        noise::declare_key(&mut self.patch, signals)?;
        let which = (node, number.unwrap_or(0) as i64);
        let values = noise::drawn(&mut self.patch, which, (shape, axes), signals, offset);
        let data_type = self.type_of(name)?;
        Ok(self.patch.convert(&values, DataType::F32, data_type))
    }

    /// For a node that needs only the length of its output.
    pub(super) fn generated(&mut self, node: &'a Node) -> Result<Option<Rule<'a>>> {
        let (name, free) = (node.output_at(0), (i64::MAX, Cost::Free));
        let mut rule = match node.standard_op() {
            _ if node.is_random() => Rule::new(free, &[], move |it, window| {
                let shape = it.shape_of(name, window)?;
                it.drawn(node, &shape, window.from)
            }),
            "ConstantOfShape" => Rule::new(free, &[], move |it, window| {
                let shape = it.shape_of(name, window)?;
                Ok(it.like(node, &[(0, &shape)]))
            }),
            "Expand" if self.is_steady(node.input_at(0)) => {
                Rule::new(free, &[], move |it, window| {
                    let shape = it.shape_of(name, window)?;
                    Ok(it.like(node, &[(1, &shape)]))
                })
            }
            "Range" => {
                let number = |at| self.time.sizes.integers(node.input_at(at))?.pop();
                let line = number(0).zip(number(2)).context(POSITION)?;
                Rule::new(free, &[], move |it, window| {
                    let positions = it.counted(node, window, line)?;
                    let data_type = it.type_of(name)?;
                    Ok(it.patch.convert(&positions, DataType::I64, data_type))
                })
            }
            _ => return Ok(None),
        };
        rule.origin = match node.standard_op() {
            "Range" => Origin::Position,
            _ if node.is_random() => Origin::Signal,
            _ => Origin::Constants,
        };
        Ok(Some(rule))
    }

    /// For the first rows of a stored table, as many as the signal has places.
    pub(super) fn table(&mut self, node: &'a Node, line: (i64, i64)) -> Result<Rule<'a>> {
        let axis = self.shaped(node.output_at(0), 1)?.axis;
        let mut rule = Rule::new((i64::MAX, Cost::Free), &[], move |it, window| {
            let (rows, along) = (
                it.counted(node, window, line)?,
                [Attribute::int("axis", axis as i64)],
            );
            let taken = it
                .patch
                .op_with("Gather", &[node.input_at(0), &rows], along);
            it.slice_beside(node, taken, axis)
        });
        rule.origin = Origin::Position;
        Ok(rule)
    }

    /// The positions of a window of the node's output, on a line with this start and slope.
    fn counted(
        &mut self,
        node: &Node,
        window: Window,
        (start, slope): (i64, i64),
    ) -> Result<String> {
        let name = node.output_at(0);
        let places = match self.zero {
            Some(Zero::InTheStep(zero)) => {
                let rate = self.shaped(name, 1)?.rate;
                let ramp = self.ramp(rate, window);
                self.with("Add", &ramp, window.from - zero * rate)
            }
            Some(Zero::StartOfTheSignal) if self.batch.is_none() => {
                // A stored table has no rows for the places outside the signal.
                let (places, length) = (self.places(name, window)?, self.length(name)?);
                let (raised, last) = (self.with("Max", &places, 0), self.with("Add", &length, -1));
                self.shared("Min", &[&raised, &last])
            }
            _ => bail!(Inherited(format!("{} {POSITION}", node.label()))),
        };
        let scaled = self.with("Mul", &places, slope);
        Ok(self.with("Add", &scaled, start))
    }

    /// Runs `make` with positions that count from `zero`.
    pub fn counting_from<T>(&mut self, zero: Zero, make: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.zero.replace(zero);
        let made = make(self);
        self.zero = outer;
        made
    }
}
