//! The scheduler on random geometries, against one call. The model is arithmetic on small whole
//! numbers, so nothing may differ at all.

use super::*;
use crate::artifacts::Context;
use crate::backend::Tensor;
use crate::backend::host::Compute;
use crate::backend::runner::{Binding, Interface, dims_from};
use crate::cancel::Cancel;
use crate::refusal::Refusal;
use crate::time::Reach;
use proptest::prelude::*;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

/// A latent of this value makes its call fail.
const POISON: f32 = -1.0;

#[derive(Clone, Copy, Debug)]
struct Shape {
    hop: usize,
    extra_frames: isize,
    reach: Reach,
    step: usize,
    has_state: bool,
}

impl Shape {
    /// Each frame weighs every latent in its reach, and knows its place in the period. With state it
    /// is the sum so far. Returns that sum too.
    fn audio(self, latents: &[f32], mut sum: f32) -> (Vec<f32>, f32) {
        let Reach {
            past,
            future,
            period,
        } = self.reach;
        let value = |at: usize| {
            sum += latents[at];
            let near = at.saturating_sub(past)..latents.len().min(at + future + 1);
            let weighed = near.map(|other| (1.0 + latents[other]) * (1 + other + past - at) as f32);
            if self.has_state {
                sum
            } else {
                weighed.sum::<f32>() + (at % period) as f32
            }
        };
        let values = Vec::from_iter((0..latents.len()).map(value));
        let frames = 0..(latents.len() * self.hop).saturating_add_signed(self.extra_frames);
        let frame =
            |at: usize| values[(at / self.hop).min(values.len() - 1)] + (at % self.hop) as f32;
        (frames.map(frame).collect(), sum)
    }
}

struct Arithmetic(Shape, Interface);

impl Compute for Arithmetic {
    fn interface(&self) -> &Interface {
        &self.1
    }

    fn compute(
        &self,
        _: usize,
        inputs: &[Cow<Tensor>],
        _: &Cancel,
    ) -> anyhow::Result<(Vec<Tensor>, Duration)> {
        let values = |at: usize| {
            inputs
                .get(at)
                .map(|input| input.clone().into_owned().into_values())
        };
        let (&[batch, _, length], latents) = (inputs[0].shape(), values(0).unwrap()) else {
            unreachable!()
        };
        assert_eq!(length % self.0.step, 0);
        anyhow::ensure!(!latents.contains(&POISON), "poisoned");
        let rows = latents
            .chunks(length)
            .zip(values(1).unwrap_or(vec![0.0; batch]));
        let (audio, sums): (Vec<_>, Vec<_>) = rows.map(|(row, sum)| self.0.audio(row, sum)).unzip();
        let audio = Tensor::from_f32(&[batch, audio[0].len(), 1], audio.concat())?;
        let outputs = [audio, Tensor::from_f32(&[batch, 1], sums)?];
        Ok((outputs[..inputs.len()].to_vec(), Duration::ZERO))
    }
}

fn scheduler(shape: Shape, [least, most, batch]: [usize; 3], window: usize) -> Scheduler {
    let binding = |name: &str, sizes: &[i64]| Binding {
        name: name.into(),
        data_type: DataType::F32,
        dims: dims_from(sizes),
    };
    let count = 1 + usize::from(shape.has_state);
    let inputs = [binding("latent", &[-1, 1, -1]), binding("sum", &[-1, 1])];
    let outputs = [
        binding("audio", &[-1, -1, 1]),
        binding("next_sum", &[-1, 1]),
    ];
    let [min, max] = [(1, least), (batch, most)]
        .map(|(batch, length)| format!("latent:{batch}x1x{length}").parse().unwrap());
    let profile = Profile {
        min,
        opt: Default::default(),
        max,
    };
    let interface = Interface::new(
        inputs[..count].into(),
        outputs[..count].into(),
        vec![profile],
    );
    let model = SharedModel::of(Arc::new(Arithmetic(shape, interface.unwrap())));
    let codec = Codec {
        channels: 1,
        samples_per_latent: shape.hop,
        length_step: shape.step,
        window,
        decoder_context: Some(Context::Bounded(shape.reach)),
        ..Codec::default()
    };
    Scheduler::new(
        model,
        &spec_of(codec, &Default::default()),
        Kind::Dec,
        Chunking::Windows,
    )
    .unwrap()
}

fn shapes() -> impl Strategy<Value = Shape> {
    let hops = prop::sample::select(vec![64, 160, 240, 448]);
    (
        hops,
        -20..20isize,
        0..12usize,
        1..12usize,
        1..4usize,
        1..4usize,
        any::<bool>(),
    )
        .prop_map(
            |(hop, extra, past, future, period, step, has_state)| Shape {
                hop,
                extra_frames: if has_state { 0 } else { extra },
                reach: Reach {
                    past,
                    future,
                    period,
                },
                step,
                has_state,
            },
        )
}

