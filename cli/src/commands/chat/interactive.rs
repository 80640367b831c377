//! The prompt, and the commands that are typed at it.

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tokio::runtime::Runtime;

use super::conversation::Conversation;
use super::screen::note;
use crate::terminal::{plain, prose};

const QUOTES: &str = "\"\"\"";
const HELP: &str = "\
/clear        Forget the conversation, but not the system message
/system TEXT  Set the system message; without TEXT, show it; with \"\", remove it
/bye          Leave, as Ctrl-D does
\"\"\"           Begin and end a message of several lines
Ctrl-C        Stop an answer";

#[derive(Debug, PartialEq)]
enum Entry<'a> {
    Message(&'a str),
    System(&'a str),
    Clear,
    Help,
    Bye,
    Unknown(&'a str),
}

pub(crate) fn run(runtime: &Runtime, conversation: &mut Conversation) -> Result<()> {
    // The prompt stays on the terminal when the answers are sent to a file.
    let config = Config::builder().behavior(Behavior::PreferTerm).build();
    let mut editor = DefaultEditor::with_config(config)?;
    let model = conversation.client.model.as_deref().unwrap_or("the server");
    note(&format!(
        "Talking to {}. /help lists the commands.",
        plain(model)
    ));
    loop {
        let typed = match read(&mut editor) {
            Ok(typed) => typed,
            Err(ReadlineError::Interrupted) => {
                note("Ctrl-D or /bye leaves.");
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                note("That was not UTF-8 text.");
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        editor.add_history_entry(&typed)?;
        match Entry::parse(&typed) {
            Entry::Message("") => {}
            Entry::Message(text) => {
                if let Err(error) = runtime.block_on(conversation.say(text)) {
                    eprintln!("error: {}", prose(&format!("{error:#}")));
                }
                note("");
            }
            Entry::System("") => {
                note((conversation.system.as_deref()).unwrap_or("There is no system message."));
            }
            Entry::System(text) => {
                let text = unquoted(text);
                conversation.system = Some(text.into()).filter(|_| !text.is_empty());
                note(match conversation.system {
                    Some(_) => "The system message is set.",
                    None => "The system message is removed.",
                });
            }
            Entry::Clear => {
                conversation.clear();
                note("The conversation is forgotten.");
            }
            Entry::Help => note(HELP),
            Entry::Bye => return Ok(()),
            Entry::Unknown(command) => note(&format!(
                "There is no /{command}; /help lists the commands."
            )),
        }
    }
}

/// Reads one entry, which goes on over more lines while triple quotes are open.
fn read(editor: &mut DefaultEditor) -> Result<String, ReadlineError> {
    let mut text = editor.readline(">>> ")?;
    while matches!(Entry::parse(&text), Entry::System(rest) if is_open(rest)) || is_open(&text) {
        text = format!("{text}\n{}", editor.readline("... ")?);
    }
    Ok(text)
}

fn is_open(text: &str) -> bool {
    (text.trim().strip_prefix(QUOTES)).is_some_and(|rest| !rest.contains(QUOTES))
}

fn within<'a>(text: &'a str, quotes: &str) -> Option<&'a str> {
    Some(
        text.strip_prefix(quotes)?
            .strip_suffix(quotes)?
            .trim_matches('\n'),
    )
}

fn unquoted(text: &str) -> &str {
    let simple = || within(text, "\"").filter(|inner| !inner.contains('"'));
    within(text, QUOTES).or_else(simple).unwrap_or(text)
}

impl<'a> Entry<'a> {
    fn parse(typed: &'a str) -> Self {
        let text = typed.trim();
        let split = |text: &'a str| {
            let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
            (word, rest.trim())
        };
        let Some((command, rest)) = text.strip_prefix('/').map(split) else {
            return Self::Message(within(text, QUOTES).unwrap_or(text));
        };
        match (command, split(rest)) {
            ("system", _) => Self::System(rest),
            // Ollama's spellings.
            ("set", ("system", text)) => Self::System(text),
            ("show", ("system", _)) => Self::System(""),
            ("clear", _) => Self::Clear,
            ("help" | "?" | "", _) => Self::Help,
            ("bye" | "exit" | "quit", _) => Self::Bye,
            _ if command.chars().all(char::is_alphabetic) => Self::Unknown(command),
            // This is not a command, but a path or a comment in pasted code.
            _ => Self::Message(text),
        }
    }
}

#[test]
fn only_a_slash_and_a_word_is_a_command() {
    for (typed, entry) in [
        (" /bye ", Entry::Bye),
        ("/set system Be brief.", Entry::System("Be brief.")),
        ("/claer", Entry::Unknown("claer")),
        ("/etc/hosts is what?", Entry::Message("/etc/hosts is what?")),
        ("\"\"\"/bye\n  b\n\"\"\"", Entry::Message("/bye\n  b")),
    ] {
        assert_eq!(Entry::parse(typed), entry);
    }
}
