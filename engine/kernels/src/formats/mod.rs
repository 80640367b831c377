//! How each tensor type is laid out in memory, and multiplied.
//!
//! A packed block holds the same columns of 16 rows, so that each row has a lane to itself and no
//! sum crosses lanes. Integer sums are exact; each layout fixes the float steps that follow them.

mod affine;
pub(crate) mod bands;
mod coarse;
mod codebook;
mod float;
mod grids;
mod layout;
mod leveled;
mod mxfp4;
mod parts;
mod planes;
mod scaled;
mod shifted;
mod uniform;

pub(super) use affine::Affine;
pub(super) use coarse::Coarse;
pub(super) use codebook::{LongCodes, ShortCodes};
pub(super) use float::{Bf16, F16, F32, Float};
pub use grids::GridBlock;
pub(super) use layout::Layout;
pub(super) use leveled::Leveled;
pub use mxfp4::mxfp4_block;
pub(super) use parts::{CHUNK_LINES, Parts};
pub(super) use planes::QUADS;
pub(super) use scaled::Scaled;
pub(super) use shifted::Shifted;
pub(super) use uniform::Uniform;

/// Defines [`Format`] and `with_layout!`. Each line is a type's layout, then the values and the bytes
/// of a block in the file. `$d` is a dollar sign, for the inner macro.
macro_rules! formats {
    ($d:tt $($format:ident: $layout:ty, $values:literal, $bytes:literal;)*) => {
        /// A GGUF tensor type that has kernels.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Format {
            $(#[doc = concat!("GGUF's `", stringify!($format), "`.")] $format,)*
        }

        impl Format {
            /// Every format.
            pub const ALL: [Self; [$($values),*].len()] = [$(Self::$format),*];

            /// The values and the bytes of a block in the file.
            pub fn block(self) -> (usize, usize) {
                match self {
                    $(Self::$format => ($values, $bytes),)*
                }
            }
        }

        /// Evaluates an expression with a name bound to the format's [`Layout`].
        macro_rules! with_layout {
            ($d format:expr, $d name:ident => $d body:expr) => {{
                use crate::formats::*;
                match $d format {
                    $(Format::$format => {
                        type $d name = $layout;
                        $d body
                    })*
                }
            }};
        }
        pub(super) use with_layout;
    };
}

formats! { $
    F32: Float<F32>, 1, 4;
    F16: Float<F16>, 1, 2;
    BF16: Float<Bf16>, 1, 2;
    Q8_0: Uniform<8>, 32, 34;
    Q4_0: Uniform<4>, 32, 18;
    Q5_0: Uniform<5>, 32, 22;
    Q4K: Affine<4>, 256, 144;
    Q5K: Affine<5>, 256, 176;
    Q6K: Scaled<6>, 256, 210;
    Q4_1: Shifted<4>, 32, 20;
    Q5_1: Shifted<5>, 32, 24;
    Q2K: Coarse, 256, 84;
    Q3K: Scaled<3>, 256, 110;
    IQ4NL: ShortCodes, 32, 18;
    IQ4XS: LongCodes, 256, 136;
    IQ1S: Leveled<3>, 256, 50;
    IQ1M: Leveled<3>, 256, 56;
    IQ2XXS: Leveled<3>, 256, 66;
    IQ2XS: Leveled<3>, 256, 74;
    IQ2S: Leveled<3>, 256, 82;
    IQ3XXS: Leveled<4>, 256, 98;
    IQ3S: Leveled<4>, 256, 110;
    MXFP4: Uniform<5>, 32, 17;
}

impl Format {
    /// The size in the file of this many values, which must be whole blocks.
    pub fn bytes_for(self, values: usize) -> usize {
        let (len, bytes) = self.block();
        values / len * bytes
    }

    /// The format whose kernels run this one once it is packed.
    pub(crate) fn runs_as(self) -> Self {
        match self {
            Self::MXFP4 => Self::Q5_0,
            own => own,
        }
    }
}
