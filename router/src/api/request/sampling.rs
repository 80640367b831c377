//! How tokens are drawn.

use std::collections::BTreeMap;

use drover_proto::v1::{LogitBias, Sampling, SequenceBreakers, logit_bias::Target};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Count, Lazy, List, Number, Text, optional};
use crate::api::{error::Result, limits, openapi::Either};

const SAMPLER_ORDER: [&str; 8] = [
    "penalties",
    "dry",
    "top_k",
    "typ_p",
    "top_p",
    "min_p",
    "xtc",
    "temperature",
];

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Fields<'a> {
    /// 0 always takes the likeliest token. Like the other sampling fields, it defaults to the
    /// server's setting, then the model file's, then llama-server's.
    temperature: Option<Number<0, 100>>,
    /// Keeps the likeliest tokens that together have this probability.
    top_p: Option<Number<0, 1>>,
    /// Keeps this many of the likeliest tokens; 0 or -1 keeps all.
    top_k: Option<Count>,
    /// Drops tokens whose probability is under this share of the likeliest's.
    min_p: Option<Number<0, 1>>,
    /// Locally typical sampling; 1 is off.
    #[serde(borrow)]
    typical_p: Option<Lazy<'a, Number<0, 100>>>,
    /// The same as `typical_p`.
    typ_p: Option<Lazy<'a, Number<0, 100>>>,
    /// Is taken from the logit of each token that has appeared.
    presence_penalty: Option<Number<-2, 2>>,
    /// Is taken from a token's logit for each time that it has appeared.
    frequency_penalty: Option<Number<-2, 2>>,
    /// Divides the logits of tokens that have appeared; 1 is off.
    repeat_penalty: Option<Lazy<'a, Number<1, 10_000, 100>>>,
    /// The same as `repeat_penalty`.
    repetition_penalty: Option<Lazy<'a, Number<1, 10_000, 100>>>,
    /// How many tokens the penalties see; -1 for all.
    repeat_last_n: Option<Count>,
    /// OpenAI's `{"id": bias}`, or llama.cpp's `[[id, bias]]`. A text in place of an id biases each
    /// of its tokens, and `false` bans a token.
    logit_bias: Option<Lazy<'a, Biases<'a>>>,
    /// Does not stop at the end token.
    ignore_eos: Option<bool>,
    /// How often XTC drops all but the last of the tokens above the threshold; 0 is off.
    xtc_probability: Option<Number<0, 1>>,
    /// The probability above which XTC drops tokens.
    xtc_threshold: Option<Number<0, 1>>,
    /// The strength of the DRY penalty on repetitions. 0 is off, and the other DRY fields are then
    /// not read.
    dry_multiplier: Option<Number<0, 1_000_000>>,
    /// How fast the DRY penalty grows with the length of a repetition.
    dry_base: Option<Lazy<'a, Number<0, 1_000_000>>>,
    /// The longest repetition that DRY allows.
    dry_allowed_length: Option<Lazy<'a, u32>>,
    /// How many tokens DRY sees; -1 for all.
    dry_penalty_last_n: Option<Lazy<'a, Count>>,
    /// Texts across which DRY finds no repetition.
    dry_sequence_breakers: Option<Lazy<'a, Breakers>>,
    /// The order of the samplers, which cannot be changed: `penalties`, `dry`, `top_k`, `typ_p`,
    /// `top_p`, `min_p`, `xtc`, `temperature`.
    samplers: Option<Lazy<'a, Vec<String>>>,
}

