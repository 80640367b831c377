//! Sampling settings in layers: the model file's, the operator's, and the request's.

use drover_engine::Sampling;
use drover_proto::v1;

use crate::SamplingDefaults;

impl SamplingDefaults {
    /// The defaults as a request's sampling message.
    pub(crate) fn as_request(&self) -> v1::Sampling {
        let breakers = self.dry_sequence_breakers.clone();
        v1::Sampling {
            temperature: self.temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            min_p: self.min_p,
            repeat_penalty: self.repeat_penalty,
            repeat_last_n: self.repeat_last_n,
            presence_penalty: self.presence_penalty,
            frequency_penalty: self.frequency_penalty,
            typical_p: self.typical_p,
            xtc_probability: self.xtc_probability,
            xtc_threshold: self.xtc_threshold,
            dry_multiplier: self.dry_multiplier,
            dry_base: self.dry_base,
            dry_allowed_length: self.dry_allowed_length,
            dry_penalty_last_n: self.dry_penalty_last_n,
            dry_sequence_breakers: breakers.map(|texts| v1::SequenceBreakers { texts }),
            ..v1::Sampling::default()
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{param} must be a finite number")]
pub(crate) struct NotFinite {
    pub param: &'static str,
}

/// Overrides `base` with the settings that `asked` has. Logit biases are left out, since they need
/// a tokenizer.
pub(crate) fn overlay(mut base: Sampling, asked: &v1::Sampling) -> Result<Sampling, NotFinite> {
    // As in llama-server, a DRY base below 1 means the default.
    let dry_base = asked.dry_base.filter(|&base| base >= 1.0);
    for (param, setting, asked) in [
        ("temperature", &mut base.temperature, asked.temperature),
        ("top_p", &mut base.top_p, asked.top_p),
        ("min_p", &mut base.min_p, asked.min_p),
        ("typical_p", &mut base.typical_p, asked.typical_p),
        (
            "presence_penalty",
            &mut base.presence_penalty,
            asked.presence_penalty,
        ),
        (
            "frequency_penalty",
            &mut base.frequency_penalty,
            asked.frequency_penalty,
        ),
        (
            "repeat_penalty",
            &mut base.repeat_penalty,
            asked.repeat_penalty,
        ),
        (
            "xtc_probability",
            &mut base.xtc_probability,
            asked.xtc_probability,
        ),
        (
            "xtc_threshold",
            &mut base.xtc_threshold,
            asked.xtc_threshold,
        ),
        (
            "dry_multiplier",
            &mut base.dry.multiplier,
            asked.dry_multiplier,
        ),
        ("dry_base", &mut base.dry.base, dry_base),
    ] {
        *setting = asked.unwrap_or(*setting);
        if !setting.is_finite() {
            return Err(NotFinite { param });
        }
    }
    for (setting, asked) in [
        (&mut base.top_k, asked.top_k.map(i64::from)),
        (&mut base.penalty_window, asked.repeat_last_n.map(i64::from)),
        (
            &mut base.dry.allowed_length,
            asked.dry_allowed_length.map(i64::from),
        ),
        (
            &mut base.dry.window,
            asked.dry_penalty_last_n.map(i64::from),
        ),
    ] {
        // A count of -1 means all.
        *setting = asked.map_or(*setting, |count| count.try_into().unwrap_or(usize::MAX));
    }
    if let Some(breakers) = &asked.dry_sequence_breakers {
        base.dry.sequence_breakers.clone_from(&breakers.texts);
    }
    (base.seed, base.ignore_eos) = (asked.seed, asked.ignore_eos);
    Ok(base)
}
