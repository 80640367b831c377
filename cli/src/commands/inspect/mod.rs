//! `drover inspect`: what a model's header says. No weight is read.

mod facts;
mod render;
mod student;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use drover_engine::gguf::Gguf;

use crate::flags::compute::CacheFlags;
use crate::flags::name::ModelLocation;
use crate::terminal;
use facts::Facts;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A GGUF file, or a name that `drover list` shows
    #[arg(value_name = "MODEL", required_unless_present = "model")]
    name: Option<PathBuf>,

    /// The model, as a flag
    #[arg(short, long, env = "DROVER_MODEL", value_name = "MODEL")]
    model: Option<PathBuf>,

    /// Context lengths to estimate memory for [default: 2048 and the model's own]
    #[arg(short, long, env = "DROVER_CTX_SIZE", value_name = "LIST")]
    #[arg(value_delimiter = ',')]
    ctx_size: Vec<u32>,

    #[command(flatten)]
    cache: CacheFlags,

    /// Print JSON
    #[arg(long, env = "DROVER_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let name = args.name.or(args.model).context("name a model")?;
    let (path, _) = ModelLocation::here(&name)?;
    let facts = Facts::read(
        &path,
        &Gguf::open(&path)?,
        &args.ctx_size,
        args.cache.kv_type(),
    );
    terminal::print(match args.json {
        true => terminal::json(&serde_json::to_value(&facts)?),
        false => render::text(&facts),
    })
}
