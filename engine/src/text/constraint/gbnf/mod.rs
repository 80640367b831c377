//! Turns llama.cpp's GBNF into Lark with exactly the same language.
//!
//! GBNF has no lexer, while Lark's takes the longest match and never goes back, so making a
//! terminal of `[a-z]+` would break `[a-z]+ "x"`. Two translations are always safe. One makes the
//! whole grammar a single terminal, which is fastest but rules out recursion. The other makes a
//! terminal of each character.

mod parse;

use self::parse::{Atom, Item, Rule};
use serde_json::Value;

/// The deepest nesting of rules that is made into one terminal.
const TALLEST_TERMINAL: usize = 100;

pub(super) fn to_lark(text: &str) -> Result<String, String> {
    let mut rules = parse::rules(text)?;
    for index in 0..rules.len() {
        loop_tail_calls(&mut rules, index);
    }
    let is_regular = height(&rules, 0, 0, &mut vec![None; rules.len()]).is_some();
    let prefix = if is_regular { 'R' } else { 'r' };
    let item = |Item { atom, repeat }: &Item| match atom {
        _ if repeat == "{0,0}" => quote(""),
        Atom::Text(text) if is_regular || text.is_empty() => quote(text) + repeat,
        Atom::Text(text) => {
            let letters: Vec<String> = text.chars().map(|c| quote(&c.to_string())).collect();
            format!("({}){repeat}", letters.join(" "))
        }
        Atom::Class(class) => format!("/{class}/{repeat}"),
        Atom::Rule(index) => format!("{prefix}{index}{repeat}"),
    };
    let sequence = |items: &Vec<Item>| match items.is_empty() {
        true => quote(""),
        false => items.iter().map(item).collect::<Vec<_>>().join(" "),
    };
    let mut lark = format!("start: {prefix}0\n");
    for (index, rule) in rules.iter().enumerate() {
        let alternatives: Vec<String> = rule.iter().map(sequence).collect();
        lark += &format!("{prefix}{index}: {}\n", alternatives.join(" | "));
    }
    Ok(lark)
}

/// Rewrites `r ::= a r | b` as `r ::= a* b`, and `r ::= (a r)?` as `r ::= a*`. Left as they are,
/// these common forms would cost more with each character.
fn loop_tail_calls(rules: &mut Vec<Rule>, index: usize) {
    let calls_itself = |sequence: &Vec<Item>| {
        matches!(sequence[..], [_, .., Item { atom: Atom::Rule(last), ref repeat }]
            if last == index && repeat.is_empty())
    };
    if let [only] = &rules[index][..]
        && let [
            Item {
                atom: Atom::Rule(inner),
                repeat,
            },
        ] = &only[..]
        && repeat == "?"
        && rules[*inner].len() == 1
        && rules[*inner].iter().any(calls_itself)
    {
        rules[index] = [rules[*inner].clone(), vec![Vec::new()]].concat();
    }
    if !rules[index].iter().any(calls_itself) || rules[index].iter().all(calls_itself) {
        return;
    }
    let (mut repeated, exits): (Rule, Rule) = rules[index].drain(..).partition(calls_itself);
    for sequence in &mut repeated {
        sequence.pop();
    }
    let group = |offset: usize, repeat: &str| Item {
        atom: Atom::Rule(rules.len() + offset),
        repeat: repeat.into(),
    };
    rules[index] = vec![vec![group(0, "*"), group(1, "")]];
    rules.extend([repeated, exits]);
}

/// How deeply rules nest below this one; `None` if too deeply, as they do in a recursion.
fn height(
    rules: &[Rule],
    index: usize,
    depth: usize,
    known: &mut [Option<usize>],
) -> Option<usize> {
    if known[index].is_none() && depth <= TALLEST_TERMINAL {
        let mut tallest = 0;
        for item in rules[index].iter().flatten() {
            if let Atom::Rule(inner) = item.atom {
                tallest = tallest.max(1 + height(rules, inner, depth + 1, known)?);
            }
        }
        known[index] = Some(tallest);
    }
    known[index].filter(|height| depth + height <= TALLEST_TERMINAL)
}

pub(super) fn quote(text: &str) -> String {
    Value::from(text).to_string().replace('\x7F', "\\u007f")
}
