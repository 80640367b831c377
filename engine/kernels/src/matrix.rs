//! A weight matrix, repacked for the kernels.

use crate::formats::Layout;
use crate::formats::bands::Order;
use crate::formats::{Format, with_layout};
use crate::inputs::{InputBlock, InputKind};
use crate::memory::{Arena, Line, Lines};
use crate::panel::PANEL_ROWS;
use crate::tile::{STRIP_PANELS, STRIP_ROWS, StripSums};
use crate::{Compute, sign_table};

/// A packed weight matrix, with an optional bias.
///
/// Rows are padded with zeros to whole strips. Memory holds the first panel of every strip, then
/// the second of every strip, so that walking the strips reads each half from end to end.
pub struct Matrix {
    pub(crate) format: Format,
    /// Whether the sign table can multiply it.
    pub(crate) fits_sign_table: bool,
    /// Padded to whole strips, as the rows are.
    bias: Option<Vec<f32>>,
    rows: usize,
    columns: usize,
    order: Order,
    lines: Lines,
}

fn panel_lines(format: Format, columns: usize) -> usize {
    with_layout!(format, L => columns.div_ceil(<L as Layout>::Input::COLUMNS) * L::LINES)
}

impl Matrix {
    /// How many cache lines a matrix of this shape takes once it is packed.
    pub fn packed_lines(format: Format, rows: usize, columns: usize) -> usize {
        rows.div_ceil(STRIP_ROWS) * STRIP_PANELS * panel_lines(format, columns)
    }

    /// Packs `source`, which is whole rows as GGUF stores them, in the order that `compute` reads.
    /// It calls `done` with each part that it has finished reading, so that the caller can release it.
    pub fn pack(
        compute: &Compute,
        arena: &mut Arena,
        (format, columns): (Format, usize),
        source: &[u8],
        done: impl Fn(&[u8]),
    ) -> Self {
        // Small enough that the file's pages never add much to the memory in use.
        const BATCH_BYTES: usize = 16 << 20;
        let (pool, order) = (&compute.pool, compute.table.order.for_format(format));
        let row_bytes = format.bytes_for(columns);
        let rows = source.len() / row_bytes;
        let mut lines = arena.take(Self::packed_lines(format, rows, columns));
        let (strips, panel_lines) = (rows.div_ceil(STRIP_ROWS), panel_lines(format, columns));
        let batch_strips = BATCH_BYTES.div_ceil(STRIP_ROWS * row_bytes);
        let mut fits_sign_table = format == Format::Q8_0 && compute.table.sign_table.is_some();
        for (batch, source) in source
            .chunks(batch_strips * STRIP_ROWS * row_bytes)
            .enumerate()
        {
            for (half, panels) in lines.chunks_mut(strips * panel_lines).enumerate() {
                let panels = panels.chunks_mut(batch_strips * panel_lines).nth(batch);
                pool.for_each_chunk(panels.unwrap_or_default(), panel_lines, |strip, panel| {
                    let rows = source
                        .chunks(row_bytes)
                        .skip(strip * STRIP_ROWS + half * PANEL_ROWS);
                    for (row, source) in rows.take(PANEL_ROWS).enumerate() {
                        with_layout!(format, L => pack_row::<L>(format, source, panel, row));
                    }
                    order.apply(format.runs_as(), panel);
                });
            }
            fits_sign_table = fits_sign_table && sign_table::can_negate(source);
            done(source);
        }
        Self {
            format: format.runs_as(),
            fits_sign_table,
            bias: None,
            rows,
            columns,
            order,
            lines,
        }
    }

    /// Sets the bias, which has a value for each row.
    pub fn with_bias(self, mut bias: Option<Vec<f32>>) -> Self {
        assert!(bias.as_ref().is_none_or(|bias| bias.len() == self.rows));
        if let Some(bias) = &mut bias {
            bias.resize(self.strips() * STRIP_ROWS, 0.0);
        }
        Self { bias, ..self }
    }

    /// The number of rows, which is the length of an output.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns, which is the length of an input.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Adds a row's weights to `sums`: an embedding lookup.
    pub fn add_row(&self, row: usize, sums: &mut [f32]) {
        assert!(row < self.rows && sums.len() == self.columns);
        let panel = self.panels(row / STRIP_ROWS)[row % STRIP_ROWS / PANEL_ROWS];
        let row = row % PANEL_ROWS;
        let panel = self.order.undo(self.format, panel, row..row + 1);
        with_layout!(self.format, L => {
            let parts = sums.chunks_mut(<L as Layout>::Input::COLUMNS);
            for (block, sums) in panel.chunks(L::LINES).zip(parts) {
                let weights = L::unpack(block, row);
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum += L::weight(&weights, column);
                }
            }
        });
    }

    pub(crate) fn input_kind(&self) -> InputKind {
        with_layout!(self.format, L => <L as Layout>::Input::KIND)
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&*self.lines)
    }

    pub(crate) fn strips(&self) -> usize {
        self.rows.div_ceil(STRIP_ROWS)
    }

    pub(crate) fn bias(&self, strip: usize) -> Option<&StripSums> {
        Some(&self.bias.as_ref()?.as_chunks().0[strip])
    }

    pub(crate) fn panels(&self, strip: usize) -> [&[Line]; STRIP_PANELS] {
        let len = panel_lines(self.format, self.columns);
        std::array::from_fn(|half| &self.lines[(half * self.strips() + strip) * len..][..len])
    }

    /// A copy of a strip's panels for kernels that read this `order`, unless they are in it. It is
    /// slow, and only needed where a model runs on another instruction set than it was loaded for.
    pub(crate) fn reordered(
        &self,
        strip: usize,
        order: Order,
    ) -> Option<[Vec<Line>; STRIP_PANELS]> {
        let order = order.for_format(self.format);
        (order != self.order).then(|| {
            self.panels(strip).map(|panel| {
                let mut panel = self
                    .order
                    .undo(self.format, panel, 0..PANEL_ROWS)
                    .into_owned();
                order.apply(self.format, &mut panel);
                panel
            })
        })
    }
}

fn pack_row<L: Layout>(format: Format, source: &[u8], panel: &mut [Line], row: usize) {
    let block_bytes = format.bytes_for(L::Input::COLUMNS);
    for (source, block) in source.chunks(block_bytes).zip(panel.chunks_mut(L::LINES)) {
        L::pack(format, source, block, row);
    }
}
