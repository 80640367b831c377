//! The smallest models of each architecture, to be damaged. The fuzz targets use these too.

use drover_engine::gguf::{Metadata, TensorInfo, TensorType, Writer};

const TOKENS: usize = 12;
const TEMPLATE: &str = "{{ bos_token }}{% for m in messages %}{% if m.role == 'tool' %}\
    {{ raise_exception('no') }}{% endif %}{{ m.content.split('a')[-1] | trim + '<|im_end|>' }}\
    {% endfor %}{{ tools | tojson(indent=2) }}{{ strftime_now('%d %b') * 2 }}<think>";

#[derive(Clone)]
pub(crate) struct Seed {
    pub architecture: &'static str,
    pub metadata: Metadata,
    pub tensors: Vec<TensorInfo>,
}

pub(crate) fn all() -> Vec<Seed> {
    let names = [
        "llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3", "phi3", "falcon", "bert",
    ];
    let seed = |architecture| Seed {
        architecture,
        metadata: metadata(architecture),
        tensors: tensors(architecture),
    };
    names.map(seed).into()
}

impl Seed {
    /// The file up to its weights.
    pub(crate) fn header(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes, &self.metadata, &self.tensors).unwrap();
        bytes
    }
}

fn metadata(architecture: &str) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.set("general.architecture", architecture);
    metadata.set("general.alignment", 32u32);
    let key = |name: &str| format!("{architecture}.{name}");
    let mut sizes = vec![
        ("block_count", 1u32),
        ("context_length", 32),
        ("embedding_length", 32),
        ("feed_forward_length", 32),
        ("attention.head_count", 2),
        ("attention.head_count_kv", 1),
        ("attention.key_length", 16),
        ("attention.value_length", 16),
        ("rope.dimension_count", 16),
    ];
    let mut numbers = vec![
        ("attention.layer_norm_epsilon", 1e-5f32),
        ("attention.layer_norm_rms_epsilon", 1e-5),
        ("rope.freq_base", 1e4),
        ("rope.scaling.factor", 1.0),
    ];
    match architecture {
        "gemma2" => {
            sizes.push(("attention.sliding_window", 2));
            numbers.push(("attn_logit_softcapping", 50.0));
            numbers.push(("final_logit_softcapping", 30.0));
        }
        "gemma3" => {
            sizes.push(("attention.sliding_window", 2));
            sizes.push(("attention.sliding_window_pattern", 6));
            numbers.push(("rope.freq_base_swa", 1e4));
        }
        "phi3" => {
            sizes.push(("attention.sliding_window", 2));
            sizes.push(("rope.scaling.original_context_length", 8));
            numbers.push(("rope.scaling.attn_factor", 1.2));
        }
        "bert" => sizes.push(("pooling_type", 1)),
        _ => {}
    }
    for (name, size) in sizes {
        metadata.set(key(name), size);
    }
    for (name, number) in numbers {
        metadata.set(key(name), number);
    }
    describe_tokenizer(architecture, &mut metadata);
    metadata
}

fn describe_tokenizer(architecture: &str, metadata: &mut Metadata) {
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let (model, plain) = match architecture {
        "bert" => ("bert", ["▁a", "b", "▁b", "a", "▁,", "▁12"]),
        "qwen2" | "falcon" => ("gpt2", ["a", "b", "ab", "Ġ", "Ġa", "Ċ"]),
        _ => ("llama", ["a", "b", "ab", "▁", "▁a", "é"]),
    };
    let specials = ["<unk>", "<s>", "<|im_end|>", "<b>", "<0x0A>", "[PAD5]"];
    metadata.set(key("model"), model);
    metadata.set(key("tokens"), [specials, plain].concat());
    metadata.set(key("token_type"), [[2, 3, 3, 4, 6, 5], [1; 6]].concat());
    metadata.set(key("unknown_token_id"), 0u32);
    metadata.set(key("bos_token_id"), 1u32);
    metadata.set(key("eos_token_id"), 2u32);
    metadata.set(key("add_bos_token"), true);
    if model == "gpt2" {
        metadata.set(key("pre"), architecture);
        metadata.set(key("merges"), vec!["a b", "Ġ a"]);
        metadata.set(key("normalizer.nfc"), true);
    } else if model == "llama" {
        metadata.set(key("scores"), vec![-1f32; TOKENS]);
        metadata.set(key("metaspace.prepend_scheme"), "first");
    }
    if architecture == "llama" {
        metadata.set("tokenizer.chat_template", TEMPLATE);
        metadata.set("drover.tokenizer.lstrip_token_ids", vec![3u32]);
    }
}

fn tensors(architecture: &str) -> Vec<TensorInfo> {
    let separate = "attn_q:32 attn_k:16 attn_v:16 attn_output:32";
    let gated = "attn_norm ffn_norm ffn_gate:32 ffn_up:32 ffn_down:32";
    let (head_norms, post_norms) = (
        "attn_q_norm/16 attn_k_norm/16",
        "post_attention_norm post_ffw_norm",
    );
    // NAME:ROWS is a matrix, NAME/LENGTH a vector, and NAME alone a norm; + gives it a bias.
    let (outer, layer): (_, &[&str]) = match architecture {
        "llama" => ("output_norm output:12 rope_freqs/8", &[separate, gated]),
        "qwen2" => (
            "output_norm",
            &["+attn_q:32 +attn_k:16 +attn_v:16 attn_output:32", gated],
        ),
        "qwen3" => ("output_norm", &[separate, gated, head_norms]),
        "gemma2" => ("output_norm", &[separate, gated, post_norms]),
        "gemma3" => ("output_norm", &[separate, gated, head_norms, post_norms]),
        "phi3" => (
            "output_norm rope_factors_long/8 rope_factors_short/8",
            &["attn_norm attn_qkv:64 attn_output:32 ffn_norm ffn_up:64 ffn_down:32"],
        ),
        "falcon" => (
            "+output_norm",
            &["+attn_norm attn_qkv:64 attn_output:32 ffn_up:32 ffn_down:32"],
        ),
        "bert" => (
            "position_embd:32 token_types:2 +token_embd_norm",
            &[
                separate,
                "+attn_output_norm +ffn_up:32 +ffn_down:32 +layer_output_norm",
            ],
        ),
        _ => ("output_norm", &[separate, gated]),
    };
    let outer = ["token_embd:12", outer].into_iter().map(|list| ("", list));
    let mut tensors = Vec::new();
    for (prefix, list) in outer.chain(layer.iter().map(|&list| ("blk.0.", list))) {
        for entry in list.split(' ') {
            let (name, size) = entry.split_once([':', '/']).unwrap_or((entry, "32"));
            let (stem, size) = (name.trim_start_matches('+'), size.parse().unwrap());
            let weight = format!("{prefix}{stem}.weight");
            tensors.push(match entry.contains(':') {
                true => TensorInfo::new(weight, TensorType::Q8_0, &[32, size]),
                false => TensorInfo::new(weight, TensorType::F32, &[size]),
            });
            if name != stem {
                let bias = format!("{prefix}{stem}.bias");
                tensors.push(TensorInfo::new(bias, TensorType::F32, &[size]));
            }
        }
    }
    tensors
}
