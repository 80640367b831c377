//! `drover pull`.

use std::path::Path;

use anyhow::Result;
use drover_hub::{self as hub, RepoSpec};

use crate::flags::name::ModelLocation;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Hugging Face repositories of GGUF files or safetensors [default: the model that `drover serve` takes]
    #[arg(value_name = "OWNER/NAME[@REVISION][:QUANT]")]
    models: Vec<String>,

    /// A Hugging Face token, in place of HF_TOKEN and the saved one
    #[arg(long, env = "DROVER_HF_TOKEN", value_name = "TOKEN")]
    #[arg(hide_env_values = true)]
    hf_token: Option<String>,
}

/// Downloads each model, and prints its name as `drover list` has it.
pub(crate) fn run(args: Args) -> Result<()> {
    let specs = args.models.iter().map(|name| spec(name).map(Some));
    let mut specs = specs.collect::<Result<Vec<_>>>()?;
    if specs.is_empty() {
        specs.push(None);
    }
    let options = hub::Options {
        token: args.hf_token,
        ..hub::Options::default()
    };
    for spec in specs {
        let path = hub::pull(spec.as_ref(), &options)?;
        let contents = path.canonicalize()?;
        let is_it =
            |model: &hub::CachedModel| model.path.canonicalize().is_ok_and(|p| p == contents);
        let listed = hub::list()?.into_iter().find(is_it);
        let name = listed.map_or_else(|| path.display().to_string(), |model| model.name());
        terminal::print(terminal::plain(&name) + "\n")?;
    }
    Ok(())
}

fn spec(name: &str) -> Result<RepoSpec> {
    name.parse()
        .or_else(|error| match ModelLocation::find(Path::new(name))? {
            ModelLocation::Cached(spec, _) | ModelLocation::Remote(spec) => Ok(spec),
            ModelLocation::File(_) => Err(anyhow::Error::from(error)),
        })
}
