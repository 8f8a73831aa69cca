//! What a server does with the runner for weeks, beside other work on its GPU.

use super::codecs::{HOP, WIDTH};
use super::device::Caller;
use super::heap::allocations_in;
use super::rig::{Rig, latent, noise};
use super::scenarios::{chunks, decode_on_device, pcm};
use engine_build::BackendChoice::{Auto, TensorRt};
use engine_build::{Decoder, Element, Error, Latent};
use rand::{RngExt, SeedableRng};

const SLOW: [&str; 3] = ["captures", "compilations", "allocations"];

fn steps(decoder: &mut Decoder, latent: &Latent) -> Vec<i32> {
    pcm(decoder, latent)
        .unwrap()
        .into_iter()
        .map(i32::from)
        .collect()
}

pub fn after_a_warm_up_no_long_signal_is_slow(rig: &Rig) {
    let mut random = rand::rngs::ChaCha8Rng::seed_from_u64(0);
    let mut decoder = rig.decoder("wide");
    let (mut cpu, values) = (rig.cpu_decoder("wide"), noise(4096 * WIDTH, 0));
    let of_length = |length: usize| Latent::new(WIDTH, values[..length * WIDTH].into()).unwrap();
    let [captures, ..] = rig.counting(SLOW, || decoder.warm_up().unwrap());
    assert_eq!(captures, 5);
    // Short signals have shapes of their own, which must not displace those.
    for length in 1..20 {
        pcm(&mut decoder, &of_length(length)).unwrap();
    }
    let mut out = vec![0i16; 4096 * WIDTH];
    let counts = rig.counting(
        ["captures", "compilations", "allocations", "enqueues"],
        || {
            for number in 0..200 {
                let latent = of_length(random.random_range(257..=4096));
                rig.set("instant", (number > 0).into());
                let on_the_heap =
                    allocations_in(|| _ = decoder.decode_into(&latent, &mut out).unwrap());
                assert_eq!(on_the_heap, 0);
                assert!(number > 0 || out.starts_with(&pcm(&mut cpu, &latent).unwrap()));
            }
        },
    );
    rig.set("instant", 0);
    assert_eq!(counts, [0; 4]);
}

pub fn encoders_and_streaming_limiters_warm_up_too(rig: &Rig) {
    let mut encoder = rig.open(TensorRt).encoder(rig.path("plain")).unwrap();
    let mut decoder = rig.decoder("streaming");
    encoder.warm_up().unwrap();
    encoder.warm_up_for(3 * HOP).unwrap();
    decoder.warm_up().unwrap();
    decoder.warm_up_for(3).unwrap();
    let counts = rig.counting(SLOW, || {
        for length in (17..60).step_by(3).chain([3]) {
            let latent = encoder.encode(&noise(2 * length * HOP, 1)).unwrap();
            decoder.decode(&latent).unwrap();
        }
    });
    assert_eq!(counts, [0; 3]);
}

pub fn a_shape_is_captured_only_when_it_comes_again(rig: &Rig) {
    let mut decoder = rig.decoder("plain");
    let latent = latent(&decoder, 9, 1);
    let mut decode = || {
        rig.counting(["captures", "replays"], || {
            _ = pcm(&mut decoder, &latent).unwrap()
        })
    };
    assert_eq!([decode(), decode(), decode()], [[0, 0], [1, 0], [0, 1]]);
}

pub fn kernels_are_saved_as_soon_as_they_are_compiled(rig: &Rig) {
    let folder = tempfile::tempdir().unwrap();
    let plan = folder.path().join("lone.trt");
    std::fs::copy(rig.path("stepping.trt"), &plan).unwrap();
    let open = || rig.open(TensorRt).decoder(&plan).unwrap();
    let compilations = |decoder: &mut Decoder| {
        let latent = latent(decoder, 9, 1);
        rig.counting(["compilations"], || _ = decoder.decode(&latent).unwrap())
    };
    let mut first = open();
    assert_eq!(compilations(&mut first), [1]);
    assert_eq!(compilations(&mut open()), [0]);
}

