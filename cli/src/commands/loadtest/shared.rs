//! What `run` and `compare` have in common: output files and lists of rates.

use std::path::Path;

use drover_loadtest::Rates;

/// File extensions that imply a format, so that no other format may be written under them.
const FORMATS: [&str; 11] = [
    "csv", "htm", "html", "json", "ods", "parquet", "pdf", "png", "tsv", "xls", "xlsx",
];

pub(crate) fn format_by_name(path: &Path) -> Option<&'static str> {
    let extension = path.extension()?;
    (FORMATS.into_iter()).find(|format| extension.eq_ignore_ascii_case(format))
}

/// Joins a flag's lists, and points out any that could be read in two ways.
pub(crate) fn per_second(lists: &[Rates]) -> Vec<f64> {
    for warning in lists.iter().filter_map(Rates::warning) {
        eprintln!("warning: {warning}");
    }
    lists.iter().flat_map(Rates::per_second).copied().collect()
}
