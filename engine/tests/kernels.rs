//! Each set against the scalar reference, to the bit, and that against plain F64 arithmetic.

use half::f16;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::SeedableRng;

use drover_engine::gguf::TensorType;
use drover_kernels::samples::{
    extreme_weights, pack, random_values, random_weights, stop_at_minus_127,
    values_of_every_magnitude,
};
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

fn dequantize(format: Format, bytes: &[u8]) -> Vec<f32> {
    use TensorType::*;
    let dtype = [
        F32, F16, BF16, Q8_0, Q4_0, Q5_0, Q4K, Q5K, Q6K, Q4_1, Q5_1, Q2K, Q3K, IQ4NL, IQ4XS, IQ1S,
        IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S, MXFP4,
    ][format as usize];
    let mut weights = vec![0.0; bytes.len() / dtype.block_bytes() * dtype.block_len()];
    dtype.dequantize(bytes, &mut weights).unwrap();
    weights
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter()
        .zip(b)
        .map(|(&a, &b)| f64::from(a) * f64::from(b))
        .sum()
}

/// `x` holds whole numbers with ±127 in each 32, so that quantizing it loses nothing.
fn check_product(format: Format, columns: usize, bytes: &[u8], x: &[f32]) {
    let weights = dequantize(format, bytes);
    let (rows, tokens) = (weights.len() / columns, x.len() / columns);
    let what = format!("{format:?} {rows}x{columns} by {tokens} tokens");
    let got = on_every_set(&what, |compute| {
        let matrix = pack(compute, format, columns, bytes).unwrap();
        let (mut operand, mut output) = (Operand::default(), vec![f32::NAN; tokens * rows]);
        operand.fill(compute, x, &[&matrix]);
        compute.project(&[&matrix], &operand, &mut output, Combine::Replace);
        output
    });
    for (x, got) in x.chunks(columns).zip(got.chunks(rows)) {
        for (row, &got) in weights.chunks(columns).zip(got) {
            let tolerance = 1e-5 * (dot(row, row) * dot(x, x)).sqrt();
            assert!(
                (f64::from(got) - dot(row, x)).abs() <= tolerance,
                "{what}: {got}"
            );
        }
    }
}

/// Includes a row that ends part of the way through a packed block, where the type allows one.
fn awkward_columns(format: Format) -> usize {
    match format.block().0 {
        1 => 71,
        32 => 1312,
        _ => 1280,
    }
}

#[test]
fn products_are_exact_for_every_format_and_token_count() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for format in Format::ALL {
        let columns = awkward_columns(format);
        let bytes = random_weights(rng, format, 51 * columns);
        // These share the kernels of IQ2_S, IQ3_XXS or Q5_0.
        use Format::{IQ1M, IQ1S, IQ2XS, IQ2XXS, IQ3S, MXFP4};
        let is_shared = matches!(format, IQ1S | IQ1M | IQ2XXS | IQ2XS | IQ3S | MXFP4);
        for tokens in (1..=9)
            .chain([19, 35, 40])
            .filter(|&n| !is_shared || n == 9)
        {
            let mut x = random_values(rng, tokens * columns);
            // Kernels take shorter ways with small values, as real activations mostly are.
            for (index, part) in x.chunks_mut(160).enumerate() {
                let largest = if index % 5 == 0 { 127.0 } else { 60.0 };
                part.iter_mut().for_each(|x| *x = (*x * largest).round());
            }
            x.iter_mut()
                .step_by(32)
                .for_each(|x| *x = 127f32.copysign(*x));
            check_product(format, columns, &bytes, &x);
        }
    }
}

#[test]
fn products_have_the_same_bits_however_they_are_divided() {
    const ROWS: usize = 150;
    let rng = &mut ChaCha8Rng::seed_from_u64(9);
    let set = KernelSet::available().pop();
    let computes = [1, 3, 16, 48].map(|threads| Compute::new(threads, set).unwrap());
    for (format, tokens) in [(Format::Q4K, 7), (Format::Q5_0, 101), (Format::Q8_0, 70)] {
        let [first, second] = [(); 2].map(|()| random_weights(rng, format, ROWS * 256));
        let x = random_values(rng, tokens * 256);
        let results = computes.each_ref().map(|compute| {
            let [first, second] = [&first, &second].map(|it| pack(compute, format, 256, it));
            let (first, second) = (&first.unwrap(), &second.unwrap());
            let (mut operand, mut output) = (Operand::default(), vec![1.0; 3 * tokens * ROWS]);
            let (gated, added) = output.split_at_mut(tokens * ROWS);
            operand.fill(compute, &x, &[first, second]);
            compute.project_activated((first, Some(second)), Activation::Silu, &operand, gated);
            compute.project(&[first, second], &operand, added, Combine::Add);
            Vec::from_iter(output.into_iter().map(f32::to_bits))
        });
        assert!(results.iter().all(|it| *it == results[0]), "{format:?}");
    }
}

