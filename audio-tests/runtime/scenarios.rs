//! What a program does with the runner.

use super::codecs::{HOP, WIDTH};
use super::device::Caller;
use super::heap::allocations_in;
use super::rig::{Rig, latent, noise, streamed};
use engine_build::BackendChoice::{Auto, Cpu, TensorRt};
use engine_build::{Cancel, Decoder, DeviceSlice, Element, Error, Latent, Open, SampleFormat};

/// Of the decoder `plain`.
pub fn pcm(decoder: &mut Decoder, latent: &Latent) -> Result<Vec<i16>, Error> {
    let mut pcm = vec![1; latent.length() * WIDTH];
    let decoded = decoder.decode_into(latent, &mut pcm);
    assert!(decoded.is_ok() || pcm.iter().all(|&sample| sample == 0));
    decoded.map(|_| pcm)
}

pub fn chunks(decoder: &Decoder, lengths: &[usize]) -> Vec<Latent> {
    let chunk = |(seed, &length)| latent(decoder, length, seed);
    (0..).zip(lengths).map(chunk).collect()
}

pub fn decode_on_device(
    decoder: &mut Decoder,
    caller: &Caller,
    [latent, out]: [DeviceSlice; 2],
) -> Result<usize, Error> {
    // SAFETY: the stream and the arrays are the caller's, who uses them only on that stream.
    unsafe { decoder.decode_on_device(latent, out, caller.stream()) }
}

pub fn any_length_in_any_profile_gives_the_audio_of_the_cpu(rig: &Rig) {
    for (one_call, cuda_graphs) in [(false, true), (true, true), (true, false)] {
        let [mut gpu, mut cpu] = [TensorRt, Cpu].map(|backend| {
            let runtime = rig.runtime.clone().backend(backend);
            let open = Open::new().runtime(runtime.cuda_graphs(cuda_graphs));
            open.one_call(one_call).decoder(rig.path("plain")).unwrap()
        });
        assert!(gpu.runs_engine() && !cpu.runs_engine());
        // More shapes than keep a context, in both profiles, and each kind again.
        for latent in chunks(&gpu, &[3, 16, 101, 1, 40, 7, 200, 150, 16, 3, 101]) {
            let audio = gpu.decode(&latent).unwrap();
            rig.assert_same(audio.samples(), cpu.decode(&latent).unwrap().samples());
            assert!(pcm(&mut gpu, &latent).unwrap() == audio.to_pcm());
            let shape = gpu.audio_shape(latent.length()).unwrap();
            assert_eq!(shape, [audio.frames(), 2]);
        }
    }
}

pub fn an_encoder_gives_the_latents_of_the_cpu(rig: &Rig) {
    let open = |backend| rig.open(backend).encoder(rig.path("plain")).unwrap();
    let [mut gpu, mut cpu] = [TensorRt, Cpu].map(open);
    for frames in [1, 16 * HOP, 70 * HOP + 9] {
        let audio = noise(2 * frames, frames as u64);
        let expected = cpu.encode(&audio).unwrap();
        assert!(gpu.encode(&audio).unwrap() == expected);

        let (caller, count) = (Caller::new(true), expected.values().len());
        let channel = |first| audio.iter().skip(first).step_by(2).copied();
        let planar = Vec::from_iter(channel(0).chain(channel(1)));
        let (_, input) = caller.array(&planar, Element::F32);
        let (address, out) = caller.array(&vec![9f32; count], Element::F32);
        // SAFETY: as in `decode_on_device`.
        let length = unsafe { gpu.encode_on_device(input, out, caller.stream()) };
        assert_eq!(length.unwrap(), expected.length());
        assert!(caller.read::<f32>(address, count) == expected.values());
    }
}

