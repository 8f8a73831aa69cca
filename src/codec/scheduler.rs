//! One caller's use of a decoder or an encoder: its geometry, and how its signals are split.

use super::destination::Destination;
use super::entry::{Entry, Position};
use super::geometry::{Geometry, Lengths, Memory};
use super::planner::{Chunking, Planner, Progress, Window};
use super::session::Session;
use super::shared_model::{ProfileChoice, SharedModel};
use super::signal::Signal;
use super::step_planner::StepPlanner;
use crate::artifacts::{CodecSpec, Kind, MOST_LATENTS};
use crate::backend::{Backend, Runnable, Sizing};
use crate::limiter::state;
use crate::passes::step::OPEN_END;
use crate::refusal::Refusal;
use anyhow::{Result, ensure};
use std::sync::Arc;

pub struct Scheduler {
    /// That of the last whole signal, whose memory on a GPU the next one takes.
    spare: Position,
    pub session: Session,
    pub spec: CodecSpec,
    pub kind: Kind,
    pub chunking: Chunking,
    /// For refusals, if its signals cannot be split.
    why_one_call: Arc<str>,
    /// On the model's step graph, if it has one.
    pub(super) stepper: Option<Box<Self>>,
}

const FORGETS_ITS_GAIN: &str = "it carries state from call to call and its limiter does not, so its gain would step at every seam; build it with `--streaming`";

/// The cause, and what the user can do about it.
pub fn why_not_windowed(spec: &CodecSpec, kind: Kind) -> String {
    match (
        spec.reading(kind).and_then(|it| it.why_unbounded.as_ref()),
        kind,
    ) {
        (Some(why), Kind::Dec) => format!(
            "it is not windowed: {why}. Export it with state, or build it with `--context PAST,FUTURE` to accept approximate windows"
        ),
        (Some(why), Kind::Enc) => {
            format!("it is not windowed: {why}. Export it with state, or split the audio")
        }
        (None, _) => "it is not windowed, as its recipe says".into(),
    }
}

/// The profiles for a graph that has none.
pub fn sizing(spec: &CodecSpec, kind: Kind) -> Sizing<'static> {
    let steps = spec.recipe.steps_per_latent(kind) as usize;
    Sizing::Lengths([1, spec.codec.window, MOST_LATENTS].map(|latents| latents * steps))
}

impl Scheduler {
    pub fn new(
        model: Arc<SharedModel>,
        spec: &CodecSpec,
        kind: Kind,
        chunking: Chunking,
    ) -> Result<Self> {
        let mut session = Session::new(model, spec.params().ceiling)?;
        session.limiter_start = state::exact_start(&spec.params()).to_bits() as i32;
        if kind == Kind::Dec {
            let tracks = session
                .model
                .tracks(&spec.recipe.decoder.contract, &spec.codec);
            session.tracks = tracks.map(Arc::new);
        }
        let why_one_call = match session.has_own_state() && spec.codec.windowed {
            true => FORGETS_ITS_GAIN.into(),
            false => why_not_windowed(spec, kind).into(),
        };
        Ok(Self {
            session,
            spec: spec.clone(),
            kind,
            chunking,
            spare: Position::default(),
            why_one_call,
            stepper: None,
        })
    }

    /// On a model of its own.
    pub fn open(
        backend: &dyn Backend,
        model: &Runnable,
        (spec, kind): (&CodecSpec, Kind),
        sizing: Sizing,
    ) -> Result<Self> {
        Self::new(
            SharedModel::load(backend, model, sizing)?,
            spec,
            kind,
            Chunking::Windows,
        )
    }

    /// The steps of its input that make one latent.
    pub(super) fn steps_per_latent(&self) -> usize {
        match self.kind {
            Kind::Enc => self.spec.codec.samples_per_latent,
            Kind::Dec => 1,
        }
    }

    pub fn geometry(&self, profile_choice: ProfileChoice) -> Result<Geometry> {
        let step = if self.kind == Kind::Dec {
            self.spec.codec.length_step
        } else {
            1
        };
        let lengths = self
            .session
            .lengths(profile_choice, self.steps_per_latent(), step)?;
        let mut geometry =
            Geometry::stated(&self.spec.codec, &self.spec.params(), self.kind, lengths);
        if let Some(audio) = self.session.model.audio_size.get() {
            (geometry.hop, geometry.extra_frames) = (audio.hop, audio.extra_frames);
        }
        if let Some(steps) = &self.session.steps {
            let most = steps.longest_signal.unwrap_or(OPEN_END as usize - 1);
            geometry.lengths = Lengths::between(steps.shortest_signal, most, step);
            geometry.memory = Memory::State;
        } else if self.session.has_own_state() {
            geometry.memory = if self.forgets_its_gain() {
                Memory::Whole
            } else {
                Memory::State
            };
        }
        Ok(geometry)
    }

