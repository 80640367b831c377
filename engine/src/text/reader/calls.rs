//! Reads tool calls, from just after their opening.
//!
//! A constraint has fixed all the text around the names and arguments, so it is skipped by length.

use super::piece::{Piece, ToolCallPiece};
use crate::text::chat::syntax::CallSyntax;
use crate::text::chat::tools::MAX_NAME_BYTES;

#[derive(Clone)]
pub(super) struct Calls {
    syntax: &'static CallSyntax,
    /// Characters to pass over before `field` begins.
    skip: usize,
    field: Field,
    count: u32,
}

#[derive(Clone)]
enum Field {
    Name(String),
    Arguments {
        depth: usize,
        in_string: bool,
        escaped: bool,
    },
}

impl Calls {
    pub(super) fn new(syntax: &'static CallSyntax) -> Self {
        Self {
            syntax,
            skip: syntax.before_name.len(),
            field: Field::Name(String::new()),
            count: 0,
        }
    }

    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn push(&mut self, letter: char, piece: &mut Piece) {
        if self.skip > 0 {
            self.skip -= 1;
            return;
        }
        match &mut self.field {
            Field::Name(name) if self.syntax.before_arguments.starts_with(letter) => {
                piece.tool_calls.push(ToolCallPiece {
                    index: self.count,
                    name: Some(std::mem::take(name)),
                    arguments: String::new(),
                });
                self.count += 1;
                self.skip = self.syntax.before_arguments.len() - 1;
                self.field = Field::Arguments {
                    depth: 0,
                    in_string: false,
                    escaped: false,
                };
            }
            Field::Name(name) => name.extend((name.len() < MAX_NAME_BYTES).then_some(letter)),
            Field::Arguments {
                depth,
                in_string,
                escaped,
            } => {
                match piece.tool_calls.last_mut() {
                    Some(call) => call.arguments.push(letter),
                    None => piece.tool_calls.push(ToolCallPiece {
                        index: self.count - 1,
                        name: None,
                        arguments: letter.into(),
                    }),
                }
                match letter {
                    _ if *escaped => *escaped = false,
                    '\\' => *escaped = true,
                    '"' => *in_string = !*in_string,
                    '{' if !*in_string => *depth += 1,
                    '}' if !*in_string && *depth > 1 => *depth -= 1,
                    '}' if !*in_string => self.end_call(),
                    _ => {}
                }
            }
        }
    }

    fn end_call(&mut self) {
        let syntax = self.syntax;
        let between = |next: &str| syntax.after_arguments.len() + next.len();
        self.skip = syntax.before_next_name.map_or(usize::MAX, between);
        self.field = Field::Name(String::new());
    }
}
