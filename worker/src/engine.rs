//! The thread that owns the compute pool, and steps every model's scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use drover_engine::scheduler::Scheduler;
use drover_engine::{Cpu, CpuError, Heartbeat};
use tokio::sync::oneshot;

use crate::Error;
use crate::loading::{self, ModelFile, Served};

#[derive(Default)]
struct Flags {
    stepping: AtomicBool,
    stopping: AtomicBool,
}

/// A handle on the engine's thread, and on the models that it runs. Dropping it stops the thread.
pub(crate) struct Engine {
    pub models: Vec<Arc<Served>>,
    thread: Thread,
    heartbeat: Heartbeat,
    flags: Arc<Flags>,
}

impl Engine {
    /// Starts the thread and loads the models. `on_step` is called with the index of the model that
    /// is about to compute, or with `None` when the engine goes idle.
    pub(crate) async fn start(
        cpu: Cpu,
        files: Vec<ModelFile>,
        on_step: impl Fn(Option<usize>) + Send + 'static,
    ) -> Result<Self, Error> {
        let (ready, started) = oneshot::channel();
        let body = move || match loading::load_all(files, &cpu) {
            Err(error) => drop(ready.send(Err(error))),
            Ok(loaded) => {
                let (models, schedulers) = loaded
                    .into_iter()
                    .map(|(served, scheduler)| (Arc::new(served), scheduler))
                    .unzip();
                let flags = Arc::<Flags>::default();
                let (thread, heartbeat) = (thread::current(), cpu.heartbeat());
                drop(ready.send(Ok(Self {
                    models,
                    thread,
                    heartbeat,
                    flags: Arc::clone(&flags),
                })));
                run(schedulers, &cpu, &flags, on_step);
            }
        };
        thread::Builder::new()
            .name("engine".into())
            .spawn(body)
            .map_err(CpuError::Threads)?;
        started.await.map_err(|_| Error::EngineGone)?
    }

    /// Wakes an idle engine. It must be called after a request is admitted.
    pub(crate) fn wake(&self) {
        self.thread.unpark();
    }

    /// A count that rises while the engine makes progress, or `None` while it has nothing to
    /// compute.
    pub(crate) fn progress(&self) -> Option<u64> {
        self.flags
            .stepping
            .load(Relaxed)
            .then(|| self.heartbeat.count())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.flags.stopping.store(true, Relaxed);
        self.wake();
    }
}

/// Steps the schedulers until told to stop. Of the models with work, the one that has had the least
/// compute time goes next.
fn run(schedulers: Vec<Scheduler>, cpu: &Cpu, flags: &Flags, on_step: impl Fn(Option<usize>)) {
    let mut queue: Vec<_> = schedulers
        .into_iter()
        .enumerate()
        .map(|(model, scheduler)| (Duration::ZERO, model, scheduler))
        .collect();
    while !flags.stopping.load(Relaxed) {
        flags.stepping.store(true, Relaxed);
        queue.sort_by_key(|&(used, ..)| used);
        let began = Instant::now();
        match queue.iter_mut().position(|(_, model, scheduler)| {
            on_step(Some(*model));
            scheduler.step(cpu)
        }) {
            Some(index) => {
                // Idle models are brought level with this one, so they cannot save up time.
                let used = queue[index].0;
                queue[..index].iter_mut().for_each(|entry| entry.0 = used);
                queue[index].0 += began.elapsed();
            }
            None => {
                flags.stepping.store(false, Relaxed);
                on_step(None);
                thread::park();
            }
        }
    }
}
