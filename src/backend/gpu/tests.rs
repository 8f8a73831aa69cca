//! The runner's order of calls and buffer sizes, against a double that doubles its input.

use super::runner::{Description, Device, GpuRunner};
use crate::backend::tests::{SIZING, doubler, shared_suite};
use crate::backend::{Runner, Tensor};
use crate::testing::*;
use anyhow::{Result, ensure};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Default)]
struct Script {
    calls: Vec<String>,
    /// The next call that starts with this fails.
    fail_at: Option<&'static str>,
    /// Launches report success and do nothing.
    idle: bool,
}

#[derive(Default)]
struct Recorder {
    script: Arc<Mutex<Script>>,
    shape: Vec<usize>,
    buffers: [Vec<u8>; 2],
    /// The shape that the captured graph was recorded for, while its buffers stand.
    captured: Option<Vec<usize>>,
}

impl Recorder {
    fn note(&self, call: String) -> Result<()> {
        let mut script = self.script.lock().unwrap();
        let fails = script
            .fail_at
            .take_if(|start| call.starts_with(*start))
            .is_some();
        script.calls.push(call);
        ensure!(!fails, "planted failure");
        Ok(())
    }
}

impl Device for Recorder {
    fn enter(&self) -> Result<()> {
        Ok(())
    }
    fn describe(&self) -> Result<Description> {
        let (cpu, profiles) = (open(&doubler()), SIZING.profiles(&doubler().graph)?);
        Ok(Description {
            inputs: cpu.inputs().into(),
            outputs: cpu.outputs().into(),
            profiles,
            scratch_bytes: vec![100, 5000],
        })
    }

    fn select_profile(&mut self, profile: usize) -> Result<()> {
        (self.shape, self.captured) = Default::default();
        self.note(format!("profile {profile}"))
    }

    fn allocate_scratch(&mut self, bytes: usize) -> Result<()> {
        self.note(format!("scratch {bytes}"))
    }

    fn set_shape(&mut self, _: usize, shape: &[usize]) -> Result<()> {
        self.note(format!("shape {}", shape[2]))
            .map(|()| self.shape = shape.into())
    }

    fn shape(&mut self, _: usize) -> Result<Vec<usize>> {
        Ok(self.shape.clone())
    }

    fn allocate(&mut self, slot: usize, bytes: usize) -> Result<()> {
        (self.buffers[slot], self.captured) = Default::default();
        self.note(format!("allocate {slot} {bytes}"))
            .map(|()| self.buffers[slot] = vec![0; bytes])
    }

    fn upload(&mut self, slot: usize, bytes: &[u8]) -> Result<()> {
        self.note(format!("upload {}", bytes.len()))
            .map(|()| self.buffers[slot][..bytes.len()].copy_from_slice(bytes))
    }

    fn clear(&mut self, slot: usize, bytes: usize) -> Result<()> {
        self.note(format!("clear {bytes}"))
            .map(|()| self.buffers[slot][..bytes].fill(0))
    }

    fn keep(&mut self, _: usize, _: usize) -> Result<()> {
        unreachable!("the doubler has no state")
    }

    fn restore(&mut self, _: usize, _: usize, _: usize) -> Result<()> {
        unreachable!("the doubler has no state")
    }

    fn download_kept(&mut self, _: usize, _: usize) -> Result<Vec<u8>> {
        unreachable!("the doubler has no state")
    }

    fn capture(&mut self) -> Result<()> {
        self.note("capture".into())
            .map(|()| self.captured = Some(self.shape.clone()))
    }

    fn kernel_times(&mut self) -> Result<Vec<(String, f32)>> {
        self.note("time kernels".into()).map(|()| Vec::new())
    }

    fn launch(&mut self, captured: bool) -> Result<()> {
        self.note(if captured { "replay" } else { "enqueue" }.into())?;
        assert!(
            !captured || self.captured.as_ref() == Some(&self.shape),
            "a stale graph was replayed"
        );
        let [input, output] = &mut self.buffers;
        let count = if self.script.lock().unwrap().idle {
            0
        } else {
            self.shape.iter().product()
        };
        for (from, to) in input
            .as_chunks()
            .0
            .iter()
            .zip(output.as_chunks_mut().0)
            .take(count)
        {
            *to = (2.0 * f32::from_le_bytes(*from)).to_le_bytes();
        }
        Ok(())
    }

