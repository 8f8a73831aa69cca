//! Runs the variations of a call through the noclip decoder.

use super::raw::RawAudio;
use crate::backend::Tensors;
use crate::backend::profile::Shapes;
use crate::codec::Scheduler;
use crate::passes::limiter;
use crate::verify::cases::call::{Call, Origin, replaced};
use crate::verify::cases::material::Material;
use crate::verify::cases::variations::{bounds, open_axes, other_sizes, other_values, with_shapes};
use anyhow::Result;
use std::collections::HashSet;

#[derive(Default)]
pub struct Derived {
    /// The inputs and axes that ran with only one value.
    pub unvaried: Vec<String>,
    pub bounds: AtBounds,
}

/// A model at the bounds of its profiles.
#[derive(Default)]
pub struct AtBounds {
    pub tried: usize,
    /// What went wrong at each bound that did not run.
    pub problems: Vec<String>,
    /// Whether it has several inputs that nothing describes.
    pub has_unknown_inputs: bool,
}

pub(super) struct Variations<'a> {
    pub noclip: &'a mut Scheduler,
    pub raw: &'a mut RawAudio,
    pub profiles: &'a [Option<usize>],
    /// Values for every input of the decoder.
    pub example: &'a Tensors,
}

impl Variations<'_> {
    /// Adds the calls to `raw`.
    pub fn record(mut self, material: &Material) -> Result<Derived> {
        let unvaried = [self.other_values()?, self.other_sizes()?].concat();
        Ok(Derived {
            unvaried,
            bounds: self.profile_bounds(material)?,
        })
    }

    /// Returns the inputs that could not be varied.
    fn other_values(&mut self) -> Result<Vec<String>> {
        let (example, mut unvaried) = (self.example, Vec::new());
        let outputs = match self.noclip.session.state_pairs().count() {
            0 => Vec::new(),
            _ => self.noclip.session.run(example.clone(), None)?,
        };
        let states = self.noclip.session.state_pairs();
        let next_states: Tensors = states
            .map(|(input, at)| (input.name.clone(), outputs[at].clone()))
            .collect();
        // Caches grow together.
        if !next_states.is_empty()
            && !self.first_that_runs("state", [replaced(example, next_states.clone())])?
        {
            unvaried.push("its state".into());
        }
        for (name, value) in example
            .iter()
            .filter(|(name, _)| !limiter::is_binding(name) && !next_states.contains_key(*name))
        {
            let with = |other| replaced(example, [(name.clone(), other)]);
            if !self.first_that_runs(name, other_values(value).into_iter().map(with))? {
                unvaried.push(format!("{name:?}"));
            }
        }
        Ok(unvaried)
    }

    /// Returns the axes that could not be varied. One that the profiles fix is not open.
    fn other_sizes(&mut self) -> Result<Vec<String>> {
        let (example, mut unvaried) = (self.example, Vec::new());
        let open = open_axes(&self.noclip.session, example);
        let has_values = |(name, axis): &&(&str, usize)| example[*name].shape()[*axis] > 0;
        for place @ (name, axis) in open.iter().filter(has_values) {
            let attempts = other_sizes(example, &open, place)?;
            let is_open = attempts
                .iter()
                .any(|inputs| self.noclip.session.check_admits(inputs, None).is_ok());
            if is_open && !self.first_that_runs(&format!("{name}-axis-{axis}"), attempts)? {
                unvaried.push(format!("axis {axis} of {name:?}"));
            }
        }
        Ok(unvaried)
    }

    fn profile_bounds(&mut self, material: &Material) -> Result<AtBounds> {
        let (mut tried, mut problems) = (0, Vec::new());
        for &profile in self.profiles {
            for (name, shapes) in bounds(material, &self.noclip.session, profile) {
                let inputs = with_shapes(self.example, &shapes)?;
                let call = Call::derived(&name, Origin::ProfileBound, inputs, profile);
                tried += 1;
                if self.has_run_alike(&call)? {
                    continue;
                }
                let outcome = self.raw.record(call, false, self.noclip);
                problems.extend(
                    outcome
                        .err()
                        .map(|error| format!("a profile takes {shapes}, but {error:#}")),
                );
            }
        }
        Ok(AtBounds {
            tried,
            problems,
            has_unknown_inputs: self.noclip.tracks().is_err(),
        })
    }

    /// Whether both twins already take a call of the same shapes, in the same profile.
    fn has_run_alike(&self, call: &Call) -> Result<bool> {
        let shapes =
            |call: &Call| anyhow::Ok(Shapes::of(&self.noclip.session.fit(call.inputs()?)?));
        let (wanted, mut lengths) = (shapes(call)?, HashSet::new());
        let heard = self
            .raw
            .calls
            .iter()
            .filter(|it| it.call.profile == call.profile && it.peak > 0.0);
        for recorded in heard.filter(|it| lengths.insert(it.shape)) {
            if shapes(&recorded.call)? == wanted {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Records the first attempt that gives sound audio, in each profile that takes it.
    fn first_that_runs(
        &mut self,
        name: &str,
        attempts: impl IntoIterator<Item = Tensors>,
    ) -> Result<bool> {
        for inputs in attempts {
            let takes = |profile: &&Option<usize>| {
                self.noclip.session.check_admits(&inputs, **profile).is_ok()
            };
            let profiles = Vec::from_iter(self.profiles.iter().filter(takes).copied());
            let mut calls = profiles
                .into_iter()
                .map(|profile| Call::derived(name, Origin::Variation, inputs.clone(), profile));
            if calls.next().is_some_and(|call| self.record_if_sound(call)) {
                for call in calls {
                    self.raw.record(call, false, self.noclip)?;
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A made-up value may be one that the model was never meant for.
    fn record_if_sound(&mut self, call: Call) -> bool {
        let has_run = self.raw.record(call, false, self.noclip).is_ok();
        has_run && self.raw.calls.pop_if(|last| last.peak.is_nan()).is_none()
    }
}
