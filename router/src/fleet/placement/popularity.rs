//! Finds the prefixes that are so common that more workers should compute and cache them.

use super::prefix::{Mark, Prefix};

const SLOTS: usize = 4096;
/// At this many requests all counts are halved, so that they follow the traffic.
const WINDOW: u16 = 1024;
/// A prefix that was seen no more often than this does not count as popular.
const CHANCE_COUNT: u16 = 2;

#[derive(Debug, Default, Clone, Copy)]
struct Slot {
    tag: u16,
    count: u16,
}

/// How many of a model's recent requests began with each of the commonest prefixes.
#[derive(Debug)]
pub(crate) struct Popularity {
    slots: Vec<Slot>,
    requests: u16,
}

impl Default for Popularity {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default(); SLOTS],
            requests: 0,
        }
    }
}

impl Popularity {
    /// Counts a request. Prefixes that share a slot lower each other's count, so the commonest
    /// keeps the slot.
    pub(crate) fn count(&mut self, prefix: &Prefix) {
        for (index, tag) in prefix.marks.iter().map(locate) {
            let slot = &mut self.slots[index];
            if slot.tag == tag || slot.count == 0 {
                *slot = Slot {
                    tag,
                    count: slot.count.saturating_add(1),
                };
            } else {
                slot.count -= 1;
            }
        }
        self.requests += 1;
        if self.requests == WINDOW {
            self.requests /= 2;
            self.slots.iter_mut().for_each(|slot| slot.count /= 2);
        }
    }

    /// Entry `n` is the share of the prompt's prefill that counts against a worker that has the
    /// first `n` marks cached.
    ///
    /// Popular prefixes are discounted: one that brings three workers' share of the traffic counts
    /// a third. Otherwise, the few workers that have it cached would get all of that traffic.
    pub(crate) fn chargeable_shares(&self, prefix: &Prefix, workers: usize) -> Vec<f64> {
        let mut shares =
            vec![1.0 - prefix.share_before(prefix.marks.len()); prefix.marks.len() + 1];
        for (n, (index, tag)) in prefix.marks.iter().map(locate).enumerate().rev() {
            let slot = self.slots[index];
            let count = if slot.tag == tag {
                slot.count.saturating_sub(CHANCE_COUNT)
            } else {
                0
            };
            let copies = workers as f64 * f64::from(count) / f64::from(self.requests.max(1));
            let block = prefix.share_before(n + 1) - prefix.share_before(n);
            shares[n] = shares[n + 1] + block / copies.max(1.0);
        }
        shares
    }
}

fn locate(mark: &Mark) -> (usize, u16) {
    (mark.hash as usize % SLOTS, (mark.hash >> 48) as u16)
}
