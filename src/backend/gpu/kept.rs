//! A stream's state, which waits on the device between its calls.
//!
//! It is copied to and from a context's buffers and never swapped with them, so the addresses that
//! a CUDA graph has recorded stay right.

use super::context::Context;
use super::cuda::{Buffer, CudaStream, Event};
use super::engine::LoadedPlan;
use crate::backend::call::State;
use crate::backend::driver::Gpu;
use anyhow::{Context as _, Result};

struct Kept {
    gpu: &'static Gpu,
    /// By input.
    buffers: Vec<Buffer>,
    /// Recorded after the last work that uses them.
    released: Event,
}

pub fn address(state: &State, input: usize) -> Result<u64> {
    let kept = state.memory::<Kept>();
    Ok(kept.context("no state is kept")?.buffers[input].address())
}

/// Queues the copies of each stream's state for an input to its row of `(address, bytes)`.
pub fn restore(
    (states, rows): (&[&mut State], usize),
    (input, first): (usize, i32),
    (to, bytes): (u64, usize),
    stream: &CudaStream,
) -> Result<()> {
    let started = |row: usize| states.get(row).filter(|state| state.shape(input).is_some());
    if (0..rows).any(|row| started(row).is_none()) {
        stream.clear(to, bytes)?;
    }
    let bytes = bytes / rows;
    (0..rows).try_for_each(|row| match (started(row), to + (row * bytes) as u64) {
        (Some(state), to) => stream.copy(address(state, input)?, to, bytes),
        (None, to) if first != 0 => stream.fill(to, 1, first as u32),
        (None, _) => Ok(()),
    })
}

/// Queues the copies of what one row of the context's call leaves for the next.
pub fn keep(
    (state, row, rows): (&mut State, usize, usize),
    engine: &LoadedPlan,
    context: &Context,
    stream: &CudaStream,
) -> Result<()> {
    let (gpu, carried) = (engine.gpu, &engine.interface.carried);
    if state.memory::<Kept>().is_none() {
        state.memory = Some(Box::new(Kept {
            gpu,
            buffers: carried.iter().map(|_| Buffer::default()).collect(),
            released: Event::new(gpu)?,
        }));
    }
    state.changes += 1;
    let kept = state.memory.as_mut().and_then(|kept| kept.downcast_mut());
    let kept: &mut Kept = kept.context("no state is kept")?;
    let slots = carried.iter().map(|&output| Some(carried.len() + output?));
    for (buffer, slot) in kept.buffers.iter_mut().zip(slots.clone()) {
        let Some((address, bytes)) = slot.map(|slot| context.memory(slot)) else {
            continue;
        };
        let (address, bytes) = (address + (row * (bytes / rows)) as u64, bytes / rows);
        if !buffer.holds(bytes) {
            if buffer.holds(0) {
                // This very call still has to read the old one.
                stream.wait()?;
            }
            // A cache that grows with every call is moved only now and then.
            buffer.reserve(gpu, bytes.next_power_of_two())?;
        }
        stream.copy(address, buffer.address(), bytes)?;
    }
    stream.record(&kept.released)?;
    state.shapes.clear();
    let shapes = slots.map(|slot| Some(context.shapes[slot?].of_a_row(rows)));
    state.shapes.extend(shapes);
    Ok(())
}

impl Drop for Kept {
    fn drop(&mut self) {
        if let Ok(_current) = self.gpu.enter() {
            // A failed stream has no work left to wait for.
            let _ = self.released.wait();
        }
    }
}
