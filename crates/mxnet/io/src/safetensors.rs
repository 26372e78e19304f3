//! The safetensors format: the length of a header, the header as JSON, and the bytes of the arrays without gaps.
//!
//! Beside the arrays, the header can hold notes, which are texts by name. The `safetensors` crate makes and checks the
//! header. The arrays are streamed here, because its reader and writer would hold a second copy of them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path};

use remx_tensor::fallible::check_available;
use remx_tensor::{Array, Context, DType, Error, Result, Storage, bail, ensure, invalid};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::atomic::write_atomically;
use crate::reader::{self, MAX_RANK, Reader, local_path};
use crate::saved::Saved;

const NOTES: &str = "__metadata__";

/// The note which says that the arrays are a list, and their names only their positions.
const LIST_NOTE: &str = "mxnet_list";

/// The start of a note that gives the storage type of the array whose name follows.
const STORAGE_NOTE: &str = "mxnet_storage:";

/// Parsed JSON takes no more than this many times the memory of its text.
const JSON_GROWTH: usize = 32;

/// Texts by name.
pub type Notes = BTreeMap<String, String>;

fn stored_type(dtype: DType) -> Dtype {
    match dtype {
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::F16 => Dtype::F16,
        DType::U8 => Dtype::U8,
        DType::I32 => Dtype::I32,
        DType::I8 => Dtype::I8,
        DType::I64 => Dtype::I64,
        DType::Bool => Dtype::BOOL,
        DType::I16 => Dtype::I16,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::BF16 => Dtype::BF16,
    }
}

/// Whether a file that starts with these bytes is in this format.
pub(crate) fn starts(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

/// Whether a file that starts with these bytes is JSON, as the index of a sharded file is.
pub(crate) fn is_index(bytes: &[u8]) -> bool {
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    !starts(bytes) && text.trim_ascii_start().starts_with(b"{")
}

/// Writes what [`crate::arrays::save`] was given, with the notes that bring a list and sparse arrays back as such.
pub(crate) fn save_list(path: &Path, arrays: &[&Array], names: &[impl AsRef<str>]) -> Result {
    let mut notes = Notes::new();
    let mut names: Vec<String> = names.iter().map(|name| name.as_ref().into()).collect();
    if names.len() < arrays.len() {
        names = (0..arrays.len()).map(|position| position.to_string()).collect();
        notes.insert(LIST_NOTE.into(), "true".into());
    }
    for (name, array) in names.iter().zip(arrays) {
        let storage = array.read()?.storage();
        if storage != Storage::Dense {
            notes.insert(format!("{STORAGE_NOTE}{name}"), storage.name().into());
        }
    }
    save(path, names.iter().map(String::as_str).zip(arrays.iter().copied()), notes)
}

/// Writes a file. Sparse arrays are expanded.
pub fn save<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (&'a str, &'a Array)>,
    notes: Notes,
) -> Result {
    let mut tensors = arrays.into_iter().map(|(name, array)| Ok((name, array.read()?))).collect::<Result<Vec<_>>>()?;
    // With the widest types first, every array is aligned.
    tensors.sort_by_key(|(_, tensor)| std::cmp::Reverse(tensor.dtype().size()));
    let mut names = HashSet::from([NOTES]);
    let mut entries = Vec::new();
    let mut start = 0;
    for (name, tensor) in &tensors {
        ensure!(names.insert(name), "the name '{name}' is taken");
        let end = start + tensor.size() * tensor.dtype().size();
        let dtype = stored_type(tensor.dtype());
        entries
            .push((name.to_string(), TensorInfo { dtype, shape: tensor.shape().to_vec(), data_offsets: (start, end) }));
        start = end;
    }
    let notes = if notes.is_empty() { None } else { Some(notes.into_iter().collect()) };
    let metadata = Metadata::new(notes, entries).map_err(Error::external)?;
    let mut header = serde_json::to_value(metadata).map_err(Error::external)?;
    // The notes come out of a hash map, but the same arrays have to give the same file.
    header.sort_all_objects();
    let mut header = header.to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    write_atomically(path.as_ref(), |to| {
        to.write_all(&(header.len() as u64).to_le_bytes())?;
        to.write_all(&header)?;
        tensors.iter().try_for_each(|(_, tensor)| Ok(tensor.with_bytes(|bytes| to.write_all(bytes))??))
    })
}

