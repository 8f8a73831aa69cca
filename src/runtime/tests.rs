use super::codec::{Chunking, Codec, latent_window};
use super::native::Native;
use super::tensorrt::{TensorRt, Version, plan, shim};
use super::windows::Window;
use super::*;
use crate::executor::{Backend, Executor, Sizing};
use crate::files::Spool;
use crate::onnx::Model;
use crate::passes::{dither, graft};
use crate::pipeline::{demo, recipe::Kind};
use crate::testing::*;
use crate::verify::measure::Distance;
use crate::verify::signals::gaussian;

const SIZING: Sizing = Sizing::Latents { steps: 1, window: 8 };

/// Doubles a `[1, 3, L]` input.
pub fn doubler() -> Model {
    model(17, vec![binding("x", DataType::F32, &[1, 3, -1])], binding("y", DataType::F32, &[1, 3, -1]), |patch| {
        patch.op("Add", &["x", "x"])
    })
}

/// What every runner must do with `doubler`, whose profiles end at 8 and 4096.
pub fn shared_suite(runner: &mut dyn Runner) {
    assert_eq!((runner.inputs()[0].name.as_str(), runner.outputs()[0].data_type), ("x", DataType::F32));
    let doubles = |runner: &mut dyn Runner, length: usize, seed: u64| {
        let input = noise(&[1, 3, length], seed);
        let output = runner.run(&named([("x", input.clone())])).unwrap().remove(0);
        assert_eq!(output.shape(), input.shape());
        assert_eq!(output.to_f64(), input.to_f64().iter().map(|value| 2.0 * value).collect::<Vec<_>>());
    };
    // Repeats of one shape go through a captured graph, and changes of shape out of it.
    for (seed, length) in (0..).zip([8, 8, 8, 1, 8, 8, 2]) {
        doubles(runner, length, seed);
    }
    assert!(runner.last_duration().is_ok());
    assert_refused(runner.run(&named([])), &["no value", "\"x\""]);
    assert_refused(runner.run(&named([("x", noise(&[1, 4, 2], 0))])), &["expected the shape", "[1, 4, 2]"]);
    assert_refused(
        runner.run(&named([("x", noise(&[1, 3, 2], 0).converted(DataType::F64).unwrap())])),
        &["expected float32"],
    );
    if !runner.profiles().is_empty() {
        assert_refused(runner.run(&named([("x", noise(&[1, 3, 9], 0))])), &["profile 0", "[1, 3, 9]"]);
        assert_refused(runner.select_profile(2), &["no profile 2"]);
    }
    doubles(runner, 2, 9);
    runner.select_profile(1).unwrap();
    doubles(runner, 4096, 10);
    runner.select_profile(0).unwrap();
    doubles(runner, 3, 11);
}

#[test]
fn the_cpu_runner_passes_the_shared_suite() {
    shared_suite(&mut *open(&doubler()));
}

#[test]
#[ignore = "needs a GPU"]
fn on_a_gpu_the_runner_passes_the_shared_suite() {
    let mut executor = Executor::new(&Native::default(), Backend::Tensorrt).unwrap();
    for cuda_graphs in [true, false] {
        executor.cuda_graphs = cuda_graphs;
        shared_suite(&mut *executor.open_model(doubler(), SIZING).unwrap());
    }
}

#[test]
fn a_foreign_or_cut_short_plan_is_refused_with_both_versions() {
    let (bytes, loaded) = (
        plan_bytes(&doubler(), &SIZING.profiles(&doubler().graph).unwrap()),
        TensorRt::load(&Native::default()).unwrap().version,
    );
    assert_eq!(plan::check(&bytes, loaded).unwrap(), loaded);
    assert_refused(plan::check(&bytes[..9], loaded), &["cut short"]);
    assert_refused(plan::check(b"PK zip", loaded), &["not a TensorRT plan"]);
    if loaded.flavour == tensorrt::Flavour::Rtx {
        assert_refused(plan::check(&bytes[..bytes.len() - 1], loaded), &["cut short", &loaded.to_string()]);
        assert_refused(plan::check(&bytes, Version::UPSTREAM), &[&loaded.to_string(), "TensorRT 10.15.1.29"]);
    }
}

