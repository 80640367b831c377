//! Reads GBNF.

use foldhash::HashMap;

/// Alternatives, each a sequence. Groups are rules of their own.
pub(super) type Rule = Vec<Vec<Item>>;

#[derive(Clone)]
pub(super) struct Item {
    pub atom: Atom,
    /// The repetition suffix, such as `*` or `{1,3}`. Lark and GBNF write it alike.
    pub repeat: String,
}

#[derive(Clone)]
pub(super) enum Atom {
    Text(String),
    /// A regular expression for one character.
    Class(String),
    Rule(usize),
}

const MAX_NESTING: usize = 100;
const MAX_REPEAT: u32 = 10_000;

struct Parser<'a> {
    rest: &'a str,
    /// Each rule with its name. A rule that is used but not yet defined is `None`.
    rules: Vec<(&'a str, Option<Rule>)>,
    by_name: HashMap<&'a str, usize>,
}

/// The rules, with `root` first.
pub(super) fn rules(text: &str) -> Result<Vec<Rule>, String> {
    let mut parser = Parser {
        rest: text.trim_start_matches('\u{FEFF}'),
        rules: Vec::new(),
        by_name: HashMap::default(),
    };
    parser.index_of("root");
    parser.definitions().map_err(|why| {
        let line = 1 + text[..text.len() - parser.rest.len()].matches('\n').count();
        format!("line {line}: {why}")
    })?;
    (parser.rules.into_iter())
        .map(|(name, rule)| rule.ok_or_else(|| format!("the rule {name:?} is not defined")))
        .collect()
}

impl<'a> Parser<'a> {
    fn definitions(&mut self) -> Result<(), String> {
        self.skip_space();
        while !self.rest.is_empty() {
            let name = self.heading().ok_or_else(|| self.expected("`name ::=`"))?;
            let index = self.index_of(name);
            self.rules[index].1 = Some(self.alternatives(0)?);
        }
        Ok(())
    }

