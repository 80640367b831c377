//! Matrix products on the engine's kernels, which give the same bits on any processor and with any
//! number of threads.

use drover_kernels::{Arena, Combine, Compute, Format, Matrix, Operand};

use crate::Error;

/// Packs rows of `columns` values, stored as GGUF stores them.
pub(super) fn pack(
    compute: &Compute,
    format: Format,
    columns: usize,
    data: &[u8],
) -> Result<Matrix, Error> {
    let rows = data.len() / format.bytes_for(columns);
    let mut arena = Arena::new(Matrix::packed_lines(format, rows, columns))?;
    let shape = (format, columns);
    Ok(Matrix::pack(compute, &mut arena, shape, data, |_| ()))
}

pub(super) fn pack_floats(
    compute: &Compute,
    columns: usize,
    values: &[f32],
) -> Result<Matrix, Error> {
    pack(compute, Format::F32, columns, &bytes(values))
}

pub(super) fn bytes(values: &[f32]) -> Vec<u8> {
    let words: Vec<_> = values.iter().map(|value| value.to_le_bytes()).collect();
    words.into_flattened()
}

/// For each of `rows`, its dot product with each row of `matrix`.
pub(super) fn dots(compute: &Compute, rows: &[f32], matrix: &Matrix) -> Vec<f32> {
    let mut operand = Operand::default();
    let mut products = vec![0.0; rows.len() / matrix.columns() * matrix.rows()];
    operand.fill(compute, rows, &[matrix]);
    compute.project(&[matrix], &operand, &mut products, Combine::Replace);
    products
}

pub(super) fn transposed(values: &[f32], columns: usize) -> Vec<f32> {
    let rows = values.len() / columns;
    let mut result = Vec::with_capacity(values.len());
    for column in 0..columns {
        result.extend((0..rows).map(|row| values[row * columns + column]));
    }
    result
}
