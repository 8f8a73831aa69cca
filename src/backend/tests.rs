use super::native::Native;
use super::tensorrt::{TensorRt, Version, plan, shim};
use super::*;
use crate::onnx::{DataType, Model};
use crate::testing::*;

pub const SIZING: Sizing = Sizing::Lengths([1, 8, 4096]);

/// `GPU_TEST_TENSORRT` is what `--tensorrt` would be given.
fn gpu_native() -> Native {
    Native {
        tensorrt: crate::files::env_path("GPU_TEST_TENSORRT"),
        ..Native::default()
    }
}

/// Doubles a `[1, 3, L]` input.
pub fn doubler() -> Model {
    model(
        17,
        vec![binding("x", DataType::F32, &[1, 3, -1])],
        binding("y", DataType::F32, &[1, 3, -1]),
        |patch| patch.op("Add", &["x", "x"]),
    )
}

/// What every runner must do with `doubler`, whose profiles end at 8 and 4096.
pub fn shared_suite(runner: &mut dyn Runner) {
    assert_eq!(
        (
            runner.inputs()[0].name.as_str(),
            runner.outputs()[0].data_type
        ),
        ("x", DataType::F32)
    );
    let doubles = |runner: &mut dyn Runner, length: usize, seed: u64| {
        let input = noise(&[1, 3, length], seed);
        let output = runner
            .run(&named([("x", input.clone())]))
            .unwrap()
            .remove(0);
        assert_eq!(output.shape(), input.shape());
        assert_eq!(
            output.to_f64(),
            input
                .to_f64()
                .iter()
                .map(|value| 2.0 * value)
                .collect::<Vec<_>>()
        );
    };
    // Repeats of one shape go through a captured graph, and changes of shape out of it.
    for (seed, length) in (0..).zip([8, 8, 8, 1, 8, 8, 2]) {
        doubles(runner, length, seed);
    }
    assert!(runner.last_duration().is_ok());
    assert_refused(runner.run(&named([])), &["no value", "\"x\""]);
    assert_refused(
        runner.run(&named([("x", noise(&[1, 4, 2], 0))])),
        &["expected the shape", "[1, 4, 2]"],
    );
    assert_refused(
        runner.run(&named([(
            "x",
            noise(&[1, 3, 2], 0).converted(DataType::F64).unwrap(),
        )])),
        &["expected float32"],
    );
    if !runner.profiles().is_empty() {
        assert_refused(
            runner.run(&named([("x", noise(&[1, 3, 9], 0))])),
            &["profile 0", "[1, 3, 9]"],
        );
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
    for no_cuda_graph in [false, true] {
        let backend = Runtime {
            choice: BackendChoice::TensorRt,
            no_cuda_graph,
            native: gpu_native(),
        }
        .backend()
        .unwrap();
        shared_suite(
            &mut *backend
                .open(&Runnable::of_model(doubler()), SIZING)
                .unwrap(),
        );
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
        assert_refused(
            plan::check(&bytes[..bytes.len() - 1], loaded),
            &["cut short", &loaded.to_string()],
        );
        assert_refused(
            plan::check(&bytes, Version::UPSTREAM),
            &[&loaded.to_string(), "TensorRT 10.15.1.29"],
        );
    }
}

#[test]
fn the_shim_compiles_against_rtx_and_standard_headers() {
    let sets = Native::default().header_sets().unwrap();
    let pinned = ["TRT-RTX-1.6", "TRT-RTX-1.7", "TRT-Enterprise-11.4"]
        .map(|name| sets.iter().find(|set| set.ends_with(name)).unwrap().clone());
    for headers in pinned
        .into_iter()
        .chain(crate::files::env_path("SHIM_TEST_HEADERS"))
    {
        let folder = tempfile::tempdir().unwrap();
        shim::compile(
            &headers,
            folder.path(),
            &[
                "-Wall",
                "-Wextra",
                "-Werror",
                "-isystem",
                headers.to_str().unwrap(),
            ],
        )
        .unwrap();
        assert!(folder.path().join("shim.so").is_file() && Version::of_headers(&headers).is_some());
    }
}

#[test]
fn numpy_files_round_trip_and_odd_ones_read_right() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.npz");
    let ids = Tensor::I64(ndarray::arr1(&[1, -2]).into_dyn());
    let tensors = named([
        ("a/b", noise(&[2, 3], 1)),
        ("half", noise(&[], 2).converted(DataType::F16).unwrap()),
        ("ids", ids),
    ]);
    arrays::save(&path, &tensors).unwrap();
    assert_eq!(arrays::load(&path).unwrap(), tensors);

    let file = |header: &str, data: &[u8]| {
        std::fs::write(
            &path,
            [
                b"\x93NUMPY\x01\x00",
                &[header.len() as u8 + 1, 0][..],
                header.as_bytes(),
                b"\n",
                data,
            ]
            .concat(),
        )
        .unwrap();
        arrays::load(&path)
    };
    let fortran = file(
        "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }",
        &[0, 1, 0, 2, 0, 3, 0, 4],
    );
    assert_eq!(fortran.unwrap()[""].to_f64(), [1.0, 3.0, 2.0, 4.0]);
    assert_refused(
        file(
            "{'descr': '<f4', 'fortran_order': False, 'shape': (900000000,), }",
            &[0; 4],
        ),
        &["cut short"],
    );
    assert_refused(
        file(
            "{'descr': '|O', 'fortran_order': False, 'shape': (), }",
            &[],
        ),
        &["|O"],
    );
}
