//! Many streams on a step engine.

use super::rig::{Rig, latent};
use engine_build::{Decoder, Latent, Stream};
use rand::{RngExt, SeedableRng};

const CHUNK: usize = 4;
const SLOTS: usize = 16;

struct Caller {
    latent: Latent,
    stream: Stream,
    taken: usize,
    audio: Vec<f32>,
}

impl Caller {
    fn next_chunk(&mut self) -> Latent {
        let start = self.taken;
        self.taken = self.latent.length().min(start + CHUNK);
        self.latent.steps(start..self.taken).unwrap()
    }
}

fn callers(decoder: &Decoder, lengths: impl Iterator<Item = usize>) -> Vec<Caller> {
    let caller = |(seed, length)| Caller {
        latent: latent(decoder, length, seed),
        stream: decoder.engine().stream(),
        taken: 0,
        audio: Vec::new(),
    };
    (0..).zip(lengths).map(caller).collect()
}

fn push_to_all(decoder: &mut Decoder, callers: &mut [Caller]) {
    let chunks = Vec::from_iter(callers.iter_mut().map(Caller::next_chunk));
    let streams = callers.iter_mut().map(|caller| &mut caller.stream);
    let pieces = decoder.push_each(streams.zip(&chunks)).unwrap();
    for (caller, piece) in callers.iter_mut().zip(pieces) {
        caller.audio.extend(piece.samples());
    }
}

pub fn streams_that_come_and_go_each_get_their_own_audio(rig: &Rig) {
    let mut random = rand::rngs::ChaCha8Rng::seed_from_u64(0);
    let (mut decoder, mut cpu) = (rig.decoder("stepped"), rig.cpu_decoder("stepped"));
    let lengths = Vec::from_iter((0..64).map(|_| random.random_range(1..30)));
    let (mut waiting, mut active) = (callers(&decoder, lengths.into_iter()), Vec::new());
    while !(waiting.is_empty() && active.is_empty()) {
        let room = (SLOTS - active.len()).min(waiting.len());
        active.extend(waiting.drain(..random.random_range(0..=room)));
        push_to_all(&mut decoder, &mut active);
        for mut caller in active.extract_if(.., |it| it.taken == it.latent.length()) {
            let rest = decoder.finish(&mut caller.stream).unwrap().unwrap();
            caller.audio.extend(rest.samples());
            let alone = cpu.decode(&caller.latent).unwrap();
            let steps =
                crate::support::largest_difference(&caller.audio, alone.samples()) * 32767.0;
            assert!(
                steps <= 1.01 || !rig.is_on_doubles() && steps < 100.0,
                "{steps} steps apart"
            );
        }
    }
}

pub fn a_step_is_one_replay_and_its_state_stays_on_the_device(rig: &Rig) {
    let mut decoder = rig.decoder("stepped");
    decoder.warm_up().unwrap();
    for count in [1, 3, 13, SLOTS] {
        let mut active = callers(&decoder, std::iter::repeat_n(40, count));
        let names = [
            "captures",
            "compilations",
            "enqueues",
            "replays",
            "host copies",
        ];
        // A stream gets the memory for its state with its first step.
        let [slow @ .., _, _] = rig.counting(names, || push_to_all(&mut decoder, &mut active));
        assert_eq!(slow, [0; 3]);
        let mut counts = [0; 5];
        let [allocations] = rig.counting(["allocations"], || {
            counts = rig.counting(names, || push_to_all(&mut decoder, &mut active));
        });
        // The latents, in a batch the positions and the ends, and the audio.
        let copies = if count == 1 { 2 } else { 4 };
        assert_eq!((counts, allocations), ([0, 0, 0, 1, copies], 0), "{count}");
    }
}