pub fn scratch_follows_the_shapes_in_use(rig: &Rig) {
    let mut decoder = rig
        .open(TensorRt)
        .one_call(true)
        .decoder(rig.path("plain"))
        .unwrap();
    let before = rig.doubles().get("device bytes");
    // The doubles need ten times their input, and the profile takes 256 latents.
    let mut latents_of_scratch = |lengths: &[usize]| {
        for latent in chunks(&decoder, lengths) {
            pcm(&mut decoder, &latent).unwrap();
        }
        (rig.doubles().get("device bytes") - before) as usize / (10 * 4 * WIDTH)
    };
    assert!(latents_of_scratch(&[20]) < 2 * 20);
    assert!((250..2 * 250).contains(&latents_of_scratch(&[240, 245, 250])));
    // The stagings keep room for the longest signal.
    assert!(latents_of_scratch(&[1, 2, 3, 4, 5, 6, 7]) < 250);
}

pub fn a_spoilt_capture_loses_no_call_and_is_tried_again(rig: &Rig) {
    let (mut decoder, mut cpu) = (rig.decoder("plain"), rig.cpu_decoder("plain"));
    let (short, long) = (latent(&decoder, 9, 1), latent(&decoder, 90, 2));
    rig.set("spoil captures", 2);
    for _ in 0..8 {
        assert!(pcm(&mut decoder, &short).unwrap() == pcm(&mut cpu, &short).unwrap());
    }
    rig.set("spoil captures", 2);
    decoder.warm_up().unwrap();
    let counts = rig.counting(["enqueues"], || {
        assert!(pcm(&mut decoder, &long).unwrap() == pcm(&mut cpu, &long).unwrap());
    });
    assert_eq!((counts, rig.doubles().get("spoil captures")), ([0], 0));

    let mut decoder = rig.decoder("plain");
    rig.set("spoil captures", 2);
    let replays = rig.counting(["replays"], || {
        (0..9).for_each(|_| _ = pcm(&mut decoder, &short).unwrap())
    });
    assert_eq!(replays, [1]);
}

pub fn a_decode_is_recorded_in_the_callers_graph(rig: &Rig) {
    let (mut decoder, mut other) = (rig.decoder("plain"), rig.decoder("plain"));
    let (caller, neighbour) = (Caller::new(true), Caller::new(true));
    let arrays = |caller: &Caller, length: usize| {
        let (from, input) = caller.array(&vec![0f32; length * WIDTH], Element::F32);
        let (to, out) = caller.array(&vec![9; length * WIDTH], Element::I32);
        (from, to, [input, out])
    };
    let (long, short, beside) = (
        arrays(&caller, 101),
        arrays(&caller, 5),
        arrays(&neighbour, 40),
    );
    decoder.warm_up().unwrap();
    // An earlier call of the same length is a warm-up too.
    decode_on_device(&mut decoder, &caller, short.2).unwrap();
    let graph = caller.capture(|| {
        for arrays in [long.2, short.2] {
            decode_on_device(&mut decoder, &caller, arrays).unwrap();
        }
    });
    for (seed, length) in (0..).zip([3, 40, 7]) {
        let (own, between) = (latent(&decoder, 101, seed), latent(&decoder, length, 9));
        // The decoder's own calls, before and after a launch, use the same scratch.
        decode_on_device(&mut decoder, &neighbour, beside.2).unwrap();
        caller.replay(graph, long.0, own.values());
        assert!(steps(&mut decoder, &between) == steps(&mut other, &between));
        assert!(caller.read::<i32>(long.1, 101 * WIDTH) == steps(&mut other, &own));
    }
    for latent in chunks(&decoder, &[1, 2, 4, 6, 8, 9, 10]) {
        pcm(&mut decoder, &latent).unwrap();
    }
    let last = latent(&decoder, 5, 3);
    drop(decoder);
    caller.replay(graph, short.0, last.values());
    assert!(caller.read::<i32>(short.1, 5 * WIDTH) == steps(&mut other, &last));
    caller.destroy(graph);
}