type Breakers = List<Text<{ limits::SEQUENCE_BREAKER_BYTES }>, { limits::SEQUENCE_BREAKERS }>;
type Bias<'a> = Lazy<'a, Either<Number<-1_000_000_000, 1_000_000_000>, bool>>;

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object")]
#[schemars(untagged, inline)]
enum Biases<'a> {
    Object(#[serde(borrow)] Lazy<'a, BTreeMap<String, Bias<'a>>>),
    List(Vec<Lazy<'a, (Token, Bias<'a>)>>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a token id or a text")]
#[schemars(untagged, inline)]
enum Token {
    Number(u32),
    String(String),
}

impl Fields<'_> {
    pub(crate) fn into_sampling(self) -> Result<Sampling> {
        let mut sampling = Sampling {
            temperature: self.temperature.map(|it| it.0),
            top_p: self.top_p.map(|it| it.0),
            top_k: self.top_k.map(|k| k.0.max(0).cast_unsigned()),
            min_p: self.min_p.map(|it| it.0),
            presence_penalty: self.presence_penalty.map(|it| it.0),
            frequency_penalty: self.frequency_penalty.map(|it| it.0),
            repeat_penalty: optional(self.repeat_penalty.or(self.repetition_penalty))?
                .map(|it| it.0),
            repeat_last_n: self.repeat_last_n.map(|it| it.0),
            logit_bias: self.logit_bias.map_or(Ok(Vec::new()), logit_bias)?,
            ignore_eos: self.ignore_eos.unwrap_or(false),
            typical_p: optional(self.typical_p.or(self.typ_p))?.map(|p| p.0.min(1.0)),
            xtc_probability: self.xtc_probability.map(|it| it.0),
            xtc_threshold: self.xtc_threshold.map(|it| it.0),
            dry_multiplier: self.dry_multiplier.map(|it| it.0),
            ..Sampling::default()
        };
        // Clients that turn DRY off send its other settings in shapes of their own.
        if sampling.dry_multiplier != Some(0.0) {
            sampling.dry_base = optional(self.dry_base)?.map(|it| it.0);
            sampling.dry_allowed_length = optional(self.dry_allowed_length)?;
            sampling.dry_penalty_last_n = optional(self.dry_penalty_last_n)?.map(|it| it.0);
            let breakers = optional(self.dry_sequence_breakers)?;
            let texts = breakers.map(|all| all.0.into_iter().map(|it| it.0).collect());
            sampling.dry_sequence_breakers = texts.map(|texts| SequenceBreakers { texts });
        }
        if let Some(field) = self.samplers {
            check_order(field, &sampling)?;
        }
        Ok(sampling)
    }
}

/// Samplers that are off, and those that Drover lacks, may stand anywhere or be left out.
fn check_order(field: Lazy<Vec<String>>, sampling: &Sampling) -> Result<()> {
    let mut order = SAMPLER_ORDER.to_vec();
    order.retain(|&name| match name {
        "dry" => sampling.dry_multiplier() != 0.0,
        "typ_p" => sampling.typical_p.is_some_and(|p| p < 1.0),
        "xtc" => sampling.xtc_probability() != 0.0,
        _ => true,
    });
    let names = field.read()?.into_iter();
    let names = names.map(|name| name.replace("typical_p", "typ_p"));
    if names
        .filter(|name| order.contains(&&**name))
        .eq(order.iter().copied())
        || field.is_empty()
    {
        return Ok(());
    }
    let order = SAMPLER_ORDER.join(", ");
    Err(field.unsupported(format_args!("the order is always {order}")))
}

fn logit_bias<'a>(field: Lazy<'a, Biases<'a>>) -> Result<Vec<LogitBias>> {
    let pair = |pair: Lazy<'a, (Token, Bias<'a>)>| {
        if pair.list(limits::ITEMS)?.len() != 2 {
            return Err(pair.invalid("must be a token and its bias"));
        }
        match pair.read()? {
            (Token::Number(id), amount) => bias(Target::Token(id), amount),
            (Token::String(text), amount) => bias(Target::Text(text), amount),
        }
    };
    let member = |(key, amount): (String, Bias)| match key.parse::<i128>().map(u32::try_from) {
        Ok(Ok(id)) => bias(Target::Token(id), amount),
        Ok(Err(_)) => Err(amount.invalid("does not name a token id")),
        Err(_) => bias(Target::Text(key), amount),
    };
    match field.at_most(limits::SETTING_BYTES)?.read()? {
        Biases::List(pairs) => pairs.into_iter().map(pair).collect(),
        Biases::Object(all) => all.in_order()?.into_iter().map(member).collect(),
    }
}

fn bias(target: Target, amount: Bias) -> Result<LogitBias> {
    let bias = match amount.raw() {
        "false" => f32::NEG_INFINITY,
        _ => amount.split().0.read()?.0,
    };
    let target = Some(target);
    Ok(LogitBias { target, bias })
}
