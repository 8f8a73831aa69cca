//! Calls that several signals share. Each one's state stays where the model runs.

use super::destination::Destination;
use super::entry::{Entry, ends_all_work};
use super::planner::{Call, Planner};
use super::scheduler::Scheduler;
use super::shared_model::ProfileChoice;
use super::signal::Signal;
use crate::backend::{Tensor, Tensors};
use crate::inspect::contract::Size;
use crate::onnx::DataType;
use crate::passes::noise::KEY_INPUT;
use crate::passes::step::{END_INPUT, POSITION_INPUT};
use anyhow::{Result, anyhow};

/// Entries by their places, in rising order, each with its next call.
type Batch = Vec<(usize, Call)>;

impl Scheduler {
    /// The narrowest call goes first, so that entries meet at their full windows.
    pub(super) fn next_batch(&mut self, entries: &[Entry], planner: &Planner) -> Option<Batch> {
        let due = entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.goes_alone);
        let mut batch =
            Batch::from_iter(due.filter_map(|(at, entry)| Some((at, entry.next(planner, 1)?))));
        // A signal that has ended can take a step of any length, so it goes along with the longest.
        let goes_along = |at: usize| planner.steps.is_some() && entries[at].has_ended;
        let urgency = |(at, call): &&(usize, Call)| match goes_along(*at) {
            true => usize::MAX - call.span.len(),
            false => call.span.len(),
        };
        let (first, latents) = batch
            .iter()
            .min_by_key(urgency)
            .map(|(at, call)| (*at, call.span.len()))?;
        // Only a call of its own gives a signal the state that it starts with.
        let brings_state = |at: usize| {
            let (entry, mut states) = (&entries[at], self.session.state_pairs());
            entry.position.emitted == 0
                && states.any(|(input, _)| entry.signal.held().contains_key(&input.name))
        };
        let is_alike = |at: usize| {
            at == first
                || !brings_state(first)
                    && !brings_state(at)
                    && self.can_share(entries[first].signal, entries[at].signal)
        };
        batch.retain_mut(|(at, call)| {
            let (entry, steps) = (&entries[*at], planner.steps.as_ref());
            let so_far = (entry.length(1), entry.has_ended);
            if let Some(step) =
                steps.and_then(|it| it.of_length(entry.position.progress, latents, so_far))
            {
                *call = step;
            }
            call.span.len() == latents && is_alike(*at)
        });
        batch.truncate(self.batch_for(Some(latents)).ok()?);
        if !self.fills_batches() && batch.len() < self.batch_for(Some(latents)).ok()? {
            batch.truncate(1 << batch.len().ilog2());
        }
        Some(batch)
    }

    /// A batch is a power of two or the largest, so that there are few shapes. A step on a GPU costs
    /// little more with idle rows, so those fill it. Any other is cut down.
    fn fills_batches(&mut self) -> bool {
        self.session.steps.is_some() && self.session.runner.device().is_some()
    }

    /// The most signals that share a call: of any length, or of so many latents.
    pub(super) fn batch_for(&self, latents: Option<usize>) -> Result<usize> {
        let reading = self.spec.reading(self.kind);
        let most = match reading.is_some_and(|it| it.why_no_batch.is_some()) {
            true => 1,
            false => self.session.most_batch(&self.tracks()?.timed[0], latents),
        };
        Ok(most.min(self.session.seeds().unwrap_or(most)))
    }

    /// None for an input that a whole batch shares.
    fn batch_axis(&self, input: &str) -> Option<usize> {
        let tracks = self.tracks().ok()?;
        match tracks
            .timed
            .iter()
            .chain(&tracks.held)
            .find(|track| track.name == input)
        {
            Some(track) => track.sizes.iter().position(|size| *size == Size::Batch),
            None => self
                .session
                .batched_inputs()
                .find(|it| it.name == input)
                .map(|_| 0),
        }
    }

    fn can_share(&self, a: Signal, b: Signal) -> bool {
        let is_alike =
            |(name, value): (&String, &Tensor)| match (b.held().get(name), self.batch_axis(name)) {
                (Some(other), Some(_)) => other.shape() == value.shape(),
                (other, _) => other == Some(value),
            };
        let timed = self
            .tracks()
            .into_iter()
            .flat_map(|tracks| &tracks.timed)
            .map(|track| &track.name);
        let mut own = timed.chain(self.session.state_pairs().map(|(input, _)| &input.name));
        a.width() == b.width()
            && a.held().iter().all(is_alike)
            && own.all(|name| self.batch_axis(name).is_some())
    }

    /// After a failure its entries go on alone, which shows whose it was.
    pub(super) fn run_batch(
        &mut self,
        entries: &mut [Entry],
        batch: &Batch,
        how: (&Planner, ProfileChoice),
        to: &mut Destination,
    ) -> Result<()> {
        if let [(at, _)] = batch[..] {
            let outcome = self.call_alone((at, &mut entries[at]), how, to, 1);
            return entries[at].settle(outcome);
        }
        let changes = Vec::from_iter(
            batch
                .iter()
                .map(|(at, _)| entries[*at].position.state.changes()),
        );
        let audio = match self.call_together(entries, batch) {
            Ok(audio) => audio,
            Err(error) if ends_all_work(&error) => return Err(error),
            Err(error) => {
                log::debug!("a batch of {} failed: {error:#}", batch.len());
                for ((at, _), changes) in batch.iter().zip(changes) {
                    let entry = &mut entries[*at];
                    entry.goes_alone = true;
                    // Its call cannot be made again once its state has moved on.
                    if self.session.has_own_state() && entry.position.state.changes() != changes {
                        entry.outcome = Err(anyhow!("{error:#}"));
                    }
                }
                return Ok(());
            }
        };
        to.ran(&mut self.session)?;
        for (row, (at, call)) in batch.iter().enumerate() {
            let position = &mut *entries[*at].position;
            let mut deliver = || {
                let own = audio.part(0, row..row + 1);
                let [keep, held] = self.advance(position, call, own.shape())?;
                to.add(&mut self.session, *at, &own, keep)?;
                self.deliver_held(*at, position, held, to)
            };
            let outcome = deliver();
            entries[*at].settle(outcome)?;
        }
        Ok(())
    }

    /// Returns the audio, with a row for each entry and any idle ones after those.
    fn call_together(&mut self, entries: &mut [Entry], batch: &Batch) -> Result<Tensor> {
        let (mut each, mut keys) = (Vec::new(), Vec::new());
        for (at, call) in batch {
            let entry = &mut entries[*at];
            self.start_call(entry.position);
            let mut inputs = entry.stretch(call, 1).to_inputs(self.tracks()?)?;
            for (name, value) in [POSITION_INPUT, END_INPUT].into_iter().zip(call.place()?) {
                inputs.insert(
                    name.into(),
                    Tensor::from_bytes(DataType::I32, &[1], &value.to_ne_bytes())?,
                );
            }
            each.push(self.session.fit_without_state(inputs)?);
            keys.push(entry.position.noise_key(self.spec.seed, call.span.start));
        }
        let rows = match self.fills_batches() {
            true => batch.len().next_power_of_two().min(self.most_batch()?),
            false => batch.len(),
        };
        let join = |(name, first): (&String, &Tensor)| {
            let all = Vec::from_iter(
                each.iter()
                    .cycle()
                    .take(rows)
                    .map(|inputs: &Tensors| &inputs[name]),
            );
            let joined = self
                .batch_axis(name)
                .map_or(Ok(first.clone()), |axis| Tensor::joined(&all, axis));
            Ok((name.clone(), joined?))
        };
        let inputs = each[0].iter().map(join).collect::<Result<_>>()?;
        let inputs = self.with_noise_keys(inputs, keys)?;
        let is_in_it = |(at, _): &(usize, _)| batch.iter().any(|(own, _)| own == at);
        let members = entries.iter_mut().enumerate().filter(is_in_it);
        let mut states = Vec::from_iter(members.map(|(_, entry)| &mut entry.position.state));
        let audio = self.session.run_rows(&inputs, rows, &mut states)?;
        let shape = audio.shape();
        anyhow::ensure!(
            shape.first() == Some(&rows),
            "a batch of {rows} gave audio of shape {shape:?}"
        );
        Ok(audio)
    }

    pub(super) fn with_noise_keys(
        &self,
        mut inputs: Tensors,
        mut keys: Vec<[i32; 2]>,
    ) -> Result<Tensors> {
        if let Some(rows) = self.session.seeds() {
            keys.resize(rows, [0; 2]);
            let keys = Tensor::from_bytes(DataType::I32, &[rows, 2], bytemuck::cast_slice(&keys))?;
            inputs.insert(KEY_INPUT.into(), keys);
        }
        Ok(inputs)
    }
}
