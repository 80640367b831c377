//! Turns a schema's `pattern`, which is in JavaScript's syntax, into patterns for a lexer.

use std::sync::Arc;

use drover_schema::portable_pattern;
use fancy_regex::{Assertion, Expr, LookAround};

/// The longest pattern that is translated, since translating can take quadratic time.
const LONGEST_TRANSLATED: usize = 4 << 10;
const MOST_LOOKAHEADS: usize = 8;

/// The same pattern in the syntax of the regex crate, as far as that has one.
pub(super) fn translate(pattern: &str) -> String {
    let pattern = &portable_pattern(pattern);
    let translated = (pattern.len() <= LONGEST_TRANSLATED)
        .then(|| jsonschema_regex::to_rust_regex(pattern).ok())
        .flatten();
    translated.as_deref().unwrap_or(pattern).to_owned()
}

/// Approximates `pattern` by one or more patterns that a lexer can run. Every match of `pattern`
/// matches them all.
pub(super) fn widen(pattern: &str) -> Vec<String> {
    let pattern = translate(pattern);
    let tree = Expr::parse_tree(&pattern).ok();
    let Some(tree) = tree.filter(|tree| tree.expr.has_descendant_or_self(|it| !is_regular(it)))
    else {
        return vec![pattern];
    };
    let mut trees = leading_lookaheads(&tree.expr);
    trees.insert(0, tree.expr);
    let write = |mut tree: Expr| {
        make_regular(&mut tree);
        let mut text = String::new();
        tree.to_str(&mut text, 0);
        text
    };
    trees.into_iter().map(write).collect()
}

/// The leading lookaheads as patterns of their own. For `^(?=a)(?=b)c`, as password rules are
/// written, they are `^a` and `^b`.
fn leading_lookaheads(tree: &Expr) -> Vec<Expr> {
    let Expr::Concat(parts) = tree else {
        return Vec::new();
    };
    let [start @ Expr::Assertion(Assertion::StartText), rest @ ..] = &parts[..] else {
        return Vec::new();
    };
    let leading = rest
        .iter()
        .take_while(|part| matches!(part, Expr::LookAround(..)));
    let anchored = leading.filter_map(|part| match part {
        Expr::LookAround(inner, LookAround::LookAhead) => {
            Some(Expr::Concat(vec![start.clone(), (**inner).clone()]))
        }
        _ => None,
    });
    anchored.take(MOST_LOOKAHEADS).collect()
}

fn is_regular(tree: &Expr) -> bool {
    matches!(
        tree,
        Expr::Empty
            | Expr::Any { .. }
            | Expr::Literal { .. }
            | Expr::Delegate { .. }
            | Expr::Concat(_)
            | Expr::Alt(_)
            | Expr::Group(_)
            | Expr::Repeat { .. }
            | Expr::Assertion(Assertion::StartText | Assertion::EndText)
    )
}

fn make_regular(tree: &mut Expr) {
    match tree {
        Expr::Group(inner) => make_regular(Arc::make_mut(inner)),
        _ if is_regular(tree) => tree.children_iter_mut().for_each(make_regular),
        // These match no text of their own.
        Expr::LookAround(..) | Expr::Assertion(_) => *tree = Expr::Concat(Vec::new()),
        _ => {
            *tree = Expr::Repeat {
                child: Box::new(Expr::Any {
                    newline: true,
                    crlf: false,
                }),
                lo: 0,
                hi: usize::MAX,
                greedy: true,
            }
        }
    }
}
