//! The cache manager: the paged KV cache's bookkeeping, and the prefix cache on top of it.
//!
//! It hands out page ids and never touches the pages' memory. Computed pages form a tree for each
//! namespace, keyed by their tokens. A page that no sequence holds stays in the tree until its room
//! is needed, and the least recently used is evicted first. A sequence holds every ancestor of its
//! pages and releases its last page first, so the page to evict is always a leaf.

use std::collections::BTreeMap;

use drover_kernels::{PAGE_TOKENS, PageId};

/// Pads the key of a page that is not full.
const NO_TOKEN: u32 = u32::MAX;

/// Sequences share cached prefixes only within a namespace. Each `cache_salt` has its own.
pub(crate) type Namespace = u128;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Parent {
    Root(Namespace),
    Page(PageId),
}

type Key = (Parent, [u32; PAGE_TOKENS]);

/// The key of the page that holds `tokens` after the pages `before`.
fn key(namespace: Namespace, before: &[PageId], tokens: &[u32]) -> Key {
    (
        before
            .last()
            .map_or(Parent::Root(namespace), |&id| Parent::Page(id)),
        std::array::from_fn(|index| tokens.get(index).copied().unwrap_or(NO_TOKEN)),
    )
}

pub(crate) fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[derive(Default)]
struct Page {
    holders: u32,
    key: Option<Key>,
    idle_since: u64,
}

/// The pages of one sequence, in order: vLLM's block table.
#[derive(Default)]
pub(crate) struct PageTable {
    pub ids: Vec<PageId>,
    /// How many of the first pages are in the prefix cache, and so may no longer be written.
    published: usize,
    namespace: Namespace,
}

/// What a sequence gets when it starts: its pages, and how much of it the prefix cache held.
pub(crate) struct Attached {
    pub table: PageTable,
    pub cached_tokens: usize,
    /// A partly matching page and the sequence's own page that must become a copy of it.
    pub copy: Option<(PageId, PageId)>,
}

struct Hit {
    whole: Vec<PageId>,
    partial: Option<(PageId, usize)>,
}

impl Hit {
    fn tokens(&self) -> usize {
        self.whole.len() * PAGE_TOKENS + self.partial.map_or(0, |(_, tokens)| tokens)
    }
}

/// Allocates KV pages to sequences, and keeps computed pages for reuse (vLLM's block manager).
pub(crate) struct CacheManager {
    capacity: usize,
    /// False for an encoder, whose keys also depend on the tokens that follow them.
    caches_prefixes: bool,
    /// Beyond this many idle pages, an old one is reused before new memory is touched.
    idle_limit: usize,
    /// The pages that have ever been used. The rest have no memory behind them yet.
    pages: Vec<Page>,
    free: Vec<PageId>,
    tree: BTreeMap<Key, PageId>,
    idle: BTreeMap<u64, PageId>,
    clock: u64,
}

