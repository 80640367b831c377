//! `drover bench`: llama-bench's tests, on the engine alone.

mod advice;
mod case;
mod report;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use drover_engine::gguf::Gguf;
use drover_engine::{Cpu, Footprint, Model};
use drover_hub as hub;
use drover_worker::host;

use crate::flags::compute::EngineFlags;
use crate::flags::name::ModelLocation;
use case::Test;
use report::{Output, Report, Row};

/// The largest token count that a flag takes. It is above any context, and sums cannot overflow.
const MAX_TOKENS: i64 = 1 << 24;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// GGUF files, or names that `drover list` shows [default: SmolLM2-1.7B-Instruct at Q4_K_M, from Hugging Face]
    #[arg(
        short,
        long,
        env = "DROVER_MODEL",
        value_name = "FILES",
        value_delimiter = ','
    )]
    model: Vec<PathBuf>,

    /// Thread counts; given several, it recommends one [default: as `drover serve`]
    #[arg(
        short,
        long,
        env = "DROVER_THREADS",
        value_name = "LIST",
        value_delimiter = ','
    )]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Vec<u16>,

    /// Prompt lengths; 0 for no such test
    #[arg(
        short = 'p',
        long,
        env = "DROVER_N_PROMPT",
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "512"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    n_prompt: Vec<u32>,

    /// Numbers of tokens to generate; 0 for no such test
    #[arg(
        short = 'n',
        long,
        env = "DROVER_N_GEN",
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "128"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    n_gen: Vec<u32>,

    /// Numbers of tokens that are in the context before a test
    #[arg(
        short = 'd',
        long,
        env = "DROVER_N_DEPTH",
        value_name = "LIST",
        value_delimiter = ',',
        default_value = "0"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(..=MAX_TOKENS))]
    n_depth: Vec<u32>,

    /// How often to run each test
    #[arg(
        short,
        long,
        env = "DROVER_REPETITIONS",
        value_name = "N",
        default_value_t = 5
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    repetitions: u32,

    /// How to print the results
    #[arg(
        short,
        long,
        env = "DROVER_BENCH_OUTPUT",
        value_name = "FORMAT",
        default_value = "md"
    )]
    output: Output,

    #[command(flatten)]
    engine: EngineFlags,
}

pub(crate) fn run(mut args: Args) -> Result<()> {
    if args.model.is_empty() {
        args.model
            .push(hub::fetch_default(&hub::Options::default())?);
    }
    if args.threads.is_empty() {
        args.threads.push(host::default_threads().try_into()?);
    }
    let mut report = Report::new(args.output);
    let paths = args
        .model
        .iter()
        .map(|name| Ok(ModelLocation::here(name)?.0));
    for path in &paths.collect::<Result<Vec<_>>>()? {
        let file = Gguf::open(path)?;
        args.measure(path, &file, &mut report)
            .with_context(|| path.display().to_string())?;
    }
    report.finish()
}

impl Args {
    fn tests(&self) -> impl Iterator<Item = Test> {
        self.n_depth.iter().flat_map(|&depth| {
            let prompts = self.n_prompt.iter().map(|&prompt| (prompt as usize, 0));
            let answers = self.n_gen.iter().map(|&generated| (0, generated as usize));
            let sizes = prompts.chain(answers).filter(|&sizes| sizes != (0, 0));
            sizes.map(move |(prompt, generated)| Test {
                prompt,
                generated,
                depth: depth as usize,
            })
        })
    }

    fn measure(&self, path: &Path, file: &Gguf, report: &mut Report) -> Result<()> {
        let (kernels, kv_type) = (self.engine.kernels(), self.engine.kv_type());
        let longest = self.tests().map(Test::context).max().unwrap_or(0);
        host::check_memory(&[(Footprint::of(file, kv_type)?, longest)])?;
        let model = Model::load(file, &Cpu::new(host::default_threads(), kernels)?)?;
        let model = model.with_kv_type(kv_type);
        for &threads in &self.threads {
            let cpu = Cpu::new(threads.into(), kernels)?;
            for test in self.tests() {
                let times = test.time(&model, &cpu, self.repetitions)?;
                report.add(Row::new((path, file, &model), &cpu, test, &times))?;
            }
        }
        Ok(())
    }
}
