//! Switches for measuring what each technique adds: see benchmarks/techniques.py. No result depends
//! on them, and without the `ablation` feature they compile to nothing.

/// An optimization that the `ablation` feature can turn off.
#[derive(Clone, Copy, Debug)]
pub enum Technique {
    /// Prefetching packed weights.
    Prefetch,
    /// Keeping weights and the KV cache on huge pages.
    HugePages,
    /// Unpacking weights once for a step of many tokens: to bytes, or into Q8_0's sign table.
    Expansion,
    /// Reading a shared prefix's keys and values once for several requests.
    SharedReads,
    /// Running the last layer only for tokens whose output is read.
    LastLayer,
    /// Computing only the logits that a grammar allows.
    HeadRows,
    /// Adding the tokens that a grammar forces without a step for each.
    ForcedTokens,
}

impl Technique {
    /// Whether the technique is in use, which without the `ablation` feature it always is.
    #[cfg(not(feature = "ablation"))]
    #[inline(always)]
    pub fn is_on(self) -> bool {
        true
    }

    /// Whether the technique is in use. `DROVER_WITHOUT` names one to turn off.
    #[cfg(feature = "ablation")]
    pub fn is_on(self) -> bool {
        use Technique::*;
        static OFF: std::sync::LazyLock<Option<usize>> = std::sync::LazyLock::new(|| {
            let name = std::env::var("DROVER_WITHOUT").ok()?;
            let all = [
                Prefetch,
                HugePages,
                Expansion,
                SharedReads,
                LastLayer,
                HeadRows,
                ForcedTokens,
            ];
            let off = all.into_iter().find(|one| format!("{one:?}") == name);
            eprintln!("without {off:?}");
            Some(off? as usize)
        });
        *OFF != Some(self as usize)
    }
}