    /// For whole signals.
    pub fn planner(&self, profile_choice: ProfileChoice) -> Result<Planner> {
        let (codec, mut geometry) = (&self.spec.codec, self.geometry(profile_choice)?);
        match self.chunking {
            Chunking::Chunks(chunk) if self.kind == Kind::Dec => {
                return self.stream_planner(Some(chunk));
            }
            _ if self.session.steps.is_some() => return self.stream_planner(None),
            Chunking::OneCall => geometry.memory = Memory::Whole,
            _ if !codec.windowed => geometry.memory = Memory::Whole,
            _ => {}
        }
        let is_forced = geometry.memory == Memory::Whole && self.chunking != Chunking::OneCall;
        let mut planner = Planner::new(geometry, codec.window, codec.overlap(self.kind));
        planner.why_one_call = is_forced.then(|| self.why_one_call.clone());
        Ok(planner)
    }

    pub(super) fn stream_planner(&self, chunk: Option<usize>) -> Result<Planner> {
        let geometry = self.geometry(None)?;
        if let Some(steps) = self.session.steps.clone() {
            let usual = match self.chunking {
                Chunking::Chunks(latents) => Some(latents),
                _ => None,
            };
            return Ok(Planner::for_steps(
                geometry,
                StepPlanner { steps, usual },
                chunk,
            ));
        }
        let why = if self.forgets_its_gain() {
            FORGETS_ITS_GAIN
        } else {
            &self.why_one_call
        };
        ensure!(
            geometry.memory != Memory::Whole,
            Refusal(format!("this decoder cannot stream, since {why}"))
        );
        Ok(Planner::for_streams(
            geometry,
            self.spec.codec.window,
            self.may_limit(),
            chunk,
        ))
    }

    /// The calls of a whole signal.
    pub fn windows(&self, length: usize, profile_choice: ProfileChoice) -> Result<Vec<Window>> {
        Ok(self.planner(profile_choice)?.windows(length)?)
    }

    /// A noclip decoder emits floats, whatever its twin does.
    fn may_limit(&self) -> bool {
        self.kind == Kind::Dec && self.format() == self.spec.output().format
    }

    /// Such a decoder's limiter would start anew at each call.
    fn forgets_its_gain(&self) -> bool {
        self.session.has_own_state()
            && self.may_limit()
            && !self.spec.params().streaming
            && !self.session.is_streaming()
            && !self.session.ceiling.is_off()
    }

    /// A whole signal is a stream that has ended, and a single one is a batch of one.
    pub(super) fn run_one(
        &mut self,
        signal: Signal,
        profile_choice: ProfileChoice,
        to: &mut Destination,
    ) -> Result<()> {
        let length = signal.length().div_ceil(self.steps_per_latent());
        if let Some(stepper) = self
            .stepper_for([length].into_iter())
            .filter(|_| profile_choice.is_none())
        {
            return stepper.run_one(signal, None, to);
        }
        let mut position = std::mem::take(&mut self.spare);
        position.reset();
        let mut entries = [Entry::whole(signal, &mut position)];
        let ran = self.run_whole(&mut entries, profile_choice, to);
        let [Entry { outcome, .. }] = entries;
        self.spare = position;
        ran.and(outcome)
    }

    /// Gives each signal's outcome. Only what befalls them all is an error.
    pub(super) fn run_each(
        &mut self,
        signals: &[Signal],
        to: &mut Destination,
    ) -> Result<Vec<Result<()>>> {
        if let Some(stepper) = self.stepper_for(signals.iter().map(|it| it.length())) {
            return stepper.run_each(signals, to);
        }
        let mut positions = Vec::from_iter(signals.iter().map(|_| Position::default()));
        let both = signals.iter().zip(&mut positions);
        let mut entries =
            Vec::from_iter(both.map(|(&signal, position)| Entry::whole(signal, position)));
        self.run_whole(&mut entries, None, to)?;
        Ok(entries.into_iter().map(|entry| entry.outcome).collect())
    }

    fn run_whole(
        &mut self,
        entries: &mut [Entry],
        profile_choice: ProfileChoice,
        to: &mut Destination,
    ) -> Result<()> {
        let steps = self.steps_per_latent();
        let size = |entry: &Entry| [entry.signal.width(), entry.signal.length().div_ceil(steps)];
        let Some([width, longest]) = entries.iter().map(size).max_by_key(|[_, length]| *length)
        else {
            return Ok(());
        };
        let planner = self.planner(profile_choice)?;
        let calls = planner
            .calls(Progress::default(), longest)
            .map(|call| call.span.len());
        let widest = calls
            .max()
            .filter(|_| planner.steps.is_none())
            .filter(|&widest| widest < longest && planner.geometry.lengths.takes(widest));
        if let Some(widest) = widest {
            self.session
                .expect([width, widest * steps], profile_choice)?;
        }
        let widest_profile = || {
            (self.chunking == Chunking::OneCall && planner.steps.is_none())
                .then(|| self.session.last_taking(longest * steps))?
        };
        self.run(
            entries,
            &planner,
            profile_choice.or_else(widest_profile),
            to,
        )
    }
}
