//! The weights of one transformer layer.

use super::architecture::{Block, Gate, Kind, NormKind};
use super::config::Config;
use super::tensors::Tensors;
use crate::Error;
use drover_kernels::{Functions, Matrix, Scoring};

pub(super) struct Norm {
    kind: NormKind,
    weights: Vec<f32>,
    bias: Option<Vec<f32>>,
    epsilon: f32,
}

impl Norm {
    pub(super) fn load(
        name: &str,
        len: usize,
        config: &Config,
        tensors: &mut Tensors,
    ) -> Result<Self, Error> {
        Ok(Self {
            kind: config.architecture.norm,
            weights: tensors.vector(&format!("{name}.weight"), len)?,
            bias: tensors.optional_vector(&format!("{name}.bias"), len)?,
            epsilon: config.norm_epsilon,
        })
    }

    pub(super) fn apply(&self, functions: Functions, x: &mut [f32]) {
        if self.kind == NormKind::Layer {
            functions.center(x);
        }
        functions.normalize(x, &self.weights, self.epsilon);
        if let Some(bias) = &self.bias {
            x.iter_mut().zip(bias).for_each(|(x, bias)| *x += bias);
        }
    }
}

/// The last projection of a sublayer, whose output is added to the residual stream.
pub(super) struct Residual {
    pub matrix: Matrix,
    pub norm: Option<Norm>,
}

pub(super) struct Layer {
    pub attention_norm: Norm,
    /// The Q, K and V projections, in that order, or one fused QKV matrix.
    pub projections: Vec<Matrix>,
    /// QK norm: one norm for the query heads and one for the key heads.
    pub head_norms: Option<(Norm, Norm)>,
    pub scoring: Scoring,
    pub attention_output: Residual,
    pub feed_forward_norm: Norm,
    pub gate: Option<Matrix>,
    pub up: Matrix,
    pub down: Residual,
}

impl Layer {
    pub(super) fn load(
        index: usize,
        scoring: Scoring,
        config: &Config,
        tensors: &mut Tensors,
    ) -> Result<Self, Error> {
        let mut loader = LayerLoader {
            index,
            config,
            tensors,
        };
        let (attention_norm, feed_forward_norm) = loader.norms()?;
        let (projections, head_norms) = (loader.projections()?, loader.head_norms()?);
        let attended = config.heads * config.head_dim;
        let attention_output = loader.residual("attn_output", attended, "post_attention_norm")?;
        let (gate, up) = loader.gate_and_up()?;
        Ok(Self {
            attention_norm,
            projections,
            head_norms,
            scoring,
            attention_output,
            feed_forward_norm,
            gate,
            up,
            down: loader.residual("ffn_down", config.feed_forward, "post_ffw_norm")?,
        })
    }
}

/// Loads the tensors of one layer by their names within it.
struct LayerLoader<'a, 'file> {
    index: usize,
    config: &'a Config,
    tensors: &'a mut Tensors<'file>,
}

impl LayerLoader<'_, '_> {
    fn name(&self, part: &str) -> String {
        format!("blk.{}.{part}", self.index)
    }

    fn has(&self, part: &str) -> bool {
        self.tensors.has(&self.name(part))
    }

    fn norm(&mut self, part: &str, len: usize) -> Result<Norm, Error> {
        Norm::load(&self.name(part), len, self.config, self.tensors)
    }

    /// Loads a matrix whose input is the hidden state.
    fn matrix(&mut self, part: &str, rows: usize) -> Result<Matrix, Error> {
        let name = self.name(part);
        self.tensors.matrix(&name, rows, self.config.hidden_size)
    }

    /// Loads the attention norm and the feed-forward norm.
    fn norms(&mut self) -> Result<(Norm, Norm), Error> {
        let (architecture, hidden_size) = (self.config.architecture, self.config.hidden_size);
        let (attention, feed_forward) = match (architecture.kind, architecture.block) {
            (Kind::Encoder, _) => ("attn_output_norm", "layer_output_norm"),
            (_, Block::Parallel) if self.has("attn_norm_2") => ("attn_norm_2", "attn_norm"),
            (_, Block::Parallel) => ("attn_norm", "attn_norm"),
            (_, Block::Sequential | Block::Sandwiched) => ("attn_norm", "ffn_norm"),
        };
        Ok((
            self.norm(attention, hidden_size)?,
            self.norm(feed_forward, hidden_size)?,
        ))
    }

    fn projections(&mut self) -> Result<Vec<Matrix>, Error> {
        let config = self.config;
        let [queries, keys] = [config.heads, config.kv_heads].map(|heads| heads * config.head_dim);
        if self.has("attn_qkv") {
            return Ok(vec![self.matrix("attn_qkv", queries + 2 * keys)?]);
        }
        [("attn_q", queries), ("attn_k", keys), ("attn_v", keys)]
            .into_iter()
            .map(|(part, rows)| self.matrix(part, rows))
            .collect()
    }

    fn head_norms(&mut self) -> Result<Option<(Norm, Norm)>, Error> {
        if !self.config.architecture.normalizes_heads {
            return Ok(None);
        }
        let len = self.config.head_dim;
        let query = self.norm("attn_q_norm", len)?;
        Ok(Some((query, self.norm("attn_k_norm", len)?)))
    }

    fn gate_and_up(&mut self) -> Result<(Option<Matrix>, Matrix), Error> {
        let rows = self.config.feed_forward;
        let gate = match self.config.architecture.gate {
            Gate::None => None,
            Gate::Separate => Some(self.matrix("ffn_gate", rows)?),
            Gate::Fused => {
                let name = self.name("ffn_up");
                let [gate, up] = self.tensors.stacked(&name, rows, self.config.hidden_size)?;
                return Ok((Some(gate), up));
            }
        };
        Ok((gate, self.matrix("ffn_up", rows)?))
    }

    fn residual(&mut self, part: &str, columns: usize, norm: &str) -> Result<Residual, Error> {
        let (name, hidden_size) = (self.name(part), self.config.hidden_size);
        let sandwiched = self.config.architecture.block == Block::Sandwiched;
        Ok(Residual {
            matrix: self.tensors.matrix(&name, hidden_size, columns)?,
            norm: sandwiched
                .then(|| self.norm(norm, hidden_size))
                .transpose()?,
        })
    }
}
