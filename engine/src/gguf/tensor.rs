//! Tensors and their storage types.

use std::fmt;

pub(super) const MAX_DIMS: usize = 4;

macro_rules! tensor_types {
    ($($variant:ident = $id:literal, $name:literal, $len:literal, $bytes:literal;)*) => {
        /// How a tensor's values are stored: every type that ggml has, whether or not we run it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum TensorType {
            $(#[doc = concat!("ggml's `", $name, "`.")] $variant = $id,)*
        }

        impl TensorType {
            pub(super) fn from_id(id: u32) -> Option<Self> {
                match id {
                    $($id => Some(Self::$variant),)*
                    _ => None,
                }
            }

            const fn layout(self) -> (&'static str, usize, usize) {
                match self {
                    $(Self::$variant => ($name, $len, $bytes),)*
                }
            }
        }
    };
}

// Variant = id in the file, name, values in a block, bytes in a block.
tensor_types! {
    F32 = 0, "F32", 1, 4;
    F16 = 1, "F16", 1, 2;
    Q4_0 = 2, "Q4_0", 32, 18;
    Q4_1 = 3, "Q4_1", 32, 20;
    Q5_0 = 6, "Q5_0", 32, 22;
    Q5_1 = 7, "Q5_1", 32, 24;
    Q8_0 = 8, "Q8_0", 32, 34;
    Q8_1 = 9, "Q8_1", 32, 36;
    Q2K = 10, "Q2_K", 256, 84;
    Q3K = 11, "Q3_K", 256, 110;
    Q4K = 12, "Q4_K", 256, 144;
    Q5K = 13, "Q5_K", 256, 176;
    Q6K = 14, "Q6_K", 256, 210;
    Q8K = 15, "Q8_K", 256, 292;
    IQ2XXS = 16, "IQ2_XXS", 256, 66;
    IQ2XS = 17, "IQ2_XS", 256, 74;
    IQ3XXS = 18, "IQ3_XXS", 256, 98;
    IQ1S = 19, "IQ1_S", 256, 50;
    IQ4NL = 20, "IQ4_NL", 32, 18;
    IQ3S = 21, "IQ3_S", 256, 110;
    IQ2S = 22, "IQ2_S", 256, 82;
    IQ4XS = 23, "IQ4_XS", 256, 136;
    I8 = 24, "I8", 1, 1;
    I16 = 25, "I16", 1, 2;
    I32 = 26, "I32", 1, 4;
    I64 = 27, "I64", 1, 8;
    F64 = 28, "F64", 1, 8;
    IQ1M = 29, "IQ1_M", 256, 56;
    BF16 = 30, "BF16", 1, 2;
    TQ1_0 = 34, "TQ1_0", 256, 54;
    TQ2_0 = 35, "TQ2_0", 256, 66;
    MXFP4 = 39, "MXFP4", 32, 17;
    NVFP4 = 40, "NVFP4", 64, 36;
    Q1_0 = 41, "Q1_0", 128, 18;
    Q2_0 = 42, "Q2_0", 64, 18;
}

impl TensorType {
    /// The number of values in one block.
    pub const fn block_len(self) -> usize {
        self.layout().1
    }

    /// The size of one block in bytes.
    pub const fn block_bytes(self) -> usize {
        self.layout().2
    }

    /// The size of `values` values, which must be a whole number of blocks.
    pub const fn bytes_for(self, values: usize) -> usize {
        values / self.block_len() * self.block_bytes()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.layout().0)
    }
}

/// A tensor in a mapped file. Its rows are whole blocks, and `data` is exactly its size.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Tensor<'a> {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub name: &'a str,
    /// How its values are stored.
    pub dtype: TensorType,
    /// One to four sizes, none zero, in ggml's order: columns first.
    pub dims: &'a [usize],
    /// Its bytes, as they are in the file.
    pub data: &'a [u8],
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {:?}", self.name, self.dtype, self.dims)
    }
}

/// A tensor without its data, as a file's header describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// Its name, such as `blk.0.attn_q.weight`.
    pub name: String,
    /// How its values are stored.
    pub dtype: TensorType,
    /// Its shape, in ggml's order: columns first.
    pub dims: Vec<usize>,
}

impl TensorInfo {
    /// Describes a tensor. The shape is checked when it is written.
    pub fn new(name: impl Into<String>, dtype: TensorType, dims: &[usize]) -> Self {
        Self {
            name: name.into(),
            dtype,
            dims: dims.to_vec(),
        }
    }

    /// The size of the data, or what is wrong with the shape.
    pub(crate) fn byte_len(&self) -> Result<usize, String> {
        let Self { name, dtype, dims } = self;
        if dims.is_empty() || dims.len() > MAX_DIMS || dims.contains(&0) {
            return Err(format!("tensor {name:?} has the impossible shape {dims:?}"));
        }
        if !dims[0].is_multiple_of(dtype.block_len()) {
            return Err(format!(
                "tensor {name:?} has rows of {} values, which are not whole {dtype} blocks of {}",
                dims[0],
                dtype.block_len()
            ));
        }
        dims.iter()
            .try_fold(1usize, |values, &dim| values.checked_mul(dim))
            .and_then(|values| (values / dtype.block_len()).checked_mul(dtype.block_bytes()))
            .ok_or_else(|| format!("the size of tensor {name:?} overflows: its shape is {dims:?}"))
    }
}