pub fn a_stream_gives_the_audio_of_the_cpu(rig: &Rig) {
    for codec in ["streaming", "growing.trt"] {
        let (mut gpu, mut cpu) = (rig.decoder(codec), rig.cpu_decoder(codec));
        for lengths in [&[4, 4, 4, 1, 30, 4][..], &[1], &[2, 2, 2]] {
            let chunks = chunks(&gpu, lengths);
            let [found, expected] = [&mut gpu, &mut cpu].map(|it| streamed(it, &chunks).unwrap());
            rig.assert_same(&found, &expected);
        }
        let whole = latent(&gpu, 50, 9);
        let [found, expected] = [&mut gpu, &mut cpu].map(|it| it.decode(&whole).unwrap());
        rig.assert_same(found.samples(), expected.samples());
    }
}

pub fn device_memory_gives_what_host_memory_does(rig: &Rig) {
    for (codec, has_own_stream) in [
        ("plain", true),
        ("plain", false),
        ("streaming", true),
        ("stepping.trt", true),
    ] {
        let (mut decoder, mut host) = (rig.decoder(codec), rig.decoder(codec));
        let caller = Caller::new(has_own_stream);
        // The decoder is gone before any is read, and there are more shapes than keep a context.
        let latents = chunks(&decoder, &[3, 101, 1, 2, 4, 5, 6, 7, 8, 16, 37, 140]);
        let queue = |latent: &Latent| {
            let (_, input) = caller.array(latent.values(), Element::F32);
            let (address, out) = caller.array(&vec![9; latent.length() * WIDTH], Element::I32);
            let frames = decode_on_device(&mut decoder, &caller, [input, out]).unwrap();
            (
                address,
                frames * decoder.audio_shape(latent.length()).unwrap()[1],
            )
        };
        let queued = Vec::from_iter(latents.iter().map(queue));
        drop(decoder);
        let full_scale = match host.format() {
            SampleFormat::S16 => 32_767.0,
            _ => 8_388_607.0,
        };
        for (latent, (address, count)) in latents.iter().zip(queued) {
            let steps = caller.read::<i32>(address, count);
            let found = steps.iter().map(|&steps| steps as f32 / full_scale);
            assert!(found.eq(host.decode(latent).unwrap().samples().to_vec()));
        }
    }
}

pub fn two_threads_share_an_engine(rig: &Rig) {
    let engine = rig.open(TensorRt).engine(rig.path("plain")).unwrap();
    // Neither thread's first launch returns until the other's has begun.
    rig.set("meeting", 2);
    let threads = [[60, 3, 101], [16, 90, 5]].map(|lengths| {
        let mut decoder = engine.decoder().unwrap();
        std::thread::spawn(move || {
            let latents = chunks(&decoder, &lengths).into_iter();
            Vec::from_iter(latents.map(|latent| (decoder.decode(&latent).unwrap(), latent)))
        })
    });
    let mut cpu = rig.cpu_decoder("plain");
    for (audio, latent) in threads.into_iter().flat_map(|it| it.join().unwrap()) {
        rig.assert_same(audio.samples(), cpu.decode(&latent).unwrap().samples());
    }
}

pub fn the_ceiling_is_set_for_each_call(rig: &Rig) {
    for mut decoder in [rig.decoder("plain"), rig.cpu_decoder("plain")] {
        let latent = latent(&decoder, 16, 1);
        for ceiling in [0.5, 0.25, 0.9, 0.5] {
            decoder.set_ceiling(ceiling).unwrap();
            let peak = pcm(&mut decoder, &latent).unwrap().into_iter().max();
            let share = f32::from(peak.unwrap() - 1) / 32767.0 / ceiling;
            assert!((0.98..=1.0).contains(&share), "{share} of {ceiling}");
        }
    }
    let fixed = rig.decoder("streaming").set_ceiling(0.5);
    assert!(matches!(fixed, Err(Error::Input(_))), "{fixed:?}");
}

