//! A persistent fork-join pool for jobs that last microseconds.
//!
//! A job ends when its tasks are done, not when every thread has shown up: the share of a thread
//! that has no core is stolen by the others. Idle threads spin briefly, then sleep.

mod disjoint;
mod share;
#[cfg(feature = "trace")]
pub mod trace;

use std::any::Any;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{hint, io, mem};

pub(crate) use disjoint::{Disjoint, Strided};
use share::Share;

const SPINS_BEFORE_YIELD: u32 = 512;
/// How long an idle thread spins. It outlasts the gap between two steps, so that a busy engine's
/// threads never sleep.
const AWAKE_FOR: Duration = Duration::from_millis(1);

type Job<'a> = &'a (dyn Fn(usize) + Sync);

/// Gives a value cache lines of its own: two, because processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct CachePadded<T>(T);

/// One thread's part of the shared state.
#[derive(Default)]
struct ThreadState {
    share: Share,
    /// Set while this thread may be reading the job.
    busy: AtomicBool,
}

struct Shared {
    /// Odd while a job is open.
    epoch: CachePadded<AtomicU64>,
    job: UnsafeCell<Job<'static>>,
    threads: Box<[CachePadded<ThreadState>]>,
    sleepers: AtomicUsize,
    stopping: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    heartbeat: Heartbeat,
}

// SAFETY: `job` is written only while no job is open and no thread is busy, and read only by a busy
// thread that saw it open.
unsafe impl Sync for Shared {}

/// A count that rises as long as the engine computes, even within one long step.
#[derive(Clone, Default)]
pub struct Heartbeat(Arc<CachePadded<AtomicU64>>);

impl Heartbeat {
    /// The current count. Only whether it has changed has any meaning.
    pub fn count(&self) -> u64 {
        self.0.0.load(Relaxed)
    }

    /// Increments the count. Only the pool's owner calls this, so it needs no atomic addition.
    fn beat(&self) {
        self.0.0.store(self.count().wrapping_add(1), Relaxed);
    }
}

/// A fixed set of threads that run one job at a time.
pub struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
    /// Not `Sync`: one job at a time, and none from inside a task.
    one_caller: PhantomData<Cell<()>>,
}

