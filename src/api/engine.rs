//! A model that is loaded once, and shared.

use super::error::{Classify, Error};
use crate::artifacts::{CodecSpec, Context, Member, Outputs};
use crate::codec::{Chunking, Models, SharedModel};
use std::fmt;
use std::sync::Arc;

/// A decoder's or an encoder's weights, loaded once. It is `Sync`, and its clones share them.
///
/// Each thread that runs it takes a [`Decoder`](crate::Decoder) or an [`Encoder`](crate::Encoder)
/// of its own, and on a GPU those run at the same time.
///
/// ```no_run
/// use engine_build::{Latent, Open, Runtime};
///
/// # let latents: Vec<Latent> = Vec::new();
/// let engine = Open::new().runtime(Runtime::default().device(1)).engine("engines/out")?;
/// std::thread::scope(|scope| {
///     for latent in &latents {
///         scope.spawn(|| engine.decoder()?.decode(latent));
///     }
/// });
/// # Ok::<(), engine_build::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(super) shared: Arc<SharedModel>,
    /// The step graph of `shared`, unless that is one itself.
    pub(super) steps: Option<Arc<SharedModel>>,
    pub(crate) spec: CodecSpec,
    pub(super) chunking: Chunking,
    pub(super) member: Member,

    /// With the files that it was read or made from.
    pub(super) outputs: Outputs,
    name: String,
    backend: String,
    notes: Vec<String>,
    runs_engine: bool,
    fallback_reason: Option<String>,
}

impl Engine {
    pub(super) fn load(
        models: &Models,
        member: Member,
        (chunking, may_stream): (Chunking, bool),
        outputs: &Outputs,
    ) -> Result<Self, Error> {
        let outputs = outputs.clone().reading(models.files());
        let outputs = outputs.or_else_is(Error::Input)?;
        // Each has weights of its own, so only those are loaded that may run.
        let is_windowed = models.spec.codec.context(member.kind()) != Some(Context::Unbounded);
        let (own, steps) = match (models.steps_of(member), chunking) {
            (Some(steps), Chunking::Chunks(_)) => (steps, None),
            (steps, _) => (member, steps.filter(|_| may_stream || !is_windowed)),
        };
        let load = |member| models.load(member).or_else_is(Error::Run);
        let (shared, steps) = (load(own)?, steps.map(load).transpose()?);
        if models.spec.seed.is_some() && shared.seeds().is_none() {
            let problem = format!(
                "a seed would have no effect: {} has no noise that takes one",
                models.name
            );
            return Err(Error::Input(problem.into()));
        }
        Ok(Self {
            outputs,
            shared,
            steps,
            spec: models.spec.clone(),
            chunking,
            member,

            name: models.name.clone(),
            backend: models.backend.name(),
            notes: models.backend.take_notes(),
            runs_engine: models.backend.runs_engines(),
            fallback_reason: models.backend.fallback_reason().map(String::from),
        })
    }

    /// The codec with its precision and form, or else its file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What runs it, in words.
    pub fn backend(&self) -> &str {
        &self.backend
    }

    /// How what runs differs from what was given, as where the CPU simulates a 16-bit type.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Of the audio, in hertz.
    pub fn sample_rate(&self) -> u32 {
        self.spec.params().sample_rate()
    }

    /// False if it runs a graph on the CPU.
    pub fn runs_engine(&self) -> bool {
        self.runs_engine
    }

    /// Why it runs on the CPU, unless it runs on a GPU or the CPU was asked for.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback_reason.as_deref()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Engine")
            .field("sample_rate", &self.sample_rate())
            .field("runs_engine", &self.runs_engine)
            .finish_non_exhaustive()
    }
}

/// What a decoder and an encoder have in common.
macro_rules! on_an_engine {
    ($name:ident) => {
        impl $name {
            /// Makes its calls end with [`Error::Cancelled`] once `cancel` is cancelled. On a GPU
            /// a window that has started still finishes. A new signal makes it usable again.
            pub fn set_cancel(&mut self, cancel: crate::Cancel) {
                self.inner.session.cancel = cancel;
            }

            /// What it runs on, which others can share.
            pub fn engine(&self) -> &Engine {
                &self.engine
            }

            /// Of the audio, in hertz.
            pub fn sample_rate(&self) -> u32 {
                self.engine.sample_rate()
            }

            /// False if it runs a graph on the CPU.
            pub fn runs_engine(&self) -> bool {
                self.engine.runs_engine()
            }

            /// Why it runs on the CPU, unless it runs on a GPU or the CPU was asked for.
            pub fn fallback_reason(&self) -> Option<&str> {
                self.engine.fallback_reason()
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.debug_tuple(stringify!($name))
                    .field(&self.engine)
                    .finish()
            }
        }
    };
}
pub(super) use on_an_engine;
