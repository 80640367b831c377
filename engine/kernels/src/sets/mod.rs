//! Instruction sets, and which of them this processor can run.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;
#[cfg(test)]
mod software;
pub(crate) mod table;

use std::fmt;
use std::str::FromStr;

use self::table::Table;
use crate::Error;

/// The kernels for one instruction set. All sets give the same results, bit for bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KernelSet {
    /// Plain code, which runs on any processor.
    Scalar,
    /// x86 AVX2, with FMA and F16C.
    Avx2,
    /// AVX2 with AVX-VNNI's integer dot products.
    AvxVnni,
    /// x86 AVX-512 (F, BW, VL and DQ).
    Avx512,
    /// AVX-512 with VNNI's integer dot products.
    Avx512Vnni,
    /// Arm NEON.
    Neon,
    /// NEON with `sdot`, as on Graviton2.
    Dotprod,
    /// NEON with `smmla`, as on Graviton3 and later.
    I8mm,
}

/// Each set's name, from slowest to fastest.
const NAMES: [(KernelSet, &str); 8] = [
    (KernelSet::Scalar, "scalar"),
    (KernelSet::Avx2, "avx2"),
    (KernelSet::AvxVnni, "avxvnni"),
    (KernelSet::Avx512, "avx512"),
    (KernelSet::Avx512Vnni, "avx512vnni"),
    (KernelSet::Neon, "neon"),
    (KernelSet::Dotprod, "dotprod"),
    (KernelSet::I8mm, "i8mm"),
];

impl KernelSet {
    /// The sets that this processor can run, the fastest last.
    pub fn available() -> Vec<Self> {
        NAMES
            .iter()
            .map(|&(set, _)| set)
            .filter(|set| set.table().is_some())
            .collect()
    }

    /// The set's kernels, if this processor can run them. There is no other way to get a table, so
    /// holding one proves that its kernels are safe to call.
    pub(super) fn table(self) -> Option<&'static Table> {
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("fma") && has!("f16c");
            let avx512 =
                has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512dq");
            match self {
                Self::Avx2 if avx2 => return Some(&avx2::TABLE),
                Self::AvxVnni if avx2 && has!("avxvnni") => return Some(&avx2::VNNI_TABLE),
                Self::Avx512 if avx512 => return Some(&avx512::TABLE),
                Self::Avx512Vnni if avx512 && has!("avx512vnni") => {
                    return Some(&avx512::VNNI_TABLE);
                }
                _ => {}
            }
        }
        #[cfg(target_arch = "aarch64")]
        {
            use std::arch::is_aarch64_feature_detected as has;
            match self {
                Self::Neon if has!("neon") => return Some(&neon::TABLE),
                Self::Dotprod if has!("dotprod") => return Some(&neon::DOTPROD_TABLE),
                Self::I8mm if has!("dotprod") && has!("i8mm") => return Some(&neon::I8MM_TABLE),
                _ => {}
            }
        }
        (self == Self::Scalar).then_some(&scalar::TABLE)
    }

    pub(super) fn unavailable(name: &str) -> Error {
        let available: Vec<_> = Self::available().iter().map(Self::to_string).collect();
        Error::Kernels {
            name: name.to_owned(),
            available: available.join(", "),
        }
    }
}

impl fmt::Display for KernelSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES[*self as usize].1)
    }
}

impl FromStr for KernelSet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = NAMES
            .iter()
            .find(|(_, known)| known.eq_ignore_ascii_case(name));
        named
            .map(|&(set, _)| set)
            .ok_or_else(|| Self::unavailable(name))
    }
}