#[test]
fn sixteen_bit_sums_do_not_overflow_at_the_extremes() {
    let rng = &mut ChaCha8Rng::seed_from_u64(2);
    for format in Format::ALL
        .into_iter()
        .filter(|format| format.block().0 > 1)
    {
        let bytes = extreme_weights(rng, format);
        let extremes = [[127.0; 256], [-127.0; 256]].as_flattened().repeat(17);
        check_product(format, 256, &bytes, &extremes);
        check_product(format, 256, &bytes, &values_of_every_magnitude());
    }
}

/// With -128 among its weights, as in the test above, a matrix does not use the sign table.
#[test]
fn the_sign_table_pairs_no_quads_whose_sum_could_overflow() {
    let rng = &mut ChaCha8Rng::seed_from_u64(10);
    let mut bytes = extreme_weights(rng, Format::Q8_0);
    stop_at_minus_127(&mut bytes);
    check_product(Format::Q8_0, 256, &bytes, &values_of_every_magnitude());
    // Uneven magnitudes need every pairing, and those of one sign reach its limit.
    let mut x = random_values(rng, 400 * 256);
    x.iter_mut().for_each(|x| *x = (x.abs() * 110.0).round());
    for (index, group) in x.chunks_mut(32).enumerate() {
        group[index % 31] = 127.0;
    }
    check_product(Format::Q8_0, 256, &bytes, &x);
}

#[test]
fn activations_make_the_same_operand_whether_or_not_they_are_stored() {
    const HIDDEN: usize = 160;
    let rng = &mut ChaCha8Rng::seed_from_u64(11);
    let cases = [(Format::Q8_0, 5), (Format::Q8_0, 70), (Format::Q4_0, 70)];
    for ((format, tokens), is_gated) in cases.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let weights = [(); 3].map(|()| random_weights(rng, format, HIDDEN * 64));
        let x = random_values(rng, tokens * 64);
        on_every_set("activations", |compute| {
            let [gate, up, down] = [(0, 64), (1, 64), (2, HIDDEN)]
                .map(|(index, columns)| pack(compute, format, columns, &weights[index]).unwrap());
            let (factors, activation) = ((&gate, is_gated.then_some(&up)), Activation::Gelu);
            let [mut operand, mut stored, mut fused] = [(); 3].map(|()| Operand::default());
            let mut hidden = vec![f32::NAN; tokens * HIDDEN];
            operand.fill(compute, &x, &[&gate, &up]);
            compute.project_activated(factors, activation, &operand, &mut hidden);
            stored.fill(compute, &hidden, &[&down]);
            let next = (&down, &mut fused);
            compute.project_activated_for((factors, activation), &operand, next, &mut Vec::new());
            let [stored, fused] = [stored, fused].map(|operand| {
                let mut output = vec![f32::NAN; tokens * 64];
                compute.project(&[&down], &operand, &mut output, Combine::Replace);
                output
            });
            assert!(stored == fused, "{format:?} by {tokens} tokens");
            fused
        });
    }
}

#[test]
fn a_packed_row_reads_back_as_the_file_had_it() {
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    for format in Format::ALL {
        let columns = awkward_columns(format);
        let bytes = random_weights(rng, format, 50 * columns);
        let got = on_every_set("rows", |compute| {
            let matrix = pack(compute, format, columns, &bytes).unwrap();
            let mut rows = vec![0.0; 50 * columns];
            for (row, sums) in rows.chunks_mut(columns).enumerate() {
                matrix.add_row(row, sums);
            }
            rows
        });
        assert!(got == dequantize(format, &bytes), "{format:?}");
    }
}

/// On Arm, these formats differ in the order of their weights and in the size of their tiles.
#[test]
fn any_set_multiplies_mixed_formats_that_another_set_packed() {
    use Format::*;
    const COLUMNS: usize = 256;
    const TOKENS: usize = 21;
    let rng = &mut ChaCha8Rng::seed_from_u64(7);
    let formats = [Q4K, Q5K, Q6K, Q8_0, Q4_1, Q5_0, Q4_0];
    let weights = formats.map(|format| (format, random_weights(rng, format, 19 * COLUMNS)));
    let x = random_values(rng, TOKENS * COLUMNS);
    let mut results = KernelSet::available().into_iter().map(|set| {
        let packer = Compute::new(1, Some(set)).unwrap();
        let matrices = (weights.each_ref())
            .map(|(format, bytes)| pack(&packer, *format, COLUMNS, bytes).unwrap());
        on_every_set(&format!("packed by {set}"), |compute| {
            let (mut operand, mut output) = (Operand::default(), vec![f32::NAN; TOKENS * 19 * 7]);
            operand.fill(compute, &x, &matrices.each_ref());
            compute.project(
                &matrices.each_ref(),
                &operand,
                &mut output,
                Combine::Replace,
            );
            output
        })
    });
    let expected = results.next().unwrap();
    assert!(results.all(|got| got == expected));
}

