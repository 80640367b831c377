//! The memory that a model would need under each preset, without converting it.

use std::path::Path;

use super::{Error, Preset, checkpoint::Checkpoint, is_checkpoint, source::InputModel};
use crate::gguf::Gguf;
use crate::{Footprint, KvType};

const MOST_PRECISE_FIRST: [Preset; 7] = {
    use Preset::*;
    [F16, Q8_0, Q6K, Q5KM, Q4KM, Q4_0, Q3KM]
};

/// The memory that the model at `input` would need under each preset worth serving, the most
/// precise first. F16 is listed only for an encoder: for a language model it takes twice Q8_0's
/// time, with no better answers.
pub fn footprints(input: &Path) -> Result<Vec<(Preset, Footprint)>, Error> {
    let skipped = usize::from(super::default_preset(input) != Preset::F16);
    let all = |source: InputModel| {
        let each = |&preset| Ok((preset, footprint(&source, preset)?));
        let all: Result<_, crate::Error> = MOST_PRECISE_FIRST[skipped..].iter().map(each).collect();
        all.map_err(|why| Error::input(input, why.to_string()))
    };
    if is_checkpoint(input) {
        all(Checkpoint::open(input)?.source()?)
    } else {
        all(InputModel::from_gguf(input, &Gguf::open(input)?)?)
    }
}

fn footprint(source: &InputModel, preset: Preset) -> Result<Footprint, crate::Error> {
    let tensors = source.tensors.iter().map(|tensor| {
        let dtype = preset.tensor_type(tensor, source);
        (tensor.name.as_str(), dtype, &tensor.dims[..])
    });
    Footprint::new(&source.metadata, tensors, KvType::default())
}
