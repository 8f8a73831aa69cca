//! Decoding signals chunk by chunk.

use super::error::{Classify, Error};
use super::{Audio, Decoder, Latent, Stream};
use crate::audio::Format;
use crate::codec::{Piece, Scheduler, Sequence, StreamState};
use std::sync::Arc;

impl Decoder {
    /// Takes the next chunk of the decoder's own stream, and returns the audio that is now ready.
    ///
    /// The pieces, joined with that of [`flush`](Self::flush), are the audio of the whole signal. A
    /// piece is empty while the decoder waits for the future that it needs.
    /// [`decode`](Self::decode) ends this stream.
    ///
    /// ```no_run
    /// # let chunks: Vec<engine_build::Latent> = Vec::new();
    /// # let play = |_: &[f32]| {};
    /// let mut decoder = engine_build::Decoder::open("engines/out")?;
    /// for chunk in &chunks {
    ///     play(decoder.push(chunk)?.samples());
    /// }
    /// if let Some(rest) = decoder.flush()? {
    ///     play(rest.samples());
    /// }
    /// # Ok::<(), engine_build::Error>(())
    /// ```
    pub fn push(&mut self, chunk: &Latent) -> Result<Audio, Error> {
        self.with_own_stream(|decoder, stream| {
            Ok(decoder.push_each([(stream, chunk)])?.swap_remove(0))
        })
    }

    /// Ends the decoder's own stream, and returns the audio that is still held back, if any is.
    pub fn flush(&mut self) -> Result<Option<Audio>, Error> {
        self.with_own_stream(Self::finish)
    }

    /// Drops the decoder's own stream, and whatever audio it holds.
    pub fn reset(&mut self) {
        self.stream.reset();
    }

    /// Gives each stream its next chunk, and returns the audio that is now ready for each. Where the
    /// engine was built with a batch, streams that need calls of one length share them.
    ///
    /// A chunk that is refused leaves every stream as it was. After any other error, the streams that
    /// [have failed](Stream::has_failed) must be [reset](Stream::reset). The others have taken their
    /// chunks, and their audio comes with their next piece.
    pub fn push_each<'a>(
        &mut self,
        chunks: impl IntoIterator<Item = (&'a mut Stream, &'a Latent)>,
    ) -> Result<Vec<Audio>, Error> {
        let (mut streams, latents): (Vec<_>, Vec<_>) = chunks.into_iter().unzip();
        for (stream, chunk) in streams.iter_mut().zip(&latents) {
            self.check_next(stream, chunk)?;
        }
        let pieces = self.push_apart(&mut streams, &latents)?;
        if pieces.iter().any(Result::is_err) {
            for (stream, piece) in streams.into_iter().zip(&pieces) {
                stream.undelivered = piece.as_ref().ok().cloned();
            }
        }
        pieces.into_iter().collect()
    }

    pub(crate) fn check_next(&self, stream: &mut Stream, chunk: &Latent) -> Result<(), Error> {
        self.own(stream)?
            .check_takes(self.checked(chunk)?)
            .or_else_is(Error::Run)
    }

    /// For chunks that are checked. Only what befalls every stream is an error.
    pub(crate) fn push_apart(
        &mut self,
        streams: &mut [&mut Stream],
        chunks: &[&Latent],
    ) -> Result<Vec<Result<Audio, Error>>, Error> {
        let latents = Vec::from_iter(chunks.iter().map(|chunk| &chunk.0 as &dyn Sequence));
        let mut states = Vec::from_iter(streams.iter_mut().map(|stream| &mut stream.inner));
        let pieces = self.gathered(latents.len(), |inner, each| {
            inner.push(&mut states, &latents, each)
        })?;
        let both = streams.iter_mut().zip(pieces);
        Ok(both
            .map(|(stream, piece)| Ok(stream.with_undelivered(piece?)))
            .collect())
    }

    /// Joins the pieces that `work` gives for each of so many entries.
    pub(super) fn gathered(
        &mut self,
        count: usize,
        work: impl FnOnce(
            &mut Scheduler,
            &mut dyn FnMut(usize, Piece) -> anyhow::Result<()>,
        ) -> anyhow::Result<Vec<anyhow::Result<()>>>,
    ) -> Result<Vec<Result<Audio, Error>>, Error> {
        let (rate, mut all) = (self.sample_rate(), vec![None; count]);
        let outcomes = work(&mut self.inner, &mut |at, piece| {
            Audio::grow(&mut all[at], &piece, rate, 0)
        });
        let nothing = Audio {
            samples: Vec::new(),
            format: Format::new(rate, self.inner.channels()).or_else_is(Error::Run)?,
            stored_as: self.format(),
        };
        let both = outcomes.or_else_is(Error::Run)?.into_iter().zip(all);
        let outcome = |(outcome, audio): (anyhow::Result<()>, Option<Audio>)| {
            outcome
                .map(|()| audio.unwrap_or(nothing.clone()))
                .or_else_is(Error::Run)
        };
        Ok(both.map(outcome).collect())
    }

    /// Ends a stream, and returns the audio that is still held back, if any is. The stream can then
    /// take a new signal.
    pub fn finish(&mut self, stream: &mut Stream) -> Result<Option<Audio>, Error> {
        self.own(stream)?;
        let (rate, mut audio, stream) = (
            self.sample_rate(),
            stream.undelivered.take(),
            &mut stream.inner,
        );
        let flushed = self
            .inner
            .flush(stream, |piece| Audio::grow(&mut audio, &piece, rate, 0));
        flushed.or_else_is(Error::Run)?;
        Ok(audio.filter(|audio| audio.frames() > 0))
    }

    /// The frames that a stream holds back: the future that the decoder and its limiter need. A
    /// decoder with a period also waits until that is complete. It is 0 for one that cannot stream.
    pub fn latency(&self) -> usize {
        let width = self.inner.session.signal_width();
        width.and_then(|_| self.inner.latency()).unwrap_or(0)
    }

    fn own<'s>(&self, stream: &'s mut Stream) -> Result<&'s mut StreamState, Error> {
        match Arc::ptr_eq(&stream.engine, &self.engine.shared) {
            true => Ok(&mut stream.inner),
            false => Err(Error::Input("the stream is another engine's".into())),
        }
    }

    fn with_own_stream<T>(&mut self, work: impl FnOnce(&mut Self, &mut Stream) -> T) -> T {
        let mut stream = std::mem::replace(&mut self.stream, self.engine.stream());
        let result = work(self, &mut stream);
        self.stream = stream;
        result
    }
}