pub fn what_cannot_be_recorded_is_refused_and_spoils_no_capture(rig: &Rig) {
    for (codec, reason) in [("plain", "warm up"), ("streaming", "carries state")] {
        let (mut decoder, caller) = (rig.decoder(codec), Caller::new(true));
        let latent = latent(&decoder, 5, 1);
        let (_, input) = caller.array(latent.values(), Element::F32);
        let (_, out) = caller.array(&vec![9; 5 * WIDTH], Element::I32);
        decoder
            .warm_up_for(if codec == "plain" { 6 } else { 5 })
            .unwrap();
        let graph = caller.capture(|| {
            let refused = decode_on_device(&mut decoder, &caller, [input, out]);
            assert!(
                matches!(&refused, Err(Error::Input(said)) if said.contains(reason)),
                "{refused:?}"
            );
        });
        caller.destroy(graph);
        let expected = rig.cpu_decoder(codec).decode(&latent).unwrap();
        rig.assert_same(
            decoder.decode(&latent).unwrap().samples(),
            expected.samples(),
        );
    }
}

pub fn a_graph_that_is_gone_gives_its_memory_back(rig: &Rig) {
    let caller = Caller::new(true);
    let (_, input) = caller.array(&noise(5 * WIDTH, 1), Element::F32);
    let (_, out) = caller.array(&vec![9; 5 * WIDTH], Element::I32);
    let (blocks, mut decoder) = (rig.blocks_at_rest(), rig.decoder("plain"));
    decoder.warm_up_for(5).unwrap();
    let graph =
        caller.capture(|| _ = decode_on_device(&mut decoder, &caller, [input, out]).unwrap());
    drop(decoder);
    assert!(rig.doubles().get("blocks") > blocks);
    caller.destroy(graph);
    assert_eq!(rig.blocks_at_rest(), blocks);
}

pub fn a_decode_spoils_no_capture_of_another_thread(rig: &Rig) {
    let (mut decoder, caller) = (rig.decoder("plain"), Caller::new(true));
    let latent = latent(&decoder, 40, 1);
    let expected = rig.cpu_decoder("plain").decode(&latent).unwrap();
    caller.destroy(caller.capture(|| {
        let decoded = std::thread::scope(|scope| scope.spawn(|| decoder.decode(&latent)).join());
        rig.assert_same(decoded.unwrap().unwrap().samples(), expected.samples());
    }));
}

/// It leaves the process with no GPU. The seed chooses the call that meets the error.
pub fn after_a_sticky_error_every_call_fails_at_once(rig: &Rig) {
    let seed: i64 = std::env::var("DOUBLES_SEED").unwrap().parse().unwrap();
    let (mut decoder, mut other) = (rig.decoder("plain"), rig.decoder("streaming"));
    let (mut cpu, latent) = (rig.cpu_decoder("plain"), latent(&decoder, 40, 1));
    let is_lost = |outcome: Result<(), Error>| {
        let is_told =
            |said: &str| said.contains("error 700") && said.ends_with("restart the process");
        assert!(
            matches!(&outcome, Err(Error::DeviceLost(said)) if is_told(said)),
            "{outcome:?}"
        );
    };
    rig.set("lose in", 1 + 7 * seed);
    is_lost(pcm(&mut decoder, &latent).map(drop));
    let calls = rig.counting(["calls when lost"], || {
        is_lost(pcm(&mut decoder, &latent).map(drop));
        is_lost(
            other
                .push(&Latent::new(WIDTH, vec![0.0; WIDTH]).unwrap())
                .map(drop),
        );
        is_lost(other.warm_up());
        is_lost(decoder.engine().decoder().map(drop));
        is_lost(rig.open(Auto).decoder(rig.path("plain")).map(drop));
    });
    assert_eq!(calls, [0]);
    cpu.decode(&latent).unwrap();
}
