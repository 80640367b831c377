//! Each set against the scalar reference, to the bit, and that against plain F64 arithmetic.

mod attention;
mod products;

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;

use drover_kernels::samples::random_values;
use drover_kernels::*;

/// Runs `work` on every set, and returns the result on which they all agree.
fn on_every_set(what: &str, work: impl Fn(&Compute) -> Vec<f32>) -> Vec<f32> {
    let bits = |values: &[f32]| {
        values
            .iter()
            .map(|value| value.to_bits())
            .collect::<Vec<_>>()
    };
    let reference = work(&Compute::new(1, Some(KernelSet::Scalar)).unwrap());
    for set in KernelSet::available().into_iter().skip(1) {
        let compute = Compute::new(2, Some(set)).unwrap();
        assert_eq!(compute.kernels(), set, "the start-up check fell back");
        let got = work(&compute);
        assert!(
            bits(&got) == bits(&reference),
            "{what}: {set} differs from the scalar reference"
        );
    }
    reference
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

#[test]
fn vector_functions_agree_at_every_length() {
    let rng = &mut ChaCha8Rng::seed_from_u64(5);
    for len in 2..70 {
        let (x, weights) = (random_values(rng, len), random_values(rng, len));
        let got = on_every_set("vector functions", |compute| {
            let (functions, mut y) = (compute.functions(), x.clone());
            functions.center(&mut y);
            functions.normalize(&mut y, &weights, 1e-9);
            y.push(functions.log_sum_exp(&x));
            y
        });
        let mean = x.iter().sum::<f32>() / len as f32;
        let deviation = (x.iter().map(|x| (x - mean).powi(2)).sum::<f32>() / len as f32).sqrt();
        let normalized = x
            .iter()
            .zip(&weights)
            .map(|(x, weight)| (x - mean) / deviation * weight);
        let expected = normalized.chain([x.iter().map(|x| x.exp()).sum::<f32>().ln()]);
        assert!(
            expected
                .zip(got)
                .all(|(expected, got)| (expected - got).abs() < 1e-4)
        );
    }
}

#[test]
fn the_self_check_picks_the_fastest_set() {
    let available = KernelSet::available();
    println!("kernel sets under test: {available:?}");
    // Under an emulator, the caller knows what the processor should be found to have.
    if let Ok(name) = std::env::var("DROVER_TEST_KERNELS") {
        assert_eq!(available.last(), Some(&name.parse().unwrap()));
    }
    assert_eq!(
        Some(&Compute::new(1, None).unwrap().kernels()),
        available.last()
    );
}

#[test]
fn an_unknown_set_is_refused_with_the_known_ones() {
    assert_eq!("AVX2".parse::<KernelSet>().unwrap(), KernelSet::Avx2);
    let message = "mmx".parse::<KernelSet>().unwrap_err().to_string();
    assert!(
        message.contains("mmx") && message.contains("scalar"),
        "{message}"
    );
}
