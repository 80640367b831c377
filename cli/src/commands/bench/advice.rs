//! Which of the thread counts that were measured to use.

use std::collections::BTreeMap;

/// A gain below this is within a benchmark's noise, and not worth a core.
const WORTHWHILE_GAIN: f64 = 1.05;

/// Recommends the fewest threads that are about as fast as any count. `rates` holds each test's
/// threads and tokens a second. Counts above `usable` are left out, as serving would lower them.
pub(crate) fn recommend(rates: &[(usize, f64)], usable: usize) -> Option<String> {
    let mut logarithms = BTreeMap::<_, Vec<_>>::new();
    for &(threads, rate) in rates {
        logarithms.entry(threads).or_default().push(rate.ln());
    }
    if logarithms.len() < 2 {
        return None;
    }
    // The geometric mean, so that prompts' larger numbers do not outweigh generation's.
    let mean =
        |logarithms: Vec<f64>| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp();
    let speeds: Vec<_> = (logarithms.into_iter())
        .filter(|&(threads, _)| threads <= usable)
        .map(|(threads, logarithms)| (threads, mean(logarithms)))
        .collect();
    let Some(&(fastest, best)) = speeds.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else {
        return Some(format!(
            "-t {usable} (no more threads can run at once here)"
        ));
    };
    let is_close = |(_, speed): &&(usize, f64)| speed * WORTHWHILE_GAIN >= best;
    let (&(threads, speed), (fewest, least)) = (speeds.iter().find(is_close)?, speeds[0]);
    let reason = if threads != fastest {
        format!(
            "-t {fastest} is only {:.1}% faster",
            (best / speed - 1.0) * 100.0
        )
    } else if threads != fewest {
        format!("{:.2} times as fast as -t {fewest}", speed / least)
    } else if speeds.len() > 1 {
        "more threads are slower".into()
    } else {
        format!("at most {usable} can run at once here")
    };
    Some(format!("-t {threads} ({reason})"))
}

#[test]
fn the_fewest_threads_that_are_about_the_fastest_are_recommended() {
    let advice = |rates: &[_], usable| recommend(rates, usable).unwrap();
    let scaling = [(1, 10.0), (2, 19.0), (4, 30.0)];
    assert_eq!(advice(&scaling, 4), "-t 4 (3.00 times as fast as -t 1)");
    assert_eq!(advice(&scaling, 2), "-t 2 (1.90 times as fast as -t 1)");
    assert_eq!(advice(&scaling, 1), "-t 1 (at most 1 can run at once here)");
    assert!(advice(&scaling[1..], 1).starts_with("-t 1 "));
    let level = [(4, 20.4), (2, 20.0), (1, 10.0)];
    assert_eq!(advice(&level, 4), "-t 2 (-t 4 is only 2.0% faster)");
    let mixed = [(2, 100.0), (2, 20.0), (4, 150.0), (4, 10.0)];
    assert_eq!(advice(&mixed, 4), "-t 2 (more threads are slower)");
    assert_eq!(recommend(&mixed[..2], 4), None);
}