#[test]
fn the_shim_compiles_against_rtx_and_standard_headers() {
    let sets = Native::default().header_sets().unwrap();
    let pinned = ["TRT-RTX-1.6", "TRT-RTX-1.7", "TRT-Enterprise-11.4"]
        .map(|name| sets.iter().find(|set| set.ends_with(name)).unwrap().clone());
    for headers in pinned.into_iter().chain(crate::files::env_path("SHIM_TEST_HEADERS")) {
        let folder = tempfile::tempdir().unwrap();
        shim::compile(&headers, folder.path(), &["-Wall", "-Wextra", "-Werror", "-isystem", headers.to_str().unwrap()])
            .unwrap();
        assert!(folder.path().join("shim.so").is_file() && Version::of_headers(&headers).is_some());
    }
}

fn decode(decoder: &mut dyn Runner, latent: &Spool, windows: &[Window]) -> Vec<f32> {
    let part = |window: &Window| {
        let audio = decoder
            .run(&named([("latent", latent_window(latent, window).unwrap())]))
            .unwrap()
            .remove(0)
            .into_f32()
            .unwrap();
        audio[window.kept(2 * 4096)].to_vec()
    };
    windows.iter().flat_map(part).collect()
}

fn noclip(mut model: Model) -> Box<dyn Runner> {
    dither::remove(&mut model).unwrap();
    graft::apply(&mut model, &graft::Options { noclip: true, ..Default::default() }).unwrap();
    open(&model)
}

#[test]
fn windows_agree_with_one_call_padded_the_same_way() {
    for name in ["same-s/dec_bf16", "same-l/dec_fp16"] {
        let mut decoder = noclip(stand_in(name));
        for length in [257usize, 646, 1291] {
            let latent = Spool::holding(256, &gaussian(256 * length, 1)).unwrap();
            let windowed =
                decode(&mut *decoder, &latent, &Codec::default().decoder_windows(length, Chunking::Windows).unwrap());
            let whole =
                decode(&mut *decoder, &latent, &[Window { span: 0..length.next_multiple_of(2), keep: 0..length }]);
            let cosine = Distance::between(&whole, &windowed).cosine();
            println!("{name} at {length}: cosine {cosine}");
            assert!(
                windowed.len() == 2 * 4096 * length
                    && if name.starts_with("same-s") { windowed == whole } else { cosine >= 0.999 }
            );
        }
    }
}

#[test]
fn the_demo_round_trip_is_exact_across_windows() {
    let (codec, audio) = (Codec::default(), gaussian(2 * (256 * 4096 + 5), 1));
    let mut encoder = open(&demo::model(Kind::Enc, &codec).unwrap());
    let latent = codec.encode(&mut *encoder, &Spool::holding(2, &audio).unwrap(), Chunking::Windows).unwrap();
    assert_eq!((latent.rows(), latent.width()), (257, 8192));
    let decoded = decode(
        &mut *noclip(demo::model(Kind::Dec, &codec).unwrap()),
        &latent,
        &codec.decoder_windows(257, Chunking::Windows).unwrap(),
    );
    assert!(decoded[..audio.len()] == audio && decoded[audio.len()..].iter().all(|&sample| sample == 0.0));
    assert_refused(codec.decoder_windows(4097, Chunking::OneCall), &["--no-chunking", "4097"]);
}

#[test]
fn numpy_files_round_trip_and_odd_ones_read_right() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npz");
    let ids = Tensor::I64(ndarray::arr1(&[1, -2]).into_dyn());
    let tensors =
        named([("a/b", noise(&[2, 3], 1)), ("half", noise(&[], 2).converted(DataType::F16).unwrap()), ("ids", ids)]);
    npy::save(&path, &tensors).unwrap();
    assert_eq!(npy::load(&path).unwrap(), tensors);

    let file = |header: &str, data: &[u8]| {
        std::fs::write(
            &path,
            [b"\x93NUMPY\x01\x00", &[header.len() as u8 + 1, 0][..], header.as_bytes(), b"\n", data].concat(),
        )
        .unwrap();
        npy::load(&path)
    };
    let fortran = file("{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }", &[0, 1, 0, 2, 0, 3, 0, 4]);
    assert_eq!(fortran.unwrap()[""].to_f64(), [1.0, 3.0, 2.0, 4.0]);
    assert_refused(file("{'descr': '<f4', 'fortran_order': False, 'shape': (900000000,), }", &[0; 4]), &["cut short"]);
    assert_refused(file("{'descr': '|O', 'fortran_order': False, 'shape': (), }", &[]), &["|O"]);
}
