use crate::gguf;

/// Why a model's text side cannot be loaded, or a request cannot be served.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tokenizer or template key is missing or has the wrong type.
    #[error(transparent)]
    Metadata(#[from] gguf::Error),
    /// The file's tokenizer is damaged or not supported.
    #[error("the model's tokenizer cannot be used: {0}")]
    Tokenizer(String),
    /// The chat template cannot be compiled.
    #[error("the chat template cannot be used: {0}")]
    Template(String),
    /// The input does not fit the context.
    #[error("This model's maximum context length is {context} tokens, but the input has {}.",
        tokens.map_or("more".into(), |tokens| format!("{tokens} tokens")))]
    TooLong {
        /// The input's length, or `None` if it was so long that it was not tokenized.
        tokens: Option<usize>,
        /// The context length.
        context: usize,
    },
    /// A field of the request is invalid.
    #[error("{message}")]
    Request {
        /// The field, in the spelling of OpenAI's chat API.
        param: &'static str,
        /// An explanation for the client, which may quote the request.
        message: String,
    },
}

impl Error {
    /// The request field at fault, in the spelling of OpenAI's chat API.
    pub fn param(&self) -> Option<&str> {
        match self {
            Self::Request { param, .. } => Some(param),
            _ => None,
        }
    }

    pub(crate) fn request(param: &'static str, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Request { param, message }
    }
}
