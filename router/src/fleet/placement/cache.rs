//! What workers probably have in their prefix caches. Both tables have a fixed size and may forget.

use drover_proto::v1;

use super::{
    MemberId,
    prefix::{Mark, Prefix},
};

const SETS: usize = 1024;
const WAYS: usize = 4;
const HINT_SLOTS: usize = 1 << 19;
const MOST_HINTS: usize = 8;

#[derive(Debug, Default, Clone, Copy)]
struct Entry {
    /// Part of the prefix's hash, or 0 for an empty entry.
    tag: u32,
    used_at: u32,
}

/// This router's estimate of one replica's prefix cache. Its clock counts inserted tokens, because
/// an LRU cache keeps a prefix until a whole cache's worth has been inserted after it.
#[derive(Debug)]
pub struct CacheModel {
    sets: Vec<[Entry; WAYS]>,
    clock: u32,
}

impl Default for CacheModel {
    fn default() -> Self {
        Self {
            sets: vec![Default::default(); SETS],
            clock: 0,
        }
    }
}

impl CacheModel {
    /// How many of the prompt's marks are probably cached, or `None` if fewer than `at_least`. The
    /// threshold rules out most replicas with one look-up, which matters in a large fleet.
    pub fn marks_held(
        &self,
        prefix: &Prefix,
        at_least: usize,
        load: &v1::ModelLoad,
    ) -> Option<usize> {
        let holds = |mark: &Mark| {
            let (set, tag) = locate(mark);
            let is_fresh = |entry| u64::from(self.age(entry)) < load.kv_capacity_tokens;
            self.sets[set]
                .iter()
                .any(|entry| entry.tag == tag && is_fresh(entry))
        };
        let first = at_least.max(1);
        if prefix.marks.get(first - 1).is_some_and(holds) {
            Some(first + prefix.marks[first..].partition_point(holds))
        } else {
            (at_least == 0).then_some(0)
        }
    }

    /// Notes that the replica took this prompt, and that `new_tokens` go into its cache.
    pub fn insert(&mut self, prefix: &Prefix, new_tokens: f64) {
        self.clock = self.clock.wrapping_add(new_tokens as u32);

        for mark in &prefix.marks {
            let (set, tag) = locate(mark);
            let way = (0..WAYS).max_by_key(|&way| {
                let entry = &self.sets[set][way];
                (entry.tag == tag, entry.tag == 0, self.age(entry))
            });
            self.sets[set][way.unwrap_or(0)] = Entry {
                tag,
                used_at: self.clock,
            };
        }
    }

    fn age(&self, entry: &Entry) -> u32 {
        self.clock.wrapping_sub(entry.used_at)
    }
}

fn locate(mark: &Mark) -> (usize, u32) {
    (mark.hash as usize % SETS, (mark.hash >> 32) as u32 | 1)
}

/// The workers that last took each prefix, so that a sample of a large fleet includes them.
#[derive(Debug, Default)]
pub(crate) struct Hints {
    slots: Vec<[Option<MemberId>; 2]>,
}

impl Hints {
    pub(crate) fn insert(&mut self, prefix: &Prefix, member: MemberId) {
        if self.slots.is_empty() {
            self.slots = vec![[None; 2]; HINT_SLOTS];
        }
        for mark in &prefix.marks {
            let slot = &mut self.slots[mark.hash as usize % HINT_SLOTS];
            if slot[0] != Some(member) {
                *slot = [Some(member), slot[0]];
            }
        }
    }

    /// A few workers that may hold some of the prompt.
    pub(crate) fn holders(&self, prefix: &Prefix) -> Vec<MemberId> {
        let slot = |mark: &Mark| self.slots.get(mark.hash as usize % HINT_SLOTS);
        // Slots carry no tag, so a hash collision can name a worker that lacks the prefix. A worker
        // that holds a mark also took the one before it, and a collision seldom names the same
        // worker twice in a row.
        let mut holders = Vec::new();
        for pair in prefix.marks.windows(2).rev() {
            let (Some(shorter), Some(longer)) = (slot(&pair[0]), slot(&pair[1])) else {
                break;
            };
            for &member in longer.iter().flatten() {
                if shorter.contains(&Some(member)) && !holders.contains(&member) {
                    holders.push(member);
                }
            }
            if holders.len() >= MOST_HINTS {
                break;
            }
        }
        holders
    }
}
