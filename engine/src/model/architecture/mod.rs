//! What sets one family of models apart from another. The layers themselves are shared.
//!
//! To add an architecture, describe it in a file here and list it in `ALL`.

mod bert;
mod falcon;
mod gemma;
mod llama;
mod phi;
mod qwen;
mod spec;

pub(super) use self::spec::{
    Architecture, Block, Gate, Kind, NormKind, Pairing, Positions, Windows,
};
use crate::Error;

static ALL: [Architecture; 9] = [
    llama::LLAMA,
    qwen::QWEN2,
    qwen::QWEN3,
    gemma::GEMMA,
    gemma::GEMMA2,
    gemma::GEMMA3,
    phi::PHI3,
    falcon::FALCON,
    bert::BERT,
];

impl Architecture {
    pub(super) fn named(name: &str) -> Result<&'static Self, Error> {
        ALL.iter().find(|known| known.name == name).ok_or_else(|| {
            Error::unsupported(
                format!("the architecture {name:?}"),
                ALL.iter().map(|known| known.name),
            )
        })
    }
}