impl Pool {
    /// Starts `threads - 1` threads. The caller of each job works too.
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            epoch: CachePadded::default(),
            job: UnsafeCell::new(&|_| ()),
            threads: (0..threads.max(1))
                .map(|_| CachePadded::default())
                .collect(),
            sleepers: AtomicUsize::new(0),
            stopping: AtomicBool::new(false),
            panic: Mutex::new(None),
            heartbeat: Heartbeat::default(),
        });
        let mut pool = Self {
            shared,
            helpers: Vec::new(),
            one_caller: PhantomData,
        };
        for member in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("compute-{member}"));
            pool.helpers
                .push(builder.spawn(move || shared.help(member))?);
        }
        Ok(pool)
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        #[cfg(feature = "trace")]
        if let Some(threads) = trace::planned_threads() {
            return threads;
        }
        self.shared.threads.len()
    }

    /// Says how many bytes of weights or KV cache the next job moves, for a trace. Without the
    /// `trace` feature it compiles to nothing.
    #[inline(always)]
    pub(crate) fn note_traffic(&self, _bytes: impl FnOnce() -> usize) {
        #[cfg(feature = "trace")]
        trace::note_traffic(_bytes);
    }

    /// A handle on the count of completed tasks, for a watchdog.
    pub fn heartbeat(&self) -> Heartbeat {
        self.shared.heartbeat.clone()
    }

    /// Calls `task` once with each number below `tasks`. A task's panic is raised again here.
    pub fn run(&self, tasks: usize, task: impl Fn(usize) + Sync) {
        #[cfg(feature = "trace")]
        if trace::planned_threads().is_some() {
            return trace::run(tasks, &task);
        }
        match tasks {
            0 => {}
            1 => {
                task(0);
                self.shared.heartbeat.beat();
            }
            _ => self.fork(tasks, &task),
        }
    }

    /// Calls `task` with the number and the items of each chunk.
    pub fn for_each_chunk<T: Send>(
        &self,
        items: &mut [T],
        chunk_len: usize,
        task: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let len = items.len();
        let items = Disjoint::new(items);
        self.run(len.div_ceil(chunk_len), |index| {
            let start = index * chunk_len;
            // SAFETY: each index comes once, and chunks do not overlap.
            task(index, unsafe {
                items.slice(start, chunk_len.min(len - start))
            });
        });
    }

    fn fork(&self, tasks: usize, job: Job) {
        let shared = &*self.shared;
        let tasks = u64::from(u32::try_from(tasks).expect("a job has under 2^32 tasks"));
        let boundary = |member: usize| (tasks * member as u64 / shared.threads.len() as u64) as u32;
        for (index, member) in shared.threads.iter().enumerate() {
            member.0.share.set(boundary(index)..boundary(index + 1));
        }
        // SAFETY: no job is open, so nobody reads the cell. The `'static` borrow never outlives the
        // real one: this call cannot unwind, and returns after the last reader has left.
        unsafe { *shared.job.get() = mem::transmute::<Job, Job<'static>>(job) };
        shared.epoch.0.fetch_add(1, SeqCst);
        if shared.sleepers.load(SeqCst) > 0 {
            self.helpers
                .iter()
                .for_each(|helper| helper.thread().unpark());
        }
        shared.work(0, job);
        shared.epoch.0.fetch_add(1, SeqCst);
        for member in &shared.threads[1..] {
            let mut spins = 0;
            while member.0.busy.load(SeqCst) {
                pause(&mut spins);
            }
        }
        let payload = shared
            .panic
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        if let Some(payload) = payload {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        for helper in self.helpers.drain(..) {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

/// Spins at first, and later lets other threads have the core.
fn pause(spins: &mut u32) {
    if *spins < SPINS_BEFORE_YIELD {
        *spins += 1;
        hint::spin_loop();
    } else {
        thread::yield_now();
    }
}

impl Shared {
    fn help(&self, member: usize) {
        let busy = &self.threads[member].0.busy;
        let mut seen = 0;
        while let Some(epoch) = self.wait_for_change(seen) {
            seen = epoch;
            if epoch % 2 == 1 {
                // Either the caller sees `busy` after closing, or this thread sees the job closed.
                busy.store(true, SeqCst);
                if self.epoch.0.load(SeqCst) == epoch {
                    // SAFETY: the job is open, and the caller now waits for this thread.
                    self.work(member, unsafe { *self.job.get() });
                }
                busy.store(false, Release);
            }
        }
    }

    fn wait_for_change(&self, seen: u64) -> Option<u64> {
        let mut spins = 0;
        let mut idle_since = None;
        loop {
            let epoch = self.epoch.0.load(Acquire);
            if epoch != seen {
                return Some(epoch);
            }
            pause(&mut spins);
            if spins < SPINS_BEFORE_YIELD {
                continue;
            }
            if self.stopping.load(Acquire) {
                return None;
            }
            if idle_since.get_or_insert_with(Instant::now).elapsed() > AWAKE_FOR {
                self.sleepers.fetch_add(1, SeqCst);
                if self.epoch.0.load(SeqCst) == seen {
                    thread::park();
                }
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }

    fn work(&self, member: usize, job: Job) {
        let own = &self.threads[member].0.share;
        let run_all = || {
            loop {
                while let Some(task) = own.take_first() {
                    job(task as usize);
                    if member == 0 {
                        self.heartbeat.beat();
                    }
                }
                let mut others = self.threads[member + 1..]
                    .iter()
                    .chain(&self.threads[..member]);
                match others.find_map(|other| other.0.share.steal_half()) {
                    Some(tasks) => own.set(tasks),
                    None => return,
                }
            }
        };
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(run_all)) {
            *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whatever_the_thread_count() {
        for threads in [1, 2, 3, 16] {
            let pool = Pool::new(threads).unwrap();
            for tasks in 0..300 {
                let mut counts = vec![0; tasks];
                pool.for_each_chunk(&mut counts, 1 + tasks % 3, |_, chunk| {
                    chunk.iter_mut().for_each(|count| *count += 1);
                });
                assert_eq!(counts, vec![1; tasks]);
            }
        }
    }

    #[test]
    fn a_sleeping_thread_wakes_for_the_next_job() {
        let pool = Pool::new(2).unwrap();
        while pool.shared.sleepers.load(SeqCst) == 0 {
            thread::sleep(AWAKE_FOR);
        }
        let both = std::sync::Barrier::new(2);
        let arrived = AtomicUsize::new(0);
        pool.run(2, |_| {
            both.wait();
            arrived.fetch_add(1, Relaxed);
        });
        assert_eq!(arrived.into_inner(), 2);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let pool = Pool::new(3).unwrap();
        let job = || pool.run(50, |task| assert_ne!(task, 41));
        assert!(panic::catch_unwind(AssertUnwindSafe(job)).is_err());
        let sum = AtomicUsize::new(0);
        pool.run(50, |task| _ = sum.fetch_add(task, Relaxed));
        assert_eq!(sum.into_inner(), 1225);
    }
}
