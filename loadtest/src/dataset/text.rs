//! Plain text, with a prompt on each line.

use super::contents::{Contents, FileError};
use super::prompt::Prompt;

/// What a template calls the line.
pub(super) const COLUMN: &str = "text";

pub(super) fn read(text: &str, prompt: &Prompt) -> Result<Contents, FileError> {
    if let Some(column) = prompt.columns().find(|column| *column != COLUMN) {
        return Err(FileError::whole(format!(
            "is plain text, which has {{{{text}}}} and no `{column}`; for a table give --format csv"
        )));
    }
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let row = |(index, line)| prompt.row(index, &[line]);
    Ok(Contents {
        rows: lines.enumerate().map(row).collect(),
        ..Contents::default()
    })
}
