//! The scalar kernels: the reference for every other set, and the fallback on any processor.

use super::table::{Table, float_kernels};
use crate::formats::bands::Order;
use crate::formats::with_layout;
use crate::simd::Scalar;
use crate::tile;

pub(super) static TABLE: Table = Table {
    tile_tokens: 8,
    order: Order::Panel,
    tile: |format, _| with_layout!(format, L => tile::reference::<L>),
    expansion: |_| None,
    sign_table: None,
    floats: float_kernels!(Scalar, [], wide: true, narrow_runs: false, queries: [1 by 8, 2 by 8]),
};
