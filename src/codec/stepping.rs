//! Which signals go through a model's step graph.

use super::planner::{Chunking, Progress};
use super::scheduler::Scheduler;
use super::shared_model::SharedModel;
use anyhow::Result;
use std::sync::Arc;

impl Scheduler {
    /// Streams then go through `model`, the step graph of this one's.
    pub fn with_steps(mut self, model: Option<Arc<SharedModel>>) -> Result<Self> {
        let stepper = model.map(|model| Self::new(model, &self.spec, self.kind, self.chunking));
        self.stepper = stepper.transpose()?.map(Box::new);
        Ok(self)
    }

    /// With this one's settings.
    pub(super) fn stepper(&mut self) -> Option<&mut Self> {
        let stepper = self.stepper.as_deref_mut()?;
        stepper.session.cancel.clone_from(&self.session.cancel);
        stepper.session.ceiling = self.session.ceiling;
        (stepper.spec.seed, stepper.chunking) = (self.spec.seed, self.chunking);
        Some(stepper)
    }

    /// The same, if whole signals of these lengths should take steps: where they come in chunks,
    /// where one call cannot hold one, and where only steps let them share their calls.
    pub(super) fn stepper_for(
        &mut self,
        lengths: impl Iterator<Item = usize> + Clone,
    ) -> Option<&mut Self> {
        let stepper = self.stepper.as_ref()?;
        let shortest = stepper.session.steps.as_ref()?.shortest_signal;
        let can_share = stepper.most_batch().is_ok_and(|most| most > 1)
            && lengths.clone().all(|it| it >= shortest);
        let planner = self.planner(None).ok()?;
        let is_too_long = |length| {
            length > planner.full_width() && planner.check(Progress::default(), length).is_err()
        };
        let is_better = match self.chunking {
            Chunking::OneCall => false,
            Chunking::Chunks(_) => true,
            Chunking::Windows => {
                can_share && lengths.clone().min() != lengths.clone().max() || { lengths }
                    .any(is_too_long)
            }
        };
        self.stepper().filter(|_| is_better)
    }
}
