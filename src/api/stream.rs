//! What one signal needs between its chunks.

use super::{Audio, Engine};
use crate::codec::{SharedModel, StreamState};
use std::sync::Arc;

/// One signal that arrives in chunks: the latents that it still needs, or the decoder's state. Any
/// [`Decoder`](crate::Decoder) of its engine can take it further. It is `Send`.
///
/// ```no_run
/// # let chunk = || engine_build::Latent::new(256, vec![0.0; 256]);
/// # let chunks = [chunk()?, chunk()?];
/// let engine = engine_build::Engine::open("built")?;
/// let (mut decoder, mut first, mut second) = (engine.decoder()?, engine.stream(), engine.stream());
/// let pieces = decoder.push_each([(&mut first, &chunks[0]), (&mut second, &chunks[1])])?;
/// let rest = decoder.finish(&mut first)?;
/// # Ok::<(), engine_build::Error>(())
/// ```
pub struct Stream {
    pub(crate) inner: StreamState,
    /// Audio that was ready when another stream of its call failed.
    pub(super) undelivered: Option<Audio>,
    pub(super) engine: Arc<SharedModel>,
}

impl Engine {
    /// A new stream, which holds nothing until its first chunk.
    pub fn stream(&self) -> Stream {
        Stream {
            inner: StreamState::default(),
            undelivered: None,
            engine: self.shared.clone(),
        }
    }
}

impl Stream {
    /// Drops whatever it holds. The next chunk starts a new signal.
    pub fn reset(&mut self) {
        self.inner.reset();
        self.undelivered = None;
    }

    pub(super) fn with_undelivered(&mut self, mut piece: Audio) -> Audio {
        if let Some(earlier) = self.undelivered.take() {
            piece.samples.splice(..0, earlier.samples);
        }
        piece
    }

    /// Whether it has lost audio, and so takes no chunk until it is reset.
    pub fn has_failed(&self) -> bool {
        self.inner.has_failed()
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("Stream").finish_non_exhaustive()
    }
}
