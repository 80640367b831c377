//! `/v1/rerank`, as Jina, Cohere and llama-server have it. As in llama-server, a request with
//! `texts` in place of `documents` is answered in the shape of Text Embeddings Inference.

use axum::{Extension, body::Body, response::Response};
use drover_proto::v1;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Called, PromptUsage, Truncated};
use crate::api::{
    error::Result,
    limits,
    openapi::{Either, Endpoint},
    reply,
    request::{
        self, Lazy, List, Object, optional, truncation,
        unsupported::{self, Off},
    },
};

const REFUSED: &[unsupported::Table] = &[
    unsupported::POOLING,
    &[
        ("max_chunks_per_doc", Off::Absent),
        ("rank_fields", Off::Word(&["text"])),
        ("return_embeddings", Off::Is("false")),
    ],
];

/// Documents to rank by their relevance to a query.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = unsupported::describe(REFUSED))]
struct RerankRequest<'a> {
    /// The text that the documents are scored against.
    query: String,
    /// The texts to rank. Either this or `texts` is required.
    #[serde(borrow)]
    documents: Option<Lazy<'a, Documents>>,
    /// In place of `documents`, asks for a reply in the shape of Text Embeddings Inference.
    texts: Option<Lazy<'a, Documents>>,
    /// Keeps this many of the best results; 0 keeps all.
    top_n: Option<Lazy<'a, u32>>,
    /// Voyage's spelling of `top_n`.
    top_k: Option<Lazy<'a, u32>>,
    /// Adds each result's text.
    return_documents: Option<bool>,
    /// The same as `return_documents`.
    return_text: Option<bool>,
    /// Whether scores are logits, or their sigmoids from 0 to 1. By default they are logits,
    /// unless the model's settings say otherwise.
    raw_scores: Option<bool>,
    /// The opposite of `raw_scores`.
    use_activation: Option<Lazy<'a, bool>>,
    /// The same as `use_activation`.
    activation: Option<Lazy<'a, bool>>,
    #[serde(rename = "..truncation")]
    #[schemars(flatten)]
    truncation: truncation::Fields<'a>,
}

type Documents = List<GivenDocument, { limits::BATCH_INPUTS }, 1>;

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "a string")]
#[schemars(untagged, inline)]
enum GivenDocument {
    String(String),
    Object(Document<String>),
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct Document<T> {
    text: T,
}

#[derive(Serialize, JsonSchema)]
struct RerankReply<'a> {
    #[schemars(extend("const" = "list"))]
    object: &'static str,
    model: &'a str,
    /// Scores are equal wherever this is equal.
    system_fingerprint: &'a str,
    /// The best comes first.
    results: Vec<RerankResult<'a>>,
    usage: PromptUsage,
}

#[derive(Serialize, JsonSchema)]
struct RerankResult<'a> {
    /// The document's position in the request.
    index: usize,
    relevance_score: f64,
    /// Present with `return_documents`.
    #[serde(skip_serializing_if = "Option::is_none")]
    document: Option<Document<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<Truncated>,
}

/// A result of a request that has `texts`.
#[derive(Serialize, JsonSchema)]
struct RankedText<'a> {
    /// The text's position in the request.
    index: usize,
    score: f64,
    /// Present with `return_text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncated: Option<Truncated>,
}

struct Ranking {
    query: String,
    documents: Vec<String>,
    top_n: usize,
    returns_documents: bool,
    is_tei: bool,
    /// `None` leaves it to the model's setting.
    raw_scores: Option<bool>,
    truncation: truncation::Options,
}

pub(crate) fn endpoint() -> Endpoint {
    Endpoint::post(create, "Rank documents by their relevance to a query")
        .request::<RerankRequest>()
        .reply::<Either<RerankReply, Vec<RankedText>>>()
}

async fn create(Extension(call): Called, body: Body) -> Result<Response> {
    let (request, ranking) = request::read(&call, body, parse).await?;
    let policy = request.settings.policy.clone().unwrap_or_default();
    let raw_scores = ranking.raw_scores.or(policy.raw_scores).unwrap_or(true);
    let returned = ranking.returns_documents.then(|| ranking.documents.clone());
    let inputs = v1::RerankRequest {
        envelope: None,
        query: ranking.query,
        documents: ranking.documents,
        truncation: ranking.truncation.resolve(policy.truncate),
    };
    let served = request.rerank(inputs).await?;
    let reply = served.reply;

    let mut ranked: Vec<_> = reply.scores.into_iter().enumerate().collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    ranked.truncate(ranking.top_n);
    let sigmoid = |logit: f32| 1.0 / (1.0 + (-logit).exp());
    let texts = ranked.into_iter().map(|(index, logit)| RankedText {
        index,
        score: f64::from(if raw_scores { logit } else { sigmoid(logit) }),
        text: returned.as_ref().and_then(|all| Some(&**all.get(index)?)),
        truncated: Truncated::find(&reply.truncated, index),
    });
    if ranking.is_tei {
        return Ok(reply::json(&Vec::from_iter(texts)));
    }
    let results = texts.map(|it| RerankResult {
        index: it.index,
        relevance_score: it.score,
        document: it.text.map(|text| Document { text }),
        truncated: it.truncated,
    });
    Ok(reply::json(&RerankReply {
        object: "list",
        model: &request.envelope.model,
        system_fingerprint: &served.fingerprint,
        results: results.collect(),
        usage: PromptUsage::new(reply.prompt_tokens),
    }))
}

fn parse(object: &Object) -> Result<Ranking> {
    unsupported::check(object, REFUSED)?;
    let body: RerankRequest = object.parse()?;
    let documents = object.required("documents", body.documents.or(body.texts))?;
    let documents = documents.read()?.0.into_iter().map(|it| match it {
        GivenDocument::String(text) | GivenDocument::Object(Document { text }) => text,
    });
    let top_n = optional(body.top_n.or(body.top_k))?.filter(|&count| count > 0);
    let use_activation = optional(body.use_activation.or(body.activation))?;
    Ok(Ranking {
        query: body.query,
        documents: documents.collect(),
        top_n: top_n.map_or(usize::MAX, |count| count as usize),
        returns_documents: body.return_documents.or(body.return_text) == Some(true),
        is_tei: body.documents.is_none(),
        raw_scores: body.raw_scores.or(use_activation.map(|it| !it)),
        truncation: body.truncation.options()?,
    })
}
