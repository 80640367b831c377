//! chrF (Popović, 2015) with sacreBLEU's defaults: character 1- to 6-grams, β = 2, no spaces.

use std::collections::HashMap;

const ORDERS: usize = 6;
const BETA_SQUARED: f64 = 4.0;

/// The chrF score of `answer`, from 0 to 100.
pub(super) fn chrf(answer: &str, reference: &str) -> f64 {
    let (answer, reference) = (without_spaces(answer), without_spaces(reference));
    let orders = ORDERS.min(answer.len()).min(reference.len());
    let (mut precision, mut recall) = (0.0, 0.0);
    for order in 1..=orders {
        let mut unmatched: HashMap<&[char], usize> = HashMap::new();
        for gram in reference.windows(order) {
            *unmatched.entry(gram).or_default() += 1;
        }
        let mut matches = 0.0;
        for gram in answer.windows(order) {
            if let Some(left @ 1..) = unmatched.get_mut(gram) {
                *left -= 1;
                matches += 1.0;
            }
        }
        precision += matches / (answer.len() + 1 - order) as f64;
        recall += matches / (reference.len() + 1 - order) as f64;
    }
    if precision + recall == 0.0 {
        return 0.0;
    }
    let (precision, recall) = (precision / orders as f64, recall / orders as f64);
    100.0 * (1.0 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall)
}

fn without_spaces(text: &str) -> Vec<char> {
    text.chars().filter(|c| !c.is_whitespace()).collect()
}