#[test]
fn attention_matches_its_definition() {
    let rng = &mut ChaCha8Rng::seed_from_u64(4);
    let shapes = [(64, 1, 70, true), (24, 7, 37, true), (80, 2, 33, false)];
    let types = [(KvType::F16, 2e-5), (KvType::Q8, 0.15)];
    for ((len, group, tokens, causal), (kv_type, tolerance)) in shapes
        .into_iter()
        .flat_map(|shape| types.map(|kind| (shape, kind)))
    {
        let width = (group + 2) * len;
        let rounded = |x: f32| f16::from_f32(3.0 * x).to_f32();
        let rows: Vec<_> = random_values(rng, tokens * width)
            .into_iter()
            .map(rounded)
            .collect();
        let got = on_every_set("attention", |compute| {
            let mut store = KvStore::new(
                KvShape {
                    layers: 2,
                    heads: 1,
                    head_dim: len,
                    kv_type,
                },
                6,
            )
            .unwrap();
            let rotate = |_, _: &mut _| ();
            let heads = Heads {
                layer: 1,
                query_heads: group,
                rows: &rows,
                layout: RowLayout::Plain,
                rotate,
                causal,
                scoring: Scoring::default(),
            };
            let spans = [Span {
                first_row: 0,
                positions: 0..tokens,
                pages: &[4, 0, 5, 2, 1],
            }];
            let mut output = vec![f32::NAN; tokens * group * len];
            compute.store_keys_and_values(&mut store, &heads, &spans);
            compute.attend(&mut store, &heads, &spans, &mut output);
            output
        });
        let head = |token: usize, head: usize| &rows[token * width + head * len..][..len];
        for (index, got) in got.chunks(len).enumerate() {
            let query = head(index / group, index % group);
            let seen = if causal { index / group + 1 } else { tokens };
            let weight = |key| (dot(query, head(key, group)) / (len as f64).sqrt()).exp();
            let weights: Vec<_> = (0..seen).map(weight).collect();
            for (dimension, &got) in got.iter().enumerate() {
                let term = |key: usize| weights[key] * f64::from(head(key, group + 1)[dimension]);
                let expected = (0..seen).map(term).sum::<f64>() / weights.iter().sum::<f64>();
                assert!(
                    (f64::from(got) - expected).abs() < tolerance,
                    "{got} is not {expected}"
                );
            }
        }
    }
}

#[test]
fn sequences_that_read_a_prefix_together_get_what_each_would_alone() {
    const LEN: usize = 48;
    let rows = random_values(&mut ChaCha8Rng::seed_from_u64(6), 200 * 3 * LEN);
    let heads = Heads {
        layer: 0,
        query_heads: 1,
        rows: &rows,
        layout: RowLayout::Plain,
        rotate: |_, _: &mut _| (),
        causal: true,
        scoring: Scoring::default(),
    };
    let span = |first_row, positions, pages| Span {
        first_row,
        positions,
        pages,
    };
    let tables: [&[PageId]; 5] = [
        &[0, 1, 2, 3, 4],
        &[0, 1, 2, 5],
        &[0, 1, 2, 3, 6, 7],
        &[0, 1, 2, 8],
        &[0, 9],
    ];
    let written = [0..70, 48..49, 64..90, 48..60, 16..30];
    let read = [69..70, 48..49, 89..90, 58..60, 29..30];
    for kv_type in [KvType::F16, KvType::Q8] {
        on_every_set("shared prefixes", |compute| {
            let shape = KvShape {
                layers: 1,
                heads: 1,
                head_dim: LEN,
                kv_type,
            };
            let (mut store, mut spans, mut alone) =
                (KvStore::new(shape, 10).unwrap(), vec![], vec![]);
            for (index, pages) in tables.into_iter().enumerate() {
                let all = span(30 * index, written[index].clone(), pages);
                compute.store_keys_and_values(&mut store, &heads, &[all]);
                spans.push(span(index, read[index].clone(), pages));
                let mut output = vec![f32::NAN; read[index].len() * LEN];
                compute.attend(&mut store, &heads, &spans[index..], &mut output);
                alone.extend(output);
            }
            let mut together = vec![f32::NAN; alone.len()];
            compute.attend(&mut store, &heads, &spans, &mut together);
            assert_eq!(together, alone);
            together
        });
    }
}

