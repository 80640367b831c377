//! One matrix product between two calls of `trace_mark`, for benchmarks/arm_cycles.py to trace.
//!
//! Usage: product KERNELS FORMAT ROWS COLUMNS TOKENS

use std::error::Error;
use std::hint::black_box;

use drover_kernels::samples::pack;
use drover_kernels::{Combine, Compute, Format, Operand};

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn trace_mark() {
    black_box(());
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [kernels, name, rows, columns, tokens] = &arguments[..] else {
        return Err("usage: product KERNELS FORMAT ROWS COLUMNS TOKENS".into());
    };
    let format = (Format::ALL.into_iter())
        .find(|format| format!("{format:?}") == *name)
        .ok_or_else(|| format!("{name} is not one of {:?}", Format::ALL))?;
    let (rows, columns, tokens): (usize, usize, usize) =
        (rows.parse()?, columns.parse()?, tokens.parse()?);
    if columns == 0 || !columns.is_multiple_of(format.block().0) {
        return Err(format!("{columns} columns are not whole blocks of {name}").into());
    }

    let compute = Compute::new(1, Some(kernels.parse()?))?;
    // No branch depends on a value, and making random ones would take most of the trace.
    let matrix = pack(
        &compute,
        format,
        columns,
        &vec![1; format.bytes_for(rows * columns)],
    )?;
    let (mut operand, mut output) = (Operand::default(), vec![0.0; tokens * rows]);
    let inputs = vec![1.0; tokens * columns];
    operand.fill(&compute, &inputs, &[&matrix]);
    // The first product allocates the scratch memory.
    compute.project(&[&matrix], &operand, &mut output, Combine::Replace);
    trace_mark();
    compute.project(&[&matrix], &operand, &mut output, Combine::Replace);
    trace_mark();
    Ok(())
}
