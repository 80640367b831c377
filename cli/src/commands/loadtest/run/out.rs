//! A file that a run writes, in the form that its name asks for.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use drover_loadtest::{Dataset, Output, Results};

use crate::commands::loadtest::shared::format_by_name;

pub(crate) struct Out {
    file: Output,
    existed: bool,
    /// The delimiter of a CSV or TSV file, or `None` for JSON.
    delimiter: Option<u8>,
}

impl Out {
    pub(crate) fn prepare(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let file = Output::prepare(path, inputs)?;
        let delimiter = match format_by_name(path) {
            None | Some("json") => None,
            Some("csv") => Some(b','),
            Some("tsv") => Some(b'\t'),
            Some(other) => bail!(
                "--out writes .json, .csv or .tsv, not .{other}; `drover loadtest compare` makes a page"
            ),
        };
        Ok(Self {
            file,
            existed: path.is_file(),
            delimiter,
        })
    }

    /// Writes the results. A run that measured nothing leaves an earlier file as it was.
    pub(crate) fn write(&self, results: &Results, dataset: &Dataset) -> Result<()> {
        if self.existed && results.is_empty() {
            return Ok(());
        }
        Ok(self.file.write(&match self.delimiter {
            Some(delimiter) => results.to_csv(dataset, delimiter),
            None => results.to_json(),
        })?)
    }
}