/// The cases reach blocks of queries, attention divided by position and dimension, and both ways of
/// storing keys. The reference takes one position at a time, on one thread.
#[test]
fn attention_has_the_same_bits_however_it_is_divided() {
    const CACHED: usize = 700;
    let rng = &mut ChaCha8Rng::seed_from_u64(7);
    let set = KernelSet::available().pop();
    let computes = [1, 2, 3, 16, 48].map(|threads| Compute::new(threads, set).unwrap());
    let first = Vec::from_iter((0..46).rev());
    let second = [&first[..40], &[46, 47, 48, 49]].concat();
    let span = |first_row, positions, pages| Span {
        first_row,
        positions,
        pages,
    };
    for (kv_heads, group, head_dim, kv_type, window) in [
        (1, 1, 72, KvType::F16, 0),
        (2, 7, 64, KvType::F16, 0),
        (1, 4, 136, KvType::Q8, 300),
    ] {
        let rows = random_values(rng, CACHED * kv_heads * (group + 2) * head_dim);
        let heads = Heads {
            layer: 0,
            query_heads: kv_heads * group,
            rows: &rows,
            layout: RowLayout::Plain,
            rotate: |row: usize, head: &mut [f32]| head.rotate_left(row % 5),
            causal: true,
            scoring: Scoring {
                scale: None,
                cap: Some(3.0),
                window: window.try_into().ok(),
            },
        };
        let shape = KvShape {
            layers: 1,
            heads: kv_heads,
            head_dim,
            kv_type,
        };
        let run = |compute: &Compute, steps: &[&[Span]]| {
            let (mut store, mut bits) = (KvStore::new(shape, 50).unwrap(), Vec::new());
            let cached = [span(0, 0..CACHED, &first), span(9, 640..650, &second)];
            compute.store_keys_and_values(&mut store, &heads, &cached);
            for spans in steps {
                let tokens: usize = spans.iter().map(|span| span.positions.len()).sum();
                let mut output = vec![f32::NAN; tokens * heads.query_heads * head_dim];
                let plan = AttentionPlan::new(compute, &store, &heads, spans, spans);
                compute.store_and_attend(
                    &plan,
                    &mut store,
                    (&heads, HeadHooks::default()),
                    &mut output,
                );
                assert!(output.iter().all(|value| value.is_finite()));
                bits.extend(output.into_iter().map(f32::to_bits));
            }
            bits
        };
        for spans in [
            &[span(3, CACHED..CACHED + 1, &first)][..],
            &[
                span(3, CACHED..CACHED + 1, &first),
                span(4, 650..651, &second),
            ],
            &[
                span(3, CACHED..CACHED + 29, &first),
                span(40, 650..652, &second),
            ],
        ] {
            let singles = spans.iter().flat_map(|all| {
                let positions = (all.first_row..).zip(all.positions.clone());
                positions.map(|(row, position)| span(row, position..position + 1, all.pages))
            });
            let singles = Vec::from_iter(singles);
            let expected = run(&computes[0], &Vec::from_iter(singles.chunks(1)));
            for compute in &computes {
                let threads = compute.pool.threads();
                assert!(
                    run(compute, &[spans]) == expected,
                    "{shape:?}, {} tokens on {threads} threads",
                    singles.len()
                );
            }
        }
    }
}

#[test]
fn pages_are_copied_whole_and_in_order() {
    let compute = Compute::new(3, KernelSet::available().pop()).unwrap();
    let shape = KvShape {
        layers: 1,
        heads: 11,
        head_dim: 64,
        kv_type: KvType::F16,
    };
    let rows = random_values(&mut ChaCha8Rng::seed_from_u64(8), 48 * 33 * 64);
    let heads = Heads {
        layer: 0,
        query_heads: 11,
        rows: &rows,
        layout: RowLayout::Plain,
        rotate: |_, _: &mut _| (),
        causal: true,
        scoring: Scoring::default(),
    };
    let span = |positions, pages| Span {
        first_row: 0,
        positions,
        pages,
    };
    let mut store = KvStore::new(shape, 4).unwrap();
    compute.store_keys_and_values(&mut store, &heads, &[span(0..48, &[0, 1, 2])]);
    let read = |store: &mut KvStore, pages| {
        let mut output = vec![f32::NAN; 11 * 64];
        compute.attend(store, &heads, &[span(47..48, pages)], &mut output);
        output
    };
    let expected = read(&mut store, &[0, 1, 2]);
    store.slab().copy(&compute.pool, &[(0, 3), (1, 0), (2, 2)]);
    assert_eq!(read(&mut store, &[3, 0, 2]), expected);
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
