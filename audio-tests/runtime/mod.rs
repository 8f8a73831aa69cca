//! The GPU runner, through the library's API. Each scenario runs on the doubles in `../doubles`,
//! which are **not a GPU**, and `scripts/gpu-check` runs the same ones on a real one.

mod codecs;
mod device;
mod heap;
mod rig;
mod scenarios;
mod serving;
#[path = "../doubles/setup.rs"]
mod setup;
mod steps;

use crate::support::*;
use codecs::{ON_DOUBLES, on_doubles};
use rig::Rig;
use std::process::Command;
use {scenarios::*, serving::*, steps::*};

/// The tests whose names contain `filter`, one after another, in a process on the doubles.
fn rerun(folder: &Folder, filter: &str) -> Command {
    let program = std::env::current_exe().unwrap();
    let mut command = on_doubles(folder, program.to_str().unwrap());
    command.args([filter, "--test-threads=1", "--nocapture"]);
    command
}

/// A process loads one driver, so the test starts itself again.
fn run_on_doubles(name: &str, seeds: std::ops::Range<u32>, scenario: fn(&Rig)) {
    if let Some(rig) = Rig::on_doubles() {
        // Another scenario may have run in this process.
        rig.set("settle", 1);
        return scenario(&rig);
    }
    let folder = ON_DOUBLES.folder();
    each(seeds, |seed| {
        let mut command = rerun(&folder, name);
        command.arg("--exact").env("DOUBLES_SEED", seed.to_string());
        Ran::of(&mut command).exits(0, &["1 passed"]);
    });
}

macro_rules! scenarios {
    (anywhere: $($anywhere:ident),*; only_on_doubles: $($only:ident),*) => {
        mod doubles {
            scenarios!(tests: $($anywhere,)* $($only),*);
        }

        mod on_a_gpu_itself {$(
            #[test]
            #[ignore = "needs a GPU"]
            fn $anywhere() {
                super::$anywhere(&super::Rig::on_a_gpu());
            }
        )*}
    };
    (tests: $($name:ident),*) => {$(
        #[test]
        fn $name() {
            super::run_on_doubles(concat!("runtime::doubles::", stringify!($name)), 0..3, super::$name);
        }
    )*};
}

scenarios! {
    anywhere:
        any_length_in_any_profile_gives_the_audio_of_the_cpu,
        an_encoder_gives_the_latents_of_the_cpu,
        a_stream_gives_the_audio_of_the_cpu,
        streams_that_come_and_go_each_get_their_own_audio,
        device_memory_gives_what_host_memory_does,
        two_threads_share_an_engine,
        the_ceiling_is_set_for_each_call,
        cancelling_ends_a_decode_and_spares_the_decoder,
        a_wrong_buffer_is_refused_and_zeroed,
        a_decode_is_recorded_in_the_callers_graph,
        what_cannot_be_recorded_is_refused_and_spoils_no_capture,
        a_decode_spoils_no_capture_of_another_thread;
    only_on_doubles:
        a_known_shape_allocates_nothing_and_is_replayed,
        copies_overlap_the_next_kernels,
        device_memory_takes_no_wait_and_no_host_copy,
        the_chosen_gpu_is_used_or_the_reason_is_told,
        whichever_call_fails_no_wrong_audio_comes_back,
        kernels_that_do_nothing_leave_no_earlier_audio,
        after_a_warm_up_no_long_signal_is_slow,
        encoders_and_streaming_limiters_warm_up_too,
        a_step_is_one_replay_and_its_state_stays_on_the_device,
        a_shape_is_captured_only_when_it_comes_again,
        kernels_are_saved_as_soon_as_they_are_compiled,
        scratch_follows_the_shapes_in_use,
        a_spoilt_capture_loses_no_call_and_is_tried_again,
        a_graph_that_is_gone_gives_its_memory_back
}

#[test]
fn a_lost_gpu_stays_lost() {
    run_on_doubles(
        "runtime::a_lost_gpu_stays_lost",
        0..13,
        after_a_sticky_error_every_call_fails_at_once,
    );
}