    /// Takes `name ::=`, if that comes next.
    fn heading(&mut self) -> Option<&'a str> {
        let start = self.rest;
        let name = self.take_while(is_name);
        self.skip_space();
        if !name.is_empty() && self.take("::=") {
            return Some(name);
        }
        self.rest = start;
        None
    }

    fn alternatives(&mut self, depth: usize) -> Result<Rule, String> {
        if depth > MAX_NESTING {
            return Err(format!("groups nest more than {MAX_NESTING} deep"));
        }
        let (mut rule, mut sequence) = (Rule::new(), Vec::new());
        loop {
            self.skip_space();
            let start = self.rest;
            if self.take("|") {
                rule.push(std::mem::take(&mut sequence));
            } else if start.is_empty() || start.starts_with(')') || self.heading().is_some() {
                self.rest = start;
                rule.push(sequence);
                return Ok(rule);
            } else {
                sequence.push(self.item(depth)?);
            }
        }
    }

    fn item(&mut self, depth: usize) -> Result<Item, String> {
        let (atom, repeat) = (self.atom(depth)?, String::new());
        let mut item = Item { atom, repeat };
        while let Some(repeat) = self.repeat()? {
            if !item.repeat.is_empty() {
                let atom = self.group(vec![vec![item]]);
                item = Item { atom, repeat };
            } else {
                item.repeat = repeat;
            }
        }
        Ok(item)
    }

    fn atom(&mut self, depth: usize) -> Result<Atom, String> {
        if self.take("\"") {
            let mut text = String::new();
            while !self.take("\"") {
                text.push(self.letter()?);
            }
            Ok(Atom::Text(text))
        } else if self.take("[") {
            self.class().map(Atom::Class)
        } else if self.take(".") {
            Ok(Atom::Class("(?s:.)".into()))
        } else if self.take("(") {
            let rule = self.alternatives(depth + 1)?;
            let closed = self.take(")").then(|| self.group(rule));
            closed.ok_or_else(|| self.expected("`)`"))
        } else if self.rest.starts_with(['<', '!']) {
            Err("tokens such as <[5]> or <think> are not supported; write quoted text".into())
        } else {
            match self.take_while(is_name) {
                "" => Err(self.expected("a rule's name, a string, a class or a group")),
                name => Ok(Atom::Rule(self.index_of(name))),
            }
        }
    }

    fn class(&mut self) -> Result<String, String> {
        let mut class = String::from(if self.take("^") { "[^" } else { "[" });
        let code = |letter: char| format!("\\x{{{:X}}}", u32::from(letter));
        while !self.take("]") {
            class += &code(self.letter()?);
            if !self.rest.starts_with("-]") && self.take("-") {
                class.push('-');
                class += &code(self.letter()?);
            }
        }
        Ok(class + "]")
    }

    fn letter(&mut self) -> Result<char, String> {
        let digits = match self.any()? {
            '\\' => match self.any()? {
                'n' => return Ok('\n'),
                'r' => return Ok('\r'),
                't' => return Ok('\t'),
                'x' => 2,
                'u' => 4,
                'U' => 8,
                mark if mark.is_ascii_punctuation() => return Ok(mark),
                other => return Err(format!("\\{other} is not an escape")),
            },
            letter => return Ok(letter),
        };
        let code = self
            .rest
            .get(..digits)
            .and_then(|hex| u32::from_str_radix(hex, 16).ok());
        let letter = code.and_then(char::from_u32);
        let letter = letter.ok_or_else(|| self.expected("the hexadecimal code of a character"))?;
        self.rest = &self.rest[digits..];
        Ok(letter)
    }

    fn repeat(&mut self) -> Result<Option<String>, String> {
        self.skip_space();
        if let Some(mark) = ["*", "+", "?"].into_iter().find(|mark| self.take(mark)) {
            return Ok(Some(mark.into()));
        }
        if !self.take("{") {
            return Ok(None);
        }
        let least = self.count()?.ok_or_else(|| self.expected("a number"))?;
        let most = if self.take(",") {
            self.count()?
        } else {
            Some(least)
        };
        match most {
            _ if !self.take("}") => Err(self.expected("`}`")),
            Some(most) if most < least => Err(format!("{{{least},{most}}} counts backwards")),
            Some(most) => Ok(Some(format!("{{{least},{most}}}"))),
            None => Ok(Some(format!("{{{least},}}"))),
        }
    }

    fn count(&mut self) -> Result<Option<u32>, String> {
        self.skip_space();
        let digits = self.take_while(|c| c.is_ascii_digit());
        self.skip_space();
        match digits.parse() {
            _ if digits.is_empty() => Ok(None),
            Ok(count) if count <= MAX_REPEAT => Ok(Some(count)),
            _ => Err(format!("a repeat count may be at most {MAX_REPEAT}")),
        }
    }

    fn group(&mut self, rule: Rule) -> Atom {
        self.rules.push(("", Some(rule)));
        Atom::Rule(self.rules.len() - 1)
    }

    fn index_of(&mut self, name: &'a str) -> usize {
        *self.by_name.entry(name).or_insert_with(|| {
            self.rules.push((name, None));
            self.rules.len() - 1
        })
    }

    fn skip_space(&mut self) {
        self.take_while(char::is_whitespace);
        while self.take("#") {
            self.take_while(|c| c != '\n');
            self.take_while(char::is_whitespace);
        }
    }

    fn any(&mut self) -> Result<char, String> {
        let mut letters = self.rest.chars();
        let letter = letters.next().ok_or("a string or a class is not closed")?;
        self.rest = letters.as_str();
        Ok(letter)
    }

    fn take(&mut self, text: &str) -> bool {
        let rest = self.rest.strip_prefix(text);
        rest.map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, wanted: fn(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn expected(&self, what: &str) -> String {
        let found = &self.rest[..self.rest.floor_char_boundary(20)];
        format!("expected {what} at {found:?}")
    }
}

fn is_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '-' || letter == '_'
}
