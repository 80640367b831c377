//! Seeded streams of requests.

use drover_proto::v1;
use rand::{
    RngExt, SeedableRng,
    distr::{Alphanumeric, SampleString, weighted::WeightedIndex},
    rngs::SmallRng,
};

pub(crate) const MEAN_OUTPUT_TOKENS: f64 = 40.0;
const REQUESTS: usize = 6000;
const BYTES_PER_TOKEN: f64 = 3.3;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Workload {
    /// This many system prompts of 500 to 2,000 tokens, with Zipf's popularity.
    SystemPrompts(usize),
    /// Prompts of the same lengths that have nothing in common.
    Unshared,
}

/// A run of tokens, which is the same text wherever it has the same id.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Passage {
    pub id: u64,
    pub tokens: u32,
}

pub(crate) struct Request {
    /// Seconds, at one request a second.
    pub arrival: f64,
    /// The system prompt, and a question of 20 to 200 tokens.
    pub prompt: [Passage; 2],
    /// No policy is told this.
    pub output_tokens: u32,
    /// Which router it comes to, as a share of their number.
    pub door: f64,
    pub message: v1::GenerateRequest,
}

impl Request {
    pub(crate) fn prompt_tokens(&self) -> u32 {
        self.prompt.iter().map(|passage| passage.tokens).sum()
    }
}

impl Workload {
    pub(crate) fn name(self) -> String {
        match self {
            Self::SystemPrompts(1) => "1 system prompt".to_owned(),
            Self::SystemPrompts(count) => format!("{count} system prompts"),
            Self::Unshared => "nothing shared".to_owned(),
        }
    }

    pub(crate) fn requests(self, seed: u64) -> Vec<Request> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let count = match self {
            Self::SystemPrompts(count) => count,
            Self::Unshared => 1,
        };
        let shared: Vec<_> = (0..count)
            .map(|_| Passage::new(&mut rng, 500, 2000))
            .collect();
        let popularity = WeightedIndex::new((1..=count).map(|rank| 1.0 / rank as f64)).unwrap();
        let mut arrival = 0.0;
        let request = |_| {
            let system = match self {
                Self::SystemPrompts(_) => shared[rng.sample(&popularity)],
                Self::Unshared => Passage::new(&mut rng, 500, 2000),
            };
            let prompt = [system, Passage::new(&mut rng, 20, 200)];
            arrival += exponential(&mut rng);
            Request {
                arrival,
                prompt,
                output_tokens: (MEAN_OUTPUT_TOKENS * exponential(&mut rng)).ceil() as u32,
                door: rng.random(),
                message: chat(prompt),
            }
        };
        (0..REQUESTS).map(request).collect()
    }
}

impl Passage {
    fn new(rng: &mut SmallRng, shortest: u32, longest: u32) -> Self {
        Self {
            id: rng.random(),
            tokens: rng.random_range(shortest..=longest),
        }
    }

    /// Its bytes for each token vary, as real text's do.
    fn text(self) -> String {
        let mut rng = SmallRng::seed_from_u64(self.id);
        let bytes = f64::from(self.tokens) * BYTES_PER_TOKEN * rng.random_range(0.8..1.2);
        Alphanumeric.sample_string(&mut rng, bytes as usize)
    }
}

fn exponential(rng: &mut SmallRng) -> f64 {
    -rng.random_range(f64::EPSILON..1.0).ln()
}

fn chat(prompt: [Passage; 2]) -> v1::GenerateRequest {
    let messages = ["system", "user"]
        .into_iter()
        .zip(prompt)
        .map(|(role, passage)| v1::Message {
            role: role.to_owned(),
            content: Some(passage.text()),
            ..Default::default()
        });
    let chat = v1::Chat {
        messages: messages.collect(),
        ..Default::default()
    };
    v1::GenerateRequest {
        prompt: Some(v1::generate_request::Prompt::Chat(chat)),
        ..Default::default()
    }
}
