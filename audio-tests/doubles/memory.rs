//! Device and pinned memory, and who may touch it when.

use crate::{broken, require};
use std::collections::BTreeMap;
use std::ops::Range;

/// For each stream, how much of its work is known to have been done before some moment.
#[derive(Clone, Default)]
pub struct Clock(pub BTreeMap<usize, usize>);

/// A stream, and the place of a piece of work in it, counted from 1.
pub type Stamp = (usize, usize);

impl Clock {
    pub fn has(&self, (stream, place): Stamp) -> bool {
        self.0.get(&stream).is_some_and(|&done| done >= place)
    }

    pub fn join(&mut self, other: &Self) {
        for (&stream, &place) in &other.0 {
            let own = self.0.entry(stream).or_default();
            *own = place.max(*own);
        }
    }
}

#[derive(Clone)]
pub struct Access {
    pub bytes: Range<usize>,
    pub writes: bool,
}

impl Access {
    pub fn new(address: usize, bytes: usize, writes: bool) -> Self {
        let bytes = address..address + bytes;
        Self { bytes, writes }
    }
}

pub struct Block {
    size: usize,
    /// None for pinned host memory.
    pub gpu: Option<usize>,
    /// Those that the host does not yet know to be done.
    uses: Vec<(Stamp, Access)>,
}

/// Addresses are never given out twice, so a stale one is always noticed.
#[derive(Default)]
pub struct Memory(BTreeMap<usize, Block>);

fn protect(address: usize, size: usize, allowed: i32) {
    unsafe { libc::mprotect(address as *mut _, size, allowed) };
}

const ANY: i32 = libc::PROT_READ | libc::PROT_WRITE;

impl Memory {
    pub fn allocate(&mut self, size: usize, gpu: Option<usize>) -> usize {
        require(size > 0, "an allocation of no bytes");
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let address = unsafe { libc::mmap(std::ptr::null_mut(), size, ANY, flags, -1, 0) };
        // New memory holds anything.
        unsafe { address.write_bytes(0x5a, size.min(1 << 22)) };
        let uses = Vec::new();
        self.0.insert(address as usize, Block { size, gpu, uses });
        address as usize
    }

    pub fn free(&mut self, address: usize, gpu: Option<usize>) {
        let block = self.0.remove(&address);
        let block = block.unwrap_or_else(|| broken("a free of what is not allocated"));
        require(block.gpu == gpu, "a free in the wrong context");
        require(
            block.uses.is_empty(),
            "memory is freed while work may still use it",
        );
        unsafe { libc::madvise(address as *mut _, block.size, libc::MADV_DONTNEED) };
        protect(address, block.size, libc::PROT_NONE);
    }

    pub fn holding(&mut self, bytes: &Range<usize>) -> Option<&mut Block> {
        let (start, block) = self.0.range_mut(..=bytes.start).next_back()?;
        (bytes.end <= start + block.size).then_some(block)
    }

    /// Notes a use by work that is queued at `stamp`, and that follows all that `clock` has.
    pub fn note(&mut self, access: &Access, gpu: Option<usize>, stamp: Stamp, clock: &Clock) {
        let Some(block) = self.holding(&access.bytes) else {
            // Pageable host memory is not ours to follow.
            return require(
                gpu.is_none(),
                "a use of device memory that is freed, or too small",
            );
        };
        require(block.gpu == gpu, "a use of another context's memory");
        let Range { start, end } = access.bytes;
        let races = |(other, used): &(Stamp, Access)| {
            let overlaps = used.bytes.start < end && start < used.bytes.end;
            overlaps && (used.writes || access.writes) && !clock.has(*other)
        };
        require(
            !block.uses.iter().any(races),
            "two streams use the same memory in no fixed order",
        );
        block.uses.push((stamp, access.clone()));
    }

    /// Forgets the uses that the host knows to be done.
    pub fn settle(&mut self, host: &Clock) {
        for block in self.0.values_mut() {
            block.uses.retain(|(stamp, _)| !host.has(*stamp));
        }
    }

    /// Makes the host fault on pinned memory that a pending copy uses.
    pub fn guard_pinned(&self) {
        for (&address, block) in self.0.iter().filter(|(_, block)| block.gpu.is_none()) {
            let allowed = match block.uses.iter().map(|(_, access)| access.writes).max() {
                Some(true) => libc::PROT_NONE,
                Some(false) => libc::PROT_READ,
                None => ANY,
            };
            protect(address, block.size, allowed);
        }
    }

    /// Lets a copy at the pinned memory that it was queued for.
    pub fn open_pinned(&self, at: usize) {
        if let Some((&address, block)) = self.0.range(..=at).next_back()
            && at < address + block.size
        {
            protect(address, block.size, ANY);
        }
    }

    pub fn device_bytes(&self) -> usize {
        let on_device = self.0.values().filter(|block| block.gpu.is_some());
        on_device.map(|block| block.size).sum()
    }

    pub fn blocks(&self) -> usize {
        self.0.len()
    }
}
