//! One thread's share of a job's tasks.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A range of task numbers, for work stealing. Its owner takes from the front and others steal from
/// the back, so each thread reads memory in one long run.
#[derive(Default)]
pub(super) struct Share(AtomicU64);

fn pack(tasks: Range<u32>) -> u64 {
    u64::from(tasks.end) << 32 | u64::from(tasks.start)
}

fn unpack(bits: u64) -> Range<u32> {
    bits as u32..(bits >> 32) as u32
}

impl Share {
    pub(super) fn set(&self, tasks: Range<u32>) {
        self.0.store(pack(tasks), Relaxed);
    }

    pub(super) fn take_first(&self) -> Option<u32> {
        let shorten = |bits| (!unpack(bits).is_empty()).then_some(bits + 1);
        let before = self.0.fetch_update(Relaxed, Relaxed, shorten).ok()?;
        Some(unpack(before).start)
    }

    pub(super) fn steal_half(&self) -> Option<Range<u32>> {
        let middle = |tasks: &Range<u32>| tasks.start.midpoint(tasks.end);
        let shorten = |bits| {
            let tasks = unpack(bits);
            (!tasks.is_empty()).then(|| pack(tasks.start..middle(&tasks)))
        };
        let before = unpack(self.0.fetch_update(Relaxed, Relaxed, shorten).ok()?);
        Some(middle(&before)..before.end)
    }
}
