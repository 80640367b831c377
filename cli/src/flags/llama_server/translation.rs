//! A rewritten command line, and what to tell the user about the rewriting.

use std::ffi::OsString;

/// A command line for clap.
#[derive(Default)]
pub(crate) struct Translation {
    pub words: Vec<OsString>,
    /// Flags that were left out, because they change no answer.
    pub(super) ignored_flags: Vec<String>,
    /// Each variable that became a flag, with that flag.
    pub(super) used_variables: Vec<(&'static str, &'static str)>,
    /// Each variable that was ignored, with the reason.
    pub(super) unused_variables: Vec<(String, String)>,
}

impl Translation {
    /// Logs what was rewritten. It gives only names, since a value may be a secret.
    pub(crate) fn log(&self) {
        for flag in &self.ignored_flags {
            tracing::info!("{flag} tunes llama-server, and has no effect here");
        }
        for (variable, flag) in &self.used_variables {
            tracing::info!("{variable} sets --{flag}");
        }
        for (variable, reason) in &self.unused_variables {
            tracing::warn!("{variable} is ignored: {reason}");
        }
    }

    /// The variable behind a flag that `error` complains of, which the user never typed.
    pub(crate) fn variable_behind(&self, error: &clap::Error) -> Option<&str> {
        let flag = error.get(clap::error::ContextKind::InvalidArg)?.to_string();
        let name = flag.trim_start_matches('-').split(' ').next()?;
        let mut used = self.used_variables.iter();
        used.find_map(|&(variable, flag)| (flag == name).then_some(variable))
    }
}

/// Splits `--flag=value`.
pub(super) fn split_flag(word: &str) -> (&str, Option<&str>) {
    word.split_once('=')
        .map_or((word, None), |(flag, value)| (flag, Some(value)))
}