impl CacheManager {
    pub(crate) fn new(capacity: usize, idle_limit: usize, caches_prefixes: bool) -> Self {
        let (tree, idle) = (BTreeMap::new(), BTreeMap::new());
        Self {
            capacity,
            caches_prefixes,
            idle_limit,
            pages: Vec::new(),
            free: Vec::new(),
            tree,
            idle,
            clock: 0,
        }
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.capacity, self.idle_limit, self.caches_prefixes);
    }

    /// How many pages sequences hold now.
    pub(crate) fn held(&self) -> usize {
        self.pages.len() - self.free.len() - self.idle.len()
    }

    pub(crate) fn cached_tokens(&self, namespace: Namespace, tokens: &[u32]) -> usize {
        self.find(namespace, tokens).tokens()
    }

    /// Allocates pages for `len` positions, reusing the longest cached prefix of `reusable`.
    /// Returns `None` unless `spare` pages would still be free afterwards.
    pub(crate) fn attach(
        &mut self,
        namespace: Namespace,
        reusable: &[u32],
        len: usize,
        spare: usize,
    ) -> Option<Attached> {
        let hit = self.find(namespace, reusable);
        let shared = hit
            .whole
            .iter()
            .filter(|&&id| self.pages[id as usize].holders > 0)
            .count();
        if self.held() + len.div_ceil(PAGE_TOKENS) - shared + spare > self.capacity {
            return None;
        }
        let (cached_tokens, source) = (hit.tokens(), hit.partial.map(|(id, _)| id));
        hit.whole.iter().for_each(|&id| self.hold(id));
        if let Some(id) = source {
            // Marks the page as recently used. If `grow` evicts it anyway, its contents stay intact
            // until they have been copied.
            self.hold(id);
            self.release(id);
        }
        let mut table = PageTable {
            published: hit.whole.len(),
            ids: hit.whole,
            namespace,
        };
        self.grow(&mut table, len);
        let copy = source.map(|from| (from, table.ids[table.published]));
        Some(Attached {
            table,
            cached_tokens,
            copy,
        })
    }

    /// Makes room for `len` positions, or changes nothing and returns false.
    pub(crate) fn grow(&mut self, table: &mut PageTable, len: usize) -> bool {
        let more = len.div_ceil(PAGE_TOKENS).saturating_sub(table.ids.len());
        let fits = self.held() + more <= self.capacity;
        if fits {
            table.ids.extend((0..more).map(|_| self.allocate()));
        }
        fits
    }

    /// Offers the full pages among the `computed` tokens to other sequences.
    pub(crate) fn publish(&mut self, table: &mut PageTable, computed: &[u32]) {
        self.insert(
            table,
            &computed[..computed.len() / PAGE_TOKENS * PAGE_TOKENS],
        );
    }

    /// Gives the pages back, keeping the `computed` tokens in the cache.
    pub(crate) fn detach(&mut self, mut table: PageTable, computed: &[u32]) {
        self.insert(&mut table, computed);
        table.ids.into_iter().rev().for_each(|id| self.release(id));
    }

    fn insert(&mut self, table: &mut PageTable, tokens: &[u32]) {
        if !self.caches_prefixes {
            return;
        }
        for tokens in tokens.chunks(PAGE_TOKENS).skip(table.published) {
            let index = table.published;
            let (key, own) = (
                key(table.namespace, &table.ids[..index], tokens),
                table.ids[index],
            );
            let id = *self.tree.entry(key).or_insert(own);
            self.pages[id as usize].key = Some(key);
            if id != own {
                // Another sequence computed the same tokens, and so the same bits.
                self.hold(id);
                self.release(own);
                table.ids[index] = id;
            }
            table.published += 1;
        }
    }

    fn find(&self, namespace: Namespace, tokens: &[u32]) -> Hit {
        let mut whole = Vec::new();
        for tokens in tokens.chunks(PAGE_TOKENS) {
            let wanted = key(namespace, &whole, tokens);
            // In sorted order, the longest common prefix is with one of the two neighbours.
            let neighbours = [
                self.tree.range(wanted..).next(),
                self.tree.range(..wanted).next_back(),
            ];
            let siblings = neighbours
                .into_iter()
                .flatten()
                .filter(|(key, _)| key.0 == wanted.0);
            let matches = siblings.map(|(key, &id)| (id, common_prefix(&key.1, tokens)));
            match matches.max_by_key(|&(_, common)| common) {
                Some((id, PAGE_TOKENS)) => whole.push(id),
                partial => {
                    return Hit {
                        whole,
                        partial: partial.filter(|&(_, common)| common > 0),
                    };
                }
            }
        }
        Hit {
            whole,
            partial: None,
        }
    }

    fn allocate(&mut self) -> PageId {
        let evict = self.idle.len() > self.idle_limit || self.pages.len() == self.capacity;
        let id = match self.free.pop() {
            Some(id) => id,
            None if evict => {
                self.idle
                    .pop_first()
                    .expect("the caller counted the room")
                    .1
            }
            None => {
                self.pages.push(Page::default());
                (self.pages.len() - 1) as PageId
            }
        };
        let page = &mut self.pages[id as usize];
        page.holders = 1;
        if let Some(key) = page.key.take() {
            self.tree.remove(&key);
        }
        id
    }

    fn hold(&mut self, id: PageId) {
        let page = &mut self.pages[id as usize];
        if page.holders == 0 {
            self.idle.remove(&page.idle_since);
        }
        page.holders += 1;
    }

    fn release(&mut self, id: PageId) {
        let page = &mut self.pages[id as usize];
        page.holders -= 1;
        match (page.holders, page.key) {
            (1.., _) => {}
            (0, None) => self.free.push(id),
            (0, Some(_)) => {
                self.clock += 1;
                page.idle_since = self.clock;
                self.idle.insert(self.clock, id);
            }
        }
    }
}

#[cfg(test)]
mod tests;
