use std::{
    collections::{HashSet, VecDeque},
    io::{self, Read, Write},
};

use super::{
    Array, Error, MAGIC, Metadata, TensorInfo, Value,
    value::{ARRAY_ID, BOOL_ID, STRING_ID, with_numbers},
};

const VERSION: u32 = 3;

/// Writes a GGUF file as a stream: the header at once, then the tensors' data in order.
#[derive(Debug)]
pub struct Writer<W> {
    out: W,
    /// For each unfinished tensor, the bytes still to come and the padding after them.
    pending: VecDeque<(usize, usize)>,
}

impl<W: Write> Writer<W> {
    /// Writes the header of a file that will hold `tensors`.
    pub fn new(mut out: W, metadata: &Metadata, tensors: &[TensorInfo]) -> Result<Self, Error> {
        let alignment = metadata.alignment().map_err(Error::Unwritable)?;
        let mut header = HeaderBytes(MAGIC.to_vec());
        header.u32(VERSION);
        header.size(tensors.len());
        header.size(metadata.iter().len());
        for (key, value) in metadata.iter() {
            header.string(key);
            header.value(value);
        }

        let mut pending = VecDeque::new();
        let mut names = HashSet::new();
        let mut offset = 0;
        for tensor in tensors {
            if !names.insert(&tensor.name) {
                let reason = format!("tensor {:?} appears twice", tensor.name);
                return Err(Error::Unwritable(reason));
            }
            let len = tensor.byte_len().map_err(Error::Unwritable)?;
            let padded = len.checked_next_multiple_of(alignment);
            let next = padded
                .and_then(|padded| padded.checked_add(offset))
                .ok_or_else(|| Error::Unwritable("the tensors' size overflows".into()))?;
            header.tensor(tensor, offset);
            pending.push_back((len, next - offset - len));
            offset = next;
        }

        let HeaderBytes(mut bytes) = header;
        bytes.resize(bytes.len().next_multiple_of(alignment), 0);
        out.write_all(&bytes).map_err(Error::Write)?;
        Ok(Self { out, pending })
    }

    /// Appends tensor data, in pieces of any size. Padding between tensors is added here.
    pub fn write(&mut self, mut data: &[u8]) -> Result<(), Error> {
        while !data.is_empty() {
            let Some((remaining, padding)) = self.pending.front_mut() else {
                let reason = "there is more data than the tensors hold";
                return Err(Error::Unwritable(reason.into()));
            };
            let (piece, rest) = data.split_at(data.len().min(*remaining));
            self.out.write_all(piece).map_err(Error::Write)?;
            *remaining -= piece.len();
            data = rest;
            if *remaining == 0 {
                let mut zeros = io::repeat(0).take(*padding as u64);
                io::copy(&mut zeros, &mut self.out).map_err(Error::Write)?;
                self.pending.pop_front();
            }
        }
        Ok(())
    }

    /// Checks that every tensor is complete, and flushes.
    pub fn finish(mut self) -> Result<W, Error> {
        if !self.pending.is_empty() {
            let reason = format!("the last {} tensors lack data", self.pending.len());
            return Err(Error::Unwritable(reason));
        }
        self.out.flush().map_err(Error::Write)?;
        Ok(self.out)
    }
}

struct HeaderBytes(Vec<u8>);

impl HeaderBytes {
    fn u32(&mut self, number: u32) {
        self.0.extend(number.to_le_bytes());
    }

    fn size(&mut self, size: usize) {
        self.0.extend((size as u64).to_le_bytes());
    }

    fn string(&mut self, text: &str) {
        self.size(text.len());
        self.0.extend(text.as_bytes());
    }

    fn tensor(&mut self, tensor: &TensorInfo, offset: usize) {
        self.string(&tensor.name);
        self.u32(tensor.dims.len() as u32);
        tensor.dims.iter().for_each(|&dim| self.size(dim));
        self.u32(tensor.dtype as u32);
        self.size(offset);
    }

    fn value(&mut self, value: &Value) {
        macro_rules! put {
            ($($variant:ident($type:ty) = $id:literal),*) => {
                match value {
                    $(Value::$variant(number) => self.typed($id).0.extend(number.to_le_bytes()),)*
                    Value::Bool(flag) => self.typed(BOOL_ID).0.push((*flag).into()),
                    Value::String(text) => self.typed(STRING_ID).string(text),
                    Value::Array(array) => self.typed(ARRAY_ID).array(array),
                }
            };
        }
        with_numbers!(put);
    }

    fn array(&mut self, array: &Array) {
        macro_rules! put {
            ($($variant:ident($type:ty) = $id:literal),*) => {
                match array {
                    $(Array::$variant(all) => {
                        self.list($id, all, |header, n| header.0.extend(n.to_le_bytes()))
                    })*
                    Array::Bool(all) => self.list(BOOL_ID, all, |h, &flag| h.0.push(flag.into())),
                    Array::String(all) => self.list(STRING_ID, all, |h, text| h.string(text)),
                    Array::Array(all) => self.list(ARRAY_ID, all, Self::array),
                }
            };
        }
        with_numbers!(put);
    }

    fn typed(&mut self, id: u32) -> &mut Self {
        self.u32(id);
        self
    }

    fn list<T>(&mut self, id: u32, items: &[T], put: impl Fn(&mut Self, &T)) {
        self.typed(id).size(items.len());
        items.iter().for_each(|item| put(self, item));
    }
}