    fn download(&mut self, slot: usize, bytes: usize) -> Result<&[u8]> {
        self.note(format!("download {bytes}"))
            .map(|()| &self.buffers[slot][..bytes])
    }

    fn last_duration(&self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
}

fn recorded(cuda_graphs: bool) -> (GpuRunner<Recorder>, Arc<Mutex<Script>>) {
    let device = Recorder::default();
    let script = device.script.clone();
    (GpuRunner::new(device, cuda_graphs).unwrap(), script)
}

fn call(runner: &mut dyn Runner, length: usize, value: f32) -> Result<Vec<f64>> {
    Ok(runner.run(&named([(
        "x",
        Tensor::from_f32(&[1, 3, length], vec![value; 3 * length])?,
    )]))?[0]
        .to_f64())
}

#[test]
fn the_runner_passes_the_shared_suite_on_the_double() {
    for cuda_graphs in [true, false] {
        let (mut runner, script) = recorded(cuda_graphs);
        shared_suite(&mut runner);
        assert_eq!(
            script.lock().unwrap().calls.contains(&"replay".into()),
            cuda_graphs
        );
    }
}

#[test]
fn calls_come_in_order_with_the_right_sizes() {
    let (mut runner, script) = recorded(true);
    let since_last = || std::mem::take(&mut script.lock().unwrap().calls).join(", ");
    assert_eq!(since_last(), "profile 0, scratch 100");
    let steps = [
        (
            4,
            "shape 4, allocate 0 48, allocate 1 48, upload 48, clear 48, enqueue, download 48",
        ),
        (4, "capture, upload 48, clear 48, replay, download 48"),
        (4, "upload 48, clear 48, replay, download 48"),
        (2, "shape 2, upload 24, clear 24, enqueue, download 24"),
    ];
    for (length, wanted) in steps {
        call(&mut runner, length, 1.0).unwrap();
        assert_eq!(since_last(), wanted);
    }
    runner
        .select_profile(1)
        .and_then(|()| call(&mut runner, 2, 1.0))
        .unwrap();
    assert_eq!(
        since_last(),
        "profile 1, scratch 5000, shape 2, allocate 0 24, allocate 1 24, upload 24, clear 24, enqueue, download 24"
    );
    assert_eq!(runner.scratch_bytes(), Some(5000));
}

#[test]
fn no_failure_returns_old_audio_or_spoils_the_next_call() {
    for failing in [
        "shape",
        "allocate 0",
        "allocate 1",
        "upload",
        "clear",
        "enqueue",
        "replay",
        "download",
        "profile",
        "scratch",
    ] {
        let (mut runner, script) = recorded(true);
        call(&mut runner, 2, 1.0).unwrap();
        script.lock().unwrap().fail_at = Some(failing);
        let outcomes: Vec<_> = (2..6)
            .map(|value| {
                runner
                    .select_profile(1)
                    .and_then(|()| call(&mut runner, 5, value as f32))
            })
            .collect();
        assert_eq!(
            outcomes.iter().filter(|outcome| outcome.is_err()).count(),
            1,
            "{failing}"
        );
        for (value, outcome) in (2..).zip(outcomes) {
            assert!(
                outcome
                    .ok()
                    .is_none_or(|output| output == [2.0 * f64::from(value); 15]),
                "{failing}"
            );
        }
    }
    let (mut runner, script) = recorded(true);
    call(&mut runner, 2, 1.0).unwrap();
    script.lock().unwrap().idle = true;
    assert_eq!(call(&mut runner, 2, 1.0).unwrap(), [0.0; 6]);
}

#[test]
fn an_engine_that_cannot_be_captured_is_enqueued_and_not_tried_again() {
    let (mut runner, script) = recorded(true);
    script.lock().unwrap().fail_at = Some("capture");
    for (value, length) in [(1.0, 2), (2.0, 2), (3.0, 3), (4.0, 3)] {
        assert_eq!(
            call(&mut runner, length, value).unwrap(),
            vec![2.0 * f64::from(value); 3 * length]
        );
    }
    let count = |name: &str| {
        script
            .lock()
            .unwrap()
            .calls
            .iter()
            .filter(|call| *call == name)
            .count()
    };
    assert_eq!(["capture", "enqueue", "replay"].map(count), [1, 4, 0]);
}
