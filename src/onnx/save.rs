//! Saving a model without holding its weights in memory.

use super::load::EXTERNAL;
use super::proto::Entry;
use super::{Graph, Model, ModelProto, TensorProto};
use crate::files::{self, AtomicFile};
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Write};
use std::mem::take;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Protocol Buffers readers refuse a message of 2 GiB.
const MAX_INLINE_BYTES: usize = i32::MAX as usize;
/// Smaller tensors stay inline, because runtimes read shapes and axes before any side file.
const MIN_SIDE_BYTES: usize = 1024;
/// Lets a runtime map each tensor of a side file.
const SIDE_ALIGNMENT: usize = 4096;
/// Small enough to stay in the cache. Whole, aligned writes of this size are quicker than
/// `copy_file_range`, which slows down once an edit shifts the weights off their page boundaries.
const WRITE_BYTES: usize = 1 << 18;

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        self.stage(path)?.commit()
    }

    /// Writes the model, and leaves it to the caller to put it in place.
    pub fn stage(&self, path: &Path) -> Result<AtomicFile> {
        self.stage_within(path, MAX_INLINE_BYTES)
    }

    pub(super) fn stage_within(&self, path: &Path, max_inline_bytes: usize) -> Result<AtomicFile> {
        let out = AtomicFile::create(path)?;
        let mut pieces = self.clone().into_pieces();
        if total(&pieces) > max_inline_bytes {
            pieces = self.with_side_file(path)?.into_pieces();
            ensure!(
                total(&pieces) <= MAX_INLINE_BYTES,
                "the graph passes 2 GiB even without its raw tensors"
            );
        }
        self.write(&pieces, out.file())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(out)
    }

    /// A digest that, together with those of the source files, identifies what `save` writes.
    /// Weights that are still in a source count by position, so they are not read.
    pub fn fingerprint(&self) -> String {
        let mut hasher = Sha256::new();
        for piece in self.clone().into_pieces() {
            match self.locate(&piece) {
                Some((source, offset)) => {
                    hasher.update(format!("{source}:{offset}:{};", piece.len()))
                }
                None => hasher.update(&piece),
            }
        }
        hex::encode(hasher.finalize())
    }

    fn locate(&self, piece: &[u8]) -> Option<(usize, u64)> {
        self.sources
            .iter()
            .enumerate()
            .find_map(|(at, source)| Some((at, source.offset_of(piece)?)))
    }

    /// Weights are read from their file and not through the mapping, which would make them
    /// resident.
    fn write(&self, pieces: &[Bytes], mut file: &File) -> io::Result<()> {
        let (mut buffer, mut filled) = (vec![0; WRITE_BYTES], 0);
        for piece in pieces {
            let (source, mut done) = (self.locate(piece), 0);
            while done < piece.len() {
                let count = (piece.len() - done).min(WRITE_BYTES - filled);
                let room = &mut buffer[filled..filled + count];
                match source {
                    Some((source, offset)) => self.sources[source]
                        .file
                        .read_exact_at(room, offset + done as u64)?,
                    None => room.copy_from_slice(&piece[done..done + count]),
                }
                (done, filled) = (done + count, filled + count);
                if filled == WRITE_BYTES {
                    file.write_all(&buffer[..take(&mut filled)])?;
                }
            }
        }
        file.write_all(&buffer[..filled])
    }

    /// Writes the large tensors beside `path`, and returns a model that refers to them.
    fn with_side_file(&self, path: &Path) -> Result<Self> {
        let mut model = self.clone();
        let (mut pieces, mut places, mut end) = (Vec::new(), Vec::new(), 0usize);
        for tensor in model.tensors_mut() {
            if let Some(raw) = tensor.raw_data.take_if(|raw| raw.len() >= MIN_SIDE_BYTES) {
                let offset = end.next_multiple_of(SIDE_ALIGNMENT);
                let padding = Bytes::from_static(&[0; SIDE_ALIGNMENT]).slice(..offset - end);
                end = offset + raw.len();
                places.push((tensor, offset, raw.len()));
                pieces.extend([padding, raw]);
            }
        }
        let side_path = side_path_for(path, &pieces);
        if !side_path.exists() {
            let out = AtomicFile::create(&side_path)?;
            self.write(&pieces, out.file())
                .with_context(|| format!("cannot write {}", side_path.display()))?;
            out.commit()?;
        }
        let entry = |key: &str, value: String| Entry {
            key: Some(key.into()),
            value: Some(value.into()),
        };
        for (tensor, offset, length) in places {
            tensor.data_location = Some(EXTERNAL);
            tensor.external_data = vec![
                entry("location", files::name_of(&side_path)),
                entry("offset", offset.to_string()),
                entry("length", length.to_string()),
            ];
        }
        Ok(model)
    }

    /// The encoded file, in field order, with each initializer's data as a piece of its own.
    fn into_pieces(self) -> Vec<Bytes> {
        let Self {
            header: mut before,
            graph: mut graph_after,
            ..
        } = self;
        let after = ModelProto {
            opset_import: take(&mut before.opset_import),
            metadata_props: take(&mut before.metadata_props),
            training_info: take(&mut before.training_info),
            functions: take(&mut before.functions),
            configuration: take(&mut before.configuration),
            ..ModelProto::default()
        };
        let mut pieces = vec![encoded(&before), field_start(7, graph_after.encoded_len())];
        pieces.push(encoded(&Graph {
            node: take(&mut graph_after.node),
            name: graph_after.name.take(),
            ..Graph::default()
        }));
        for mut tensor in take(&mut graph_after.initializer) {
            pieces.push(field_start(5, tensor.encoded_len()));
            let Some(raw) = tensor.raw_data.take() else {
                pieces.push(encoded(&tensor));
                continue;
            };
            let tensor_after = TensorProto {
                doc_string: tensor.doc_string.take(),
                external_data: take(&mut tensor.external_data),
                data_location: tensor.data_location.take(),
                metadata_props: take(&mut tensor.metadata_props),
                ..TensorProto::default()
            };
            pieces.extend([
                encoded(&tensor),
                field_start(9, raw.len()),
                raw,
                encoded(&tensor_after),
            ]);
        }
        pieces.extend([encoded(&graph_after), encoded(&after)]);
        pieces
    }
}

/// `NAME.data`, or the first numbered name that is free or already holds these bytes. A side file
/// is never overwritten: the model being replaced, or a copy of it, may still need it.
fn side_path_for(path: &Path, pieces: &[Bytes]) -> PathBuf {
    let holds_pieces = |candidate: &Path| {
        let existing = files::open(candidate)
            .and_then(|file| files::map(&file))
            .unwrap_or_default();
        existing.len() == total(pieces)
            && pieces
                .iter()
                .try_fold(&existing[..], |rest, piece| rest.strip_prefix(&piece[..]))
                .is_some()
    };
    let (mut candidate, mut number) = (files::with_suffix(path, ".data"), 0);
    while candidate.exists() && !holds_pieces(&candidate) {
        number += 1;
        candidate = files::with_suffix(path, &format!(".{number}.data"));
    }
    candidate
}

fn total(pieces: &[Bytes]) -> usize {
    pieces.iter().map(Bytes::len).sum()
}

fn encoded(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

fn field_start(number: u32, length: usize) -> Bytes {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(length as u64, &mut bytes);
    bytes.into()
}
