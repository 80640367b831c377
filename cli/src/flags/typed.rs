//! Which flags were on the command line, as opposed to in the environment.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches, Id};

/// Flattened into a command's flags, it adds none of its own.
pub(crate) struct Typed(Vec<Id>);

impl Typed {
    /// Whether a flag was typed. `id` is the name of the flag's field.
    pub(crate) fn has(&self, id: &str) -> bool {
        self.0.iter().any(|typed| typed == id)
    }

    /// One of the group's flags that was typed, as it is spelled.
    pub(crate) fn any_of<T: Args>(&self) -> Option<String> {
        let group = T::augment_args(Command::new(""));
        let mut flags = group.get_arguments();
        let flag = flags.find(|flag| self.0.contains(flag.get_id()))?;
        Some(format!("--{}", flag.get_long()?))
    }
}

impl Args for Typed {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_typed =
            |id: &&Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
        Ok(Self(matches.ids().filter(is_typed).cloned().collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| *self = typed)
    }
}