#[test]
fn a_plan_is_loaded_by_the_tensorrt_that_built_it() {
    let (folder, elsewhere) = (ON_DOUBLES.folder(), Folder::new());
    crate::libraries::fake_tensorrt(&elsewhere, "standard/lib", [10, 15]);
    let mut bench = on_doubles(&folder, env!("CARGO_BIN_EXE_engine-build"));
    bench
        .env_remove("TENSORRT_ROOT")
        .env("VIRTUAL_ENV", elsewhere.path("standard"));
    bench.args("bench plain --latents 4 --runs 1".split(' '));
    Ran::of(&mut bench).exits(0, &["a test double, not a GPU"]);
    bench.arg("--tensorrt").arg(elsewhere.path("standard"));
    Ran::of(&mut bench).exits(2, &["TensorRT 10.15.1.29"]);
}

#[test]
fn the_pipeline_verifies_its_engines_on_the_doubles() {
    ON_DOUBLES.ran().exits(0, &["a test double, not a GPU"]);
    let folder = ON_DOUBLES.folder();
    let mut bench = on_doubles(&folder, env!("CARGO_BIN_EXE_engine-build"));
    bench.args(["bench", "plain", "--latents", "40", "--runs", "2"]);
    Ran::of(&mut bench).exits(0, &["end to end"]);
}

#[test]
fn the_page_of_a_run_on_the_doubles_says_that_engines_ran() {
    let folder = ON_DOUBLES.folder();
    let mut verify = on_doubles(&folder, env!("CARGO_BIN_EXE_engine-build"));
    verify.args("verify plain --backend tensorrt --case sweep --html report.html".split(' '));
    Ran::of(&mut verify).exits(0, &[]);
    let page = folder.text("report.html");
    for words in [
        "The engines were executed",
        "a test double, not a GPU",
        "matches-graph",
    ] {
        assert!(page.contains(words), "{words}");
    }
    assert!(!page.contains("No engine ran") && !page.contains("<td></td>"));
}

#[test]
#[ignore = "needs the Python package; scripts/test installs it"]
fn with_python_a_cuda_tensor_stays_on_the_doubles_device() {
    let folder = ON_DOUBLES.folder();
    let python = std::env::var("PACKAGE_PYTHON").unwrap();
    each(0..3, |seed| {
        let mut script = on_doubles(&folder, &python);
        script
            .arg(in_repository("audio-tests/python/on_doubles.py"))
            .env("DOUBLES_SEED", seed.to_string());
        Ran::of(&mut script).exits(0, &[]);
    });
}

#[test]
#[ignore = "needs a Triton server or a Ray cluster; scripts/nightly runs it"]
fn with_a_server_a_lost_gpu_is_noticed() {
    let folder = ON_DOUBLES.folder();
    let mut tests = on_doubles(&folder, &std::env::var("PACKAGE_PYTHON").unwrap());
    tests.args("-m pytest -m nightly -k its_gpu".split(' '));
    tests.arg(in_repository(&std::env::var("SERVER_TESTS").unwrap()));
    Ran::of(&mut tests).exits(0, &["1 passed"]);
}

#[test]
fn without_any_one_of_its_waits_the_runner_fails() {
    let (folder, mut waits) = (ON_DOUBLES.folder(), Vec::new());
    for file in std::fs::read_dir(in_repository("src/backend/gpu")).unwrap() {
        let file = file.unwrap();
        let (name, text) = (file.file_name(), std::fs::read_to_string(file.path()));
        for (number, line) in (1..).zip(text.unwrap().lines()) {
            // Without `call_ended`, only branches of one graph would race, which the doubles lack.
            if line.contains(".wait") && !line.contains("call_ended") {
                waits.push(format!("backend/gpu/{}:{number}", name.display()));
            }
        }
    }
    assert!(waits.len() > 10, "{waits:?}");
    let without = |wait: &str| {
        let mut command = rerun(&folder, "runtime::doubles::");
        command.args([
            "--skip",
            "no_long_signal_is_slow",
            "--skip",
            "streams_that_come_and_go",
        ]);
        Ran::of(command.env("DOUBLES_IGNORE_WAIT", wait))
    };
    without("no line at all").exits(0, &["0 failed"]);
    each(waits, |wait| {
        assert_ne!(without(&wait).code, Some(0), "{wait}")
    });
}
