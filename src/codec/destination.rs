//! Where the kept part of each call's output goes.

use super::session::Session;
use super::signal::DeviceMemory;
use crate::backend::call::{Rows, View};
use crate::backend::{Device, ForeignStream, Tensor};
use crate::refusal::Refusal;
use anyhow::{Result, ensure};
use std::ops::Range;

/// Takes an entry's place, an output, and the frames of it to keep.
type Receiver<'a> = dyn FnMut(usize, View, Range<usize>) -> Result<()> + 'a;

pub enum Destination<'a> {
    Host(&'a mut Receiver<'a>),
    Device(&'a mut ToDevice),
    /// A warm-up drops each output, and keeps its call's shape ready for good.
    WarmUp,
}

impl Destination<'_> {
    /// The outputs that a call must bring to the host.
    pub fn downloads(&self) -> usize {
        usize::from(!matches!(self, Self::Device(_)))
    }

    /// Takes these frames of the call that has just been launched, whose output has this shape.
    /// Returns them if they wait for `collect`.
    pub fn take(
        &mut self,
        session: &mut Session,
        shape: &[usize],
        keep: Range<usize>,
    ) -> Result<Option<Range<usize>>> {
        match self {
            Self::Host(_) => return Ok(Some(keep)),
            Self::Device(to) => match to.rows(shape, keep)? {
                [from, _] if from.width == 0 => {}
                [from, to] => device(session)?.copy_out(from, to)?,
            },
            Self::WarmUp => _ = session.runner.collect()?,
        }
        self.ran(session).map(|()| None)
    }

    /// Waits for the oldest call, if any frames wait.
    pub fn collect(
        &mut self,
        session: &mut Session,
        entry: usize,
        keep: Option<Range<usize>>,
    ) -> Result<()> {
        match (self, keep) {
            (Self::Host(each), Some(keep)) => each(entry, session.runner.collect()?, keep),
            _ => Ok(()),
        }
    }

    /// Follows a call whose outputs have been collected.
    pub fn ran(&self, session: &mut Session) -> Result<()> {
        match self {
            Self::WarmUp => device(session)?.pin_last_shape(),
            _ => Ok(()),
        }
    }

    /// Takes frames of an output that is on the host already.
    pub fn add(
        &mut self,
        session: &mut Session,
        entry: usize,
        output: &Tensor,
        keep: Range<usize>,
    ) -> Result<()> {
        match self {
            Self::Host(each) => each(entry, View::of(output), keep),
            Self::Device(to) => {
                let [from, to] = to.rows(output.shape(), keep)?;
                let bytes = &output.bytes()[from.address as usize..][..from.width];
                device(session)?.put(bytes, to.address)
            }
            Self::WarmUp => Ok(()),
        }
    }
}

/// Work in the order of a caller's stream, from `begin` to `end`.
pub struct ToDevice {
    out: DeviceMemory,
    stream: ForeignStream,
    layout: Layout,
    written: usize,
}

#[derive(Clone, Copy)]
pub enum Layout {
    /// `[1, frames, channels]`.
    Interleaved,
    /// One whole channel after another, each of this length.
    Planar(usize),
}

impl ToDevice {
    pub fn begin(
        session: &mut Session,
        [input, out]: [DeviceMemory; 2],
        stream: ForeignStream,
        layout: Layout,
    ) -> Result<Self> {
        out.check_type("the output", session.outputs()[0].data_type)?;
        device(session)?.follow(stream, [input.address, out.address])?;
        Ok(Self {
            out,
            stream,
            layout,
            written: 0,
        })
    }

    /// Returns the steps that were delivered. A failure leaves zeros.
    pub fn end(self, session: &mut Session, outcome: Result<()>) -> Result<usize> {
        let (device, out) = (device(session)?, self.out);
        let outcome = outcome.and_then(|()| device.lead(self.stream));
        if outcome.is_err() {
            // The first failure is the one to tell of.
            let _ = device.clear(out.address, out.elements * out.data_type.size());
            let _ = device.lead(self.stream);
        }
        outcome.map(|()| self.written)
    }

    /// Where the kept steps are in an output, and where they go.
    fn rows(&mut self, shape: &[usize], keep: Range<usize>) -> Result<[Rows; 2]> {
        let (axis, row_length) = match self.layout {
            Layout::Interleaved => (1, 0),
            Layout::Planar(length) => (shape.len() - 1, length),
        };
        let count: usize = shape[..axis].iter().product();
        let step: usize = shape[axis + 1..].iter().product();
        let (place, room) = (self.written..self.written + keep.len(), self.out.elements);
        ensure!(
            (count * row_length).max(place.end) * step <= room,
            Refusal(format!("the output has room for only {room} values"))
        );
        self.written = place.end;
        let step = step * self.out.data_type.size();
        let rows = |address, length: usize, steps: Range<usize>| Rows {
            address: address + (steps.start * step) as u64,
            pitch: length * step,
            width: steps.len() * step,
            count,
        };
        let to = rows(self.out.address, row_length, place);
        Ok([rows(0, shape[axis], keep), to])
    }
}

fn device(session: &mut Session) -> Result<&mut dyn Device> {
    let problem = "device memory needs an engine, and this is a graph on the CPU";
    let device = session.runner.device();
    device.ok_or_else(|| Refusal(problem.into()).into())
}