/// Reads the arrays that an index lists, from the shards beside it. Its `weight_map` gives the file of each name.
pub(crate) fn load_shards(path: &Path, index: &str) -> Result<Saved> {
    check_available(index.len().saturating_mul(JSON_GROWTH))?;
    let index: Option<serde_json::Value> = serde_json::from_str(index.trim_start_matches('\u{feff}')).ok();
    let Some(files) = index.as_ref().and_then(|index| index.get("weight_map")?.as_object()) else {
        bail!("it is damaged, or is neither a file of arrays nor a safetensors index with a weight_map")
    };
    let mut shards = BTreeMap::<&str, BTreeSet<&str>>::new();
    for (name, file) in files {
        let is_inside = |file: &&str| {
            Path::new(file).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        let Some(file) = file.as_str().filter(is_inside) else {
            bail!("it gives {file} for '{name}', which is not a file in its own folder")
        };
        shards.entry(file).or_default().insert(name);
    }
    let mut saved = Saved::default();
    for (file, mut wanted) in shards {
        let read = || {
            let (source, left) = reader::open(&local_path(path).with_file_name(file))?;
            Reader { source: BufReader::new(source), left }.safetensors()
        };
        let shard = read().map_err(|error| error.within(format_args!("shard '{file}'")))?;
        for (name, array) in shard.names.into_iter().zip(shard.arrays) {
            if wanted.remove(name.as_str()) {
                saved.names.push(name);
                saved.arrays.push(array);
            }
        }
        if let Some(name) = wanted.first() {
            bail!("shard '{file}' lacks '{name}'");
        }
    }
    Ok(saved)
}

/// Reads only the notes of a file. One in another format has none.
pub fn notes(path: impl AsRef<Path>) -> Result<Notes> {
    let read = || -> Result<_> {
        let (file, left) = reader::open(path.as_ref())?;
        let mut source = BufReader::new(file);
        if !starts(source.fill_buf()?) {
            return Ok(Notes::new());
        }
        let metadata = Reader { source, left }.metadata()?;
        Ok(metadata.metadata().clone().into_iter().flatten().collect())
    };
    read().map_err(|error| error.within(format_args!("cannot load '{}'", path.as_ref().display())))
}

impl<R: Read> Reader<R> {
    fn metadata(&mut self) -> Result<Metadata> {
        let len = self.u64()?;
        let header = self.text(len)?;
        check_available(header.len().saturating_mul(JSON_GROWTH))?;
        serde_json::from_str(&header).map_err(|error| invalid!("its header is damaged: {error}"))
    }

    pub(crate) fn safetensors(&mut self) -> Result<Saved> {
        let metadata = self.metadata()?;
        let mut entries = Vec::from_iter(metadata.tensors());
        // Empty arrays share their offsets.
        entries.sort_by_key(|(name, entry)| (entry.data_offsets, name.clone()));
        let note = |key: &str| metadata.metadata().as_ref()?.get(key);
        let mut saved = Saved::default();
        for (name, entry) in entries {
            let Some(dtype) = DType::ALL.into_iter().find(|&dtype| stored_type(dtype) == entry.dtype) else {
                bail!("'{name}' has the type {}, which remx lacks", entry.dtype)
            };
            ensure!(entry.shape.len() <= MAX_RANK, "it is damaged: '{name}' claims {} dimensions", entry.shape.len());
            let storage =
                note(&format!("{STORAGE_NOTE}{name}")).map_or(Ok(Storage::Dense), |name| Storage::named(name))?;
            let tensor = self.tensor(dtype, &entry.shape).and_then(|dense| dense.to_storage(storage));
            let tensor = tensor.map_err(|error| error.within(format_args!("'{name}'")))?;
            saved.arrays.push(Some(Array::new(tensor, Context::default())?));
            saved.names.push(name);
        }
        ensure!(self.left == 0, "it is damaged: {} bytes follow its last array", self.left);
        if note(LIST_NOTE).is_some() {
            let positions = saved.names.drain(..).map(|name| name.parse::<usize>().ok());
            let mut numbered: Vec<_> = positions.zip(saved.arrays).collect();
            numbered.sort_by_key(|(position, _)| *position);
            saved.arrays = numbered.into_iter().map(|(_, array)| array).collect();
        }
        Ok(saved)
    }
}