fn signal(length: usize, seed: usize) -> Latent {
    Latent::of(ndarray::Array2::from_shape_fn((1, length), |(_, at)| {
        ((at * at + seed) % 7) as f32
    }))
}

/// Each signal's audio, or its error, as streams that get chunks of these sizes together.
fn pushed(
    decoder: &mut Scheduler,
    signals: &[Latent],
    sizes: &[usize],
) -> Vec<anyhow::Result<Vec<f32>>> {
    let mut streams = Vec::from_iter(signals.iter().map(|_| StreamState::default()));
    let (mut audio, mut start) = (vec![Vec::new(); signals.len()], 0);
    for size in sizes.iter().cycle() {
        let due = streams.iter_mut().zip(signals).enumerate();
        let due =
            due.filter(|(_, (stream, signal))| start < signal.length() && !stream.has_failed());
        let chunk = |signal: &Latent| {
            Latent::copy_of(signal, start..signal.length().min(start + size)).unwrap()
        };
        let (places, (mut streams, chunks)): (Vec<_>, (Vec<_>, Vec<_>)) = due
            .map(|(at, (stream, signal))| (at, (stream, chunk(signal))))
            .unzip();
        if places.is_empty() {
            break;
        }
        let chunks = Vec::from_iter(chunks.iter().map(|chunk| chunk as &dyn Sequence));
        decoder
            .push(&mut streams, &chunks, |at, piece| {
                piece.append(&mut audio[places[at]], 1.0)
            })
            .unwrap();
        start += size;
    }
    let finish = |(mut stream, mut audio): (StreamState, Vec<f32>)| {
        decoder
            .flush(&mut stream, |piece| piece.append(&mut audio, 1.0))
            .map(|()| audio)
    };
    streams.into_iter().zip(audio).map(finish).collect()
}

fn together(decoder: &mut Scheduler, signals: &[Latent]) -> Vec<anyhow::Result<Vec<f32>>> {
    let latents = Vec::from_iter(signals.iter().map(|signal| signal as &dyn Sequence));
    let mut audio = vec![Vec::new(); signals.len()];
    let outcomes = decoder.decode_each(&latents, |at, piece| piece.append(&mut audio[at], 1.0));
    let both = outcomes.unwrap().into_iter().zip(audio);
    both.map(|(outcome, audio)| outcome.map(|()| audio))
        .collect()
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn any_split_gives_the_audio_of_one_call_or_names_lengths_that_do(
        shape in shapes(), least in 1..20usize, window in 4..90usize, batch in 1..6usize,
        is_fixed in prop::bool::weighted(0.2), lengths in prop::collection::vec(1..300usize, 1..5),
        sizes in prop::collection::vec(1..40usize, 1..4), is_poisoned in any::<bool>(),
    ) {
        let (least, most) = if is_fixed { (96, 96) } else { (least, 150) };
        let mut decoder = scheduler(shape, [least, most, batch], window);
        let mut signals = Vec::from_iter(lengths.iter().enumerate().map(|(seed, &length)| signal(length, seed)));
        if is_poisoned {
            signals[0].values[[0, lengths[0] / 2]] = POISON;
        }
        let mut ways = vec![together(&mut decoder, &signals), pushed(&mut decoder, &signals, &sizes)];
        for chunking in [Chunking::Chunks(sizes[0]), Chunking::Windows] {
            decoder.chunking = chunking;
            ways.push(signals.iter().map(|signal| decoded(&mut decoder, signal)).collect());
        }
        for (at, outcome) in ways.into_iter().flat_map(|way| way.into_iter().enumerate()) {
            let length = lengths[at];
            match outcome {
                _ if is_poisoned && at == 0 => prop_assert!(outcome.is_err()),
                Ok(audio) => {
                    prop_assert!(audio == shape.audio(signals[at].values.as_slice().unwrap(), 0.0).0);
                    prop_assert_eq!(decoder.audio_shape(1, length).unwrap(), [audio.len(), 1]);
                }
                Err(error) => {
                    let must_work = !is_fixed && length >= least && length % shape.step == 0;
                    prop_assert!(!must_work && error.is::<Refusal>(), "{length}: {error:#}");
                    let nearest = error.to_string().rsplit(' ').next().unwrap().parse().unwrap();
                    prop_assert!(decoded(&mut decoder, &signal(nearest, 0)).is_ok(), "{error:#}");
                }
            }
        }
    }
}
