//! Does with a file what a worker does. Any step may refuse it, and none may panic.
//! The fuzz targets use this too.

use std::error::Error;
use std::io::Write;

use drover_engine::gguf::{self, Gguf, Metadata};
use drover_engine::text::{Chat, Encode, Language, Message};
use drover_engine::{Cpu, Model, Session};

/// Stands for the weights, so that an input need only be a header. As floats, these are small.
static FILLER: [u8; 64 << 10] = [0x3C; 64 << 10];

thread_local!(static CPU: Cpu = Cpu::new(1, None).unwrap());

pub(crate) fn read(bytes: &[u8]) -> Result<Gguf, gguf::Error> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let gguf = match Gguf::open(file.path()) {
        Err(gguf::Error::Truncated { size, needed, .. }) => {
            assert!(size == bytes.len() as u64 && needed > size);
            let missing = (needed - size).min(FILLER.len() as u64);
            file.write_all(&FILLER[..missing as usize]).unwrap();
            Gguf::open(file.path())
        }
        other => other,
    };
    let gguf = gguf.inspect_err(|error| assert!(!error.to_string().is_empty()))?;
    for tensor in gguf.tensors() {
        let values = tensor.dims.iter().product();
        assert_eq!(tensor.data.len(), tensor.dtype.bytes_for(values));
        let block = tensor.dtype.block_len();
        let first = &tensor.data[..tensor.dtype.bytes_for(block)];
        let _ = tensor.dtype.dequantize(first, &mut vec![0.0; block]);
    }
    Ok(gguf)
}

pub(crate) fn talk(metadata: &Metadata) -> Result<(), Box<dyn Error>> {
    const TEXT: &str = "ab  a\n<s>é 12,🦀<|im_end|> <b>b";
    let language = Language::from_metadata(metadata)?;
    let tokenizer = language.tokenizer();
    let options = Encode {
        add_special: true,
        parse_special: true,
    };
    let mut tokens = tokenizer.encode(TEXT, options);
    tokens.extend(tokenizer.encode_pair(TEXT, "a").0);
    tokens.extend(tokenizer.end_tokens());
    assert!((tokens.iter()).all(|&token| (token as usize) < tokenizer.vocab_size()));

    let chat = Chat {
        messages: vec![Message::new("system", "b"), Message::new("user", TEXT)],
        ..Chat::default()
    };
    let mut reader = language.prepare_chat(&chat, None, &["ba".into()])?.reader;
    for token in (0..tokenizer.vocab_size() as u32).filter(|t| !tokenizer.end_tokens().contains(t))
    {
        reader.push(token);
    }
    reader.finish();
    Ok(())
}

pub(crate) fn run(file: &Gguf) -> Result<(), drover_engine::Error> {
    CPU.with(|cpu| run_on(cpu, file))
}

fn run_on(cpu: &Cpu, file: &Gguf) -> Result<(), drover_engine::Error> {
    let model = Model::load(file, cpu)?;
    model.kv_tokens(model.kv_bytes(model.trained_context()));
    if !model.generates() {
        return Ok(());
    }
    let mut session = Session::new(&model, cpu, 16)?;
    session.feed(&[0, 1, 0], 1, |logits| {
        assert_eq!(logits.len(), model.vocab_size())
    })
}
