use drover_engine::text::{AnswerReader, Language};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::models::*;

const CAT: u32 = 2644;

fn reader(stop: &[&str]) -> AnswerReader {
    let stop: Vec<String> = stop.iter().map(|s| s.to_string()).collect();
    SMOL.prepare_completion(vec![1], None, &stop)
        .unwrap()
        .reader
}

/// The text, cut into tokens at random places.
pub(crate) fn scatter(language: &Language, text: &str, dice: &mut StdRng) -> Vec<u32> {
    let (mut tokens, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let (part, later) = rest.split_at(rest.ceil_char_boundary(dice.random_range(1..12)));
        tokens.extend(language.tokenizer().encode(part, PARSE));
        rest = later;
    }
    tokens
}

#[test]
fn a_split_character_waits_for_its_last_token() {
    let tokens = SMOL.tokenizer().encode("🦀🦀🦀", PARSE);
    let mut reader = reader(&[]);
    let texts: Vec<String> = tokens[..8].iter().map(|&t| reader.push(t).text).collect();
    assert_eq!(texts, ["", "", "🦀", "", "", "🦀", "", ""]);
    assert_eq!(reader.finish().text, "\u{FFFD}");
}

#[test]
fn a_stop_string_is_found_across_tokens() {
    let mut reader = reader(&["t cat c"]);
    let pieces = [CAT; 3].map(|token| reader.push(token));
    let pieces = pieces.each_ref().map(|piece| (&*piece.text, piece.stopped));
    assert_eq!(pieces, [(" ca", false), ("", false), ("", true)]);
    assert_eq!(reader.finish().text, "");
}

#[test]
fn an_end_token_releases_a_half_matched_stop_and_control_tokens_are_hidden() {
    let mut reader = reader(&["t dog"]);
    assert_eq!(
        [CAT, 1, 2].map(|token| reader.push(token).text),
        [" ca", "", "t"]
    );
}

#[test]
fn too_many_stop_strings_are_refused() {
    let result = SMOL.prepare_completion(vec![1], None, &vec!["a".to_owned(); 257]);
    assert_refused(result, "stop", "256");
}

#[test]
fn any_tokens_read_as_their_lossy_decoding() {
    let mut dice = StdRng::seed_from_u64(1);
    for _ in 0..500 {
        // These are the single bytes.
        let tokens: Vec<u32> = (0..12).map(|_| dice.random_range(17..252)).collect();
        assert_eq!(
            read(&reader(&[]), &tokens).text,
            SMOL.tokenizer().decode(&tokens)
        );
    }
}

#[test]
fn text_ends_at_the_first_stop_however_it_is_cut() {
    let mut dice = StdRng::seed_from_u64(2);
    for _ in 0..1000 {
        let mut word = |most| -> String {
            let length = dice.random_range(1..most);
            (0..length)
                .map(|_| *['a', 'a', ' ', '🦀'].choose(&mut dice).unwrap())
                .collect()
        };
        let (text, stops) = (word(30), [word(7), word(7)]);
        let matches = stops
            .iter()
            .filter_map(|s| text.find(s).map(|at| (at + s.len(), at)));
        let first = matches.min().map(|(_, start)| start);
        let answer = read(
            &reader(&[&stops[0], &stops[1], ""]),
            &scatter(&SMOL, &text, &mut dice),
        );
        assert_eq!(
            answer.text,
            text[..first.unwrap_or(text.len())],
            "{stops:?}"
        );
        assert_eq!(answer.stopped, first.is_some());
    }
}
