//! The scheduler, stepped by hand, on the real test model.

mod admission;
mod answers;
mod neighbours;
mod options;
mod sharing;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};

use drover_engine::gguf::Gguf;
use drover_engine::scheduler::*;
use drover_engine::text::{Encode, Format, Language};
use drover_engine::{Cpu, Model, Sampling};

static LOADED: LazyLock<(Arc<Model>, Language)> = LazyLock::new(|| {
    let path = PathBuf::from(std::env::var_os("DROVER_TEST_MODEL").expect("run scripts/test"));
    let file = Gguf::open(&path).unwrap();
    let model = Model::load(&file, &Cpu::new(2, None).unwrap()).unwrap();
    (
        Arc::new(model),
        Language::from_metadata(file.metadata()).unwrap(),
    )
});

fn encode(text: &str) -> Vec<u32> {
    LOADED.1.tokenizer().encode(
        text,
        Encode {
            add_special: false,
            parse_special: true,
        },
    )
}

/// A prompt of `len` tokens that shares nothing with those of other seeds.
fn noise(seed: u32, len: u32) -> Vec<u32> {
    (0..len)
        .map(|index| 1000 + (seed * 7919 + index * 104_729) % 30_000)
        .collect()
}

/// Sampled, of exactly `max_tokens`, and with log probabilities, which show any changed bit.
fn request(tokens: Vec<u32>, max_tokens: usize) -> Generation {
    let mut request = shaped(tokens, None, &[]);
    (
        request.max_tokens,
        request.top_logprobs,
        request.sampling.ignore_eos,
    ) = (max_tokens, Some(2), true);
    request
}

fn shaped(tokens: Vec<u32>, format: Option<Format>, stop: &[String]) -> Generation {
    let prompt = LOADED
        .1
        .prepare_completion(tokens, format.as_ref(), stop)
        .unwrap();
    Generation::new(prompt, Sampling::default())
}

#[derive(Default)]
struct Heard {
    events: Mutex<Vec<Event>>,
    left: AtomicBool,
}

impl Listener for Heard {
    fn send(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }

    fn has_left(&self) -> bool {
        self.left.load(Relaxed)
    }
}

impl Heard {
    fn pick<T>(&self, pick: impl Fn(&Event) -> Option<T>) -> Vec<T> {
        self.events
            .lock()
            .unwrap()
            .iter()
            .filter_map(pick)
            .collect()
    }

    /// A choice's token events.
    fn answer(&self, wanted: u32) -> Vec<Event> {
        self.pick(|event| {
            matches!(event, Event::Token { choice, .. } if *choice == wanted).then(|| event.clone())
        })
    }

    fn tokens(&self) -> Vec<u32> {
        self.pick(|event| {
            if let Event::Token { token, .. } = event {
                Some(*token)
            } else {
                None
            }
        })
    }

    fn text(&self) -> String {
        self.pick(|event| {
            if let Event::Token { piece, .. } = event {
                Some(piece.text.clone())
            } else {
                None
            }
        })
        .concat()
    }

    fn endings(&self) -> Vec<FinishReason> {
        self.pick(|event| {
            if let Event::Finished { reason, .. } = event {
                Some(*reason)
            } else {
                None
            }
        })
    }

    /// `None` until it has started.
    fn cached(&self) -> Option<usize> {
        self.pick(|event| {
            if let Event::Started { cached_tokens, .. } = event {
                Some(*cached_tokens)
            } else {
                None
            }
        })
        .pop()
    }
}

struct Rig {
    cpu: Cpu,
    scheduler: Scheduler,
    intake: Intake,
}

impl Rig {
    fn new(limits: Limits) -> Self {
        let (cpu, (model, language)) = (Cpu::new(1, None).unwrap(), &*LOADED);
        let scheduler = Scheduler::new(
            Arc::clone(model),
            language.tokenizer().end_tokens(),
            limits,
            &cpu,
        )
        .unwrap();
        Self {
            cpu,
            intake: scheduler.intake(),
            scheduler,
        }
    }

    fn roomy() -> Self {
        Self::new(Limits::new(1024, 8))
    }

    fn try_submit(
        &self,
        request: Generation,
        adjust: impl FnOnce(&mut Caller),
    ) -> Result<Arc<Heard>, Rejection> {
        let heard = Arc::new(Heard::default());
        let mut caller = Caller::new(heard.clone());
        adjust(&mut caller);
        self.intake.generate(request, caller).map(|()| heard)
    }

    fn submit(&self, request: Generation) -> Arc<Heard> {
        self.try_submit(request, |_| ()).unwrap()
    }

    fn step(&mut self) -> bool {
        self.scheduler.step(&self.cpu)
    }

    /// Returns the number of steps, having checked that nothing is left on the books.
    fn finish(&mut self) -> usize {
        let steps = (0..10_000).take_while(|_| self.step()).count();
        let load = self.intake.load();
        assert_eq!((load.running, load.waiting, load.kv_used_tokens), (0, 0, 0));
        steps
    }

    fn run(&mut self, request: Generation) -> Arc<Heard> {
        let heard = self.submit(request);
        self.finish();
        heard
    }
}

fn alone(request: Generation) -> Arc<Heard> {
    let mut limits = Limits::new(1024, 1);
    limits.drafts = false;
    Rig::new(limits).run(request)
}