pub fn cancelling_ends_a_decode_and_spares_the_decoder(rig: &Rig) {
    for mut decoder in [rig.decoder("plain"), rig.cpu_decoder("plain")] {
        let (latent, cancel, mut pieces) = (latent(&decoder, 200, 1), Cancel::new(), 0);
        let expected = pcm(&mut decoder, &latent).unwrap();
        decoder.set_cancel(cancel.clone());
        let outcome = decoder.decode_each(&latent, |_| {
            pieces += 1;
            cancel.cancel();
        });
        assert!(matches!(outcome, Err(Error::Cancelled)) && pieces == 1);
        decoder.set_cancel(Cancel::new());
        assert!(pcm(&mut decoder, &latent).unwrap() == expected);
    }
}

pub fn a_wrong_buffer_is_refused_and_zeroed(rig: &Rig) {
    let (mut decoder, caller) = (rig.decoder("plain"), Caller::new(true));
    let (latent, count) = (latent(&decoder, 40, 1), 40 * WIDTH);
    let expected = pcm(&mut decoder, &latent).unwrap();
    let (mut short, mut floats) = (vec![1i16; count - 1], vec![1f32; count]);
    let (_, input) = caller.array(latent.values(), Element::F32);
    let (address, short_array) = caller.array(&vec![1; count - 1], Element::I32);
    let on_host = DeviceSlice::new(expected.as_ptr() as u64, count, Element::I32);
    let mut to_device = |out| decode_on_device(&mut decoder, &caller, [input, out]);
    for (outcome, reason) in [
        (to_device(short_array), "has room for only"),
        (to_device(input), "expected int32"),
        (to_device(on_host), "is not memory of GPU 0"),
        (
            decoder.decode_into(&latent, &mut short),
            "has room for only",
        ),
        (decoder.decode_into(&latent, &mut floats), "emits s16"),
    ] {
        let is_refused = matches!(&outcome, Err(Error::Input(said)) if said.contains(reason));
        assert!(is_refused, "{outcome:?}");
    }
    assert!(short == vec![0; count - 1] && floats == vec![0.0; count]);
    assert!(caller.read::<i32>(address, count - 1) == vec![0; count - 1]);
    assert!(pcm(&mut decoder, &latent).unwrap() == expected);
}

pub fn a_known_shape_allocates_nothing_and_is_replayed(rig: &Rig) {
    let blocks = rig.blocks_at_rest();
    // In one call, the longer ones take the second profile.
    for one_call in [false, true] {
        let open = rig.open(TensorRt).one_call(one_call);
        let mut decoder = open.decoder(rig.path("plain")).unwrap();
        let (latents, mut out) = (chunks(&decoder, &[100, 3, 40, 8]), vec![0i16; 100 * WIDTH]);
        let mut decode_all = || {
            for latent in &latents {
                decoder.decode_into(latent, &mut out).unwrap();
            }
        };
        decode_all();
        decode_all();
        let [made, enqueued, replayed] =
            rig.counting(["allocations", "enqueues", "replays"], || {
                assert_eq!(allocations_in(&mut decode_all), 0);
            });
        assert!(
            [made, enqueued] == [0, 0] && replayed >= 4,
            "{made}, {enqueued}"
        );
    }
    assert_eq!(rig.doubles().get("blocks"), blocks, "memory is left behind");
}

pub fn copies_overlap_the_next_kernels(rig: &Rig) {
    for no_capture in [0, 1] {
        rig.set("no capture", no_capture);
        let mut decoder = rig.decoder("plain");
        let (latent, mut windows) = (latent(&decoder, 200, 1), 0);
        decoder.warm_up().unwrap();
        let [overlaps, replays] = rig.counting(["overlaps", "replays"], || {
            decoder.decode_each(&latent, |_| windows += 1).unwrap();
        });
        assert!(windows > 10 && overlaps == windows - 1, "{overlaps}");
        assert_eq!(replays, (1 - no_capture) * windows);
    }
    rig.set("no capture", 0);
}

pub fn device_memory_takes_no_wait_and_no_host_copy(rig: &Rig) {
    let (mut decoder, caller) = (rig.decoder("plain"), Caller::new(true));
    let (_, input) = caller.array(latent(&decoder, 101, 1).values(), Element::F32);
    let (_, out) = caller.array(&vec![0; 101 * WIDTH], Element::I32);
    let mut decode = || _ = decode_on_device(&mut decoder, &caller, [input, out]).unwrap();
    decode();
    decode();
    let counts = rig.counting(["waits", "host copies", "allocations"], || {
        assert_eq!(allocations_in(decode), 0);
    });
    assert_eq!(counts, [0; 3]);
}

pub fn the_chosen_gpu_is_used_or_the_reason_is_told(rig: &Rig) {
    let on = |number| Open::new().runtime(rig.runtime.clone().device(number));
    let mut decoders = Vec::new();
    let loaded = rig.counting(["engines"], || {
        let engine = on(1).engine(rig.path("plain")).unwrap();
        decoders.extend([engine.decoder().unwrap(), engine.decoder().unwrap()]);
    });
    assert_eq!(loaded, [1]);
    let (second, caller) = (&mut decoders[1], Caller::new(false));
    let latent = latent(second, 40, 1);
    assert!(pcm(second, &latent).unwrap() == pcm(&mut rig.decoder("plain"), &latent).unwrap());
    let (_, input) = caller.array(latent.values(), Element::F32);
    let (_, out) = caller.array(&vec![0; 40 * WIDTH], Element::I32);
    let elsewhere = decode_on_device(second, &caller, [input, out]).unwrap_err();
    assert!(elsewhere.to_string().contains("not memory of GPU 1"));
    let absent = on(2).decoder(rig.path("plain")).unwrap_err();
    assert!(absent.to_string().contains("there is no GPU 2"), "{absent}");

    let unsuited = rig.open(Auto).decoder(rig.path("elsewhere")).unwrap();
    let reason = unsuited.fallback_reason().unwrap();
    assert!(
        !unsuited.runs_engine() && reason.contains("SM 89"),
        "{reason}"
    );
    assert_eq!(second.fallback_reason(), None);
}

pub fn whichever_call_fails_no_wrong_audio_comes_back(rig: &Rig) {
    for codec in ["plain", "growing.trt"] {
        let engine = rig.open(TensorRt).engine(rig.path(codec)).unwrap();
        let mut cpu = rig.cpu_decoder(codec);
        let latents = chunks(&cpu, &[1, 20]);
        let work = |decoder: &mut Decoder| match codec {
            "plain" => Ok(decoder.decode(&latents[1])?.samples().to_vec()),
            _ => streamed(decoder, &latents),
        };
        let (expected, blocks) = (work(&mut cpu).unwrap(), rig.blocks_at_rest());
        let mut failures = 0;
        for call in 1.. {
            let mut decoder = engine.decoder().unwrap();
            rig.set("fail in", call);
            let outcome = work(&mut decoder);
            let was_reached = rig.doubles().get("fail in") <= 0;
            rig.set("fail in", 0);
            // A failed capture costs only speed.
            failures += usize::from(outcome.is_err());
            assert!(
                outcome.is_err() || outcome.unwrap() == expected,
                "call {call}"
            );
            decoder.reset();
            assert!(work(&mut decoder).unwrap() == expected, "after call {call}");
            if !was_reached {
                break;
            }
        }
        assert!(failures > 40, "{failures}");
        assert_eq!(rig.doubles().get("blocks"), blocks, "memory is left behind");
    }
}

pub fn kernels_that_do_nothing_leave_no_earlier_audio(rig: &Rig) {
    let mut decoder = rig.decoder("plain");
    let latent = latent(&decoder, 40, 1);
    assert!(pcm(&mut decoder, &latent).unwrap() != vec![0; 40 * WIDTH]);
    rig.set("idle kernels", 1);
    let idle = pcm(&mut decoder, &latent);
    rig.set("idle kernels", 0);
    assert!(idle.unwrap() == vec![0; 40 * WIDTH]);
}
