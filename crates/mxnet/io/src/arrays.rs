//! The list of arrays that `.params` files hold, and the single record that pickles hold.
//!
//! All numbers are little-endian. A list is a magic number, a reserved word, the counted records, and the counted
//! names, of which there are none or one for each. A record starts with its version:
//!
//! | Version | Fields that follow |
//! |---|---|
//! | the rank itself (MXNet 0.9) | 32-bit lengths, context, dtype, data |
//! | 1 | shape, context, dtype, data |
//! | 2, and 3 for NumPy shapes | storage, stored shape*, shape, context, dtype, index headers*, data, indices* |
//!
//! The starred fields exist for sparse arrays only. Before version 3, rank 0 means that there is no array.

use std::io::{BufRead, BufReader, Cursor, Read, Seek, Write};
use std::path::Path;

use remx_tensor::runtime::registry;
use remx_tensor::{Array, Context, DType, DeviceId, DeviceType, Mode, Result, Shape, Storage, Tensor, bail, ensure};

use crate::atomic::write_atomically;
use crate::memory::InMemory;
use crate::reader::{self, MAX_RANK, Reader};
pub use crate::saved::Saved;
use crate::saved::well_formed;
use crate::{npy, safetensors};

const LIST: u64 = 0x112;
const V1: u32 = 0xF993_FAC8;
const V2: u32 = 0xF993_FAC9;
const V3: u32 = 0xF993_FACA;

/// MXNet saves a CSR matrix of zeros without its row starts, so no length of file bounds the memory for those.
const MAX_UNSTORED_ROWS: usize = 1 << 26;

/// Reads a list, [`npy`] or [`safetensors`] file, or the index of a sharded one, whichever its content shows. Arrays
/// come to the first CPU context.
pub fn load(path: impl AsRef<Path>) -> Result<Saved> {
    let read = || {
        let (file, len) = reader::open(path.as_ref())?;
        let mut source = BufReader::new(file);
        if safetensors::is_index(source.fill_buf()?) {
            return safetensors::load_shards(path.as_ref(), &Reader { source, left: len }.text(len)?);
        }
        any_format(len, source)
    };
    read().map_err(|error| error.within(format_args!("cannot load '{}'", path.as_ref().display())))
}

/// Reads the bytes of a file.
pub fn from_bytes(bytes: &[u8]) -> Result<Saved> {
    any_format(bytes.len() as u64, Cursor::new(bytes))
}

fn any_format(len: u64, mut source: impl BufRead + Seek) -> Result<Saved> {
    match source.fill_buf()? {
        start if safetensors::starts(start) => Reader { source, left: len }.safetensors(),
        [b'P', b'K', ..] => npy::read_archive(source, len),
        start if start.starts_with(npy::MAGIC) => {
            let array = Array::new(Reader { source, left: len }.npy()?, Context::default())?;
            Ok(Saved { arrays: vec![Some(array)], names: Vec::new() })
        }
        _ => Reader { source, left: len }.list(),
    }
}

/// Reads one record.
pub fn from_record(bytes: &[u8]) -> Result<Option<Array>> {
    Reader { source: bytes, left: bytes.len() as u64 }.record(&mut 0)
}

/// Writes a file, with a name for each array or none. It is a list, unless its name ends in `.safetensors`.
pub fn save(path: impl AsRef<Path>, arrays: &[&Array], names: &[impl AsRef<str>]) -> Result {
    ensure!(
        names.is_empty() || names.len() == arrays.len(),
        "there are {} names for {} arrays",
        names.len(),
        arrays.len()
    );
    ensure!(
        names.iter().all(|name| !name.as_ref().contains('\0')),
        "the name of an array cannot hold a null character"
    );
    if path.as_ref().extension().is_some_and(|ending| ending.eq_ignore_ascii_case("safetensors")) {
        return safetensors::save_list(path.as_ref(), arrays, names);
    }
    write_atomically(path.as_ref(), |to| {
        for word in [LIST, 0, arrays.len() as u64] {
            to.write_all(&word.to_le_bytes())?;
        }
        for array in arrays {
            write_record(array, to)?;
        }
        to.write_all(&(names.len() as u64).to_le_bytes())?;
        for name in names.iter().map(AsRef::as_ref) {
            to.write_all(&(name.len() as u64).to_le_bytes())?;
            to.write_all(name.as_bytes())?;
        }
        Ok(())
    })
}

/// The bytes that [`from_record`] reads.
pub fn to_record(array: &Array) -> Result<Vec<u8>> {
    InMemory::collect(|record| write_record(array, record))
}

/// Writes one record.
pub fn write_record(array: &Array, to: &mut dyn Write) -> Result {
    let tensor = array.read()?;
    let context = array.context();
    let sparse = tensor.sparse();
    let mut values = &tensor;
    let mut indices = Vec::new();
    if let Some(sparse) = sparse {
        sparse.check()?;
        values = &sparse.values;
        indices.extend(&sparse.indptr);
        indices.push(&sparse.indices);
    }

    let has_numpy_shape = sparse.is_none() && (Mode::current().numpy_shapes || tensor.rank() == 0);
    write_words(&[if has_numpy_shape { V3 } else { V2 }, tensor.storage() as u32], to)?;
    if sparse.is_some() {
        write_shape(values.shape(), to)?;
    }
    write_shape(tensor.shape(), to)?;
    write_words(&[context.device as u32, context.id as u32, tensor.dtype() as u32], to)?;
    for index in &indices {
        write_words(&[index.dtype() as u32], to)?;
        write_shape(index.shape(), to)?;
    }
    for part in [values].into_iter().chain(indices) {
        part.with_bytes(|bytes| to.write_all(bytes))??;
    }
    Ok(())
}

fn write_words(words: &[u32], to: &mut dyn Write) -> Result {
    Ok(words.iter().try_for_each(|word| to.write_all(&word.to_le_bytes()))?)
}

fn write_shape(shape: &[usize], to: &mut dyn Write) -> Result {
    write_words(&[shape.len() as u32], to)?;
    Ok(shape.iter().try_for_each(|&len| to.write_all(&(len as u64).to_le_bytes()))?)
}

impl<R: Read> Reader<R> {
    fn list(&mut self) -> Result<Saved> {
        ensure!(self.u64()? == LIST, "it is damaged, or not a file of arrays");
        let _reserved = self.u64()?;
        let arrays = self.u64()?;
        let mut saved = Saved::default();
        let mut unstored_rows = 0;
        for index in 0..arrays {
            let array = self.record(&mut unstored_rows).map_err(|error| error.within(format_args!("array {index}")))?;
            saved.arrays.push(array);
        }
        let names = self.u64()?;
        ensure!(names == 0 || names == arrays, "it is damaged: it has {names} names for {arrays} arrays");
        for _ in 0..names {
            let len = self.u64()?;
            saved.names.push(self.text(len)?);
        }
        // The format has no checksum. A download that stopped leaves zeros, which read as no names or as empty ones.
        ensure!(saved.names.iter().all(|name| !name.contains('\0')), "it is damaged: there are zeros in its names");
        let ends_well = self.left == 0 || saved.names.last().is_some_and(|name| !name.is_empty());
        ensure!(ends_well, "it is damaged: {} bytes follow what reads as its end", self.left);
        Ok(saved)
    }

    /// Gives `None` for an unknown shape.
    fn lens(&mut self, rank: u32, mut len: impl FnMut(&mut Self) -> Result<i64>) -> Result<Option<Shape>> {
        if rank == u32::MAX {
            return Ok(None);
        }
        ensure!(rank as usize <= MAX_RANK, "the data is damaged: it claims {rank} dimensions");
        let lens = (0..rank).map(|_| len(self)).collect::<Result<Vec<_>>>()?;
        ensure!(lens.iter().all(|&len| len >= -1), "the data is damaged: it claims the shape {lens:?}");
        Ok(lens.iter().map(|&len| usize::try_from(len).ok()).collect())
    }

    fn shape(&mut self) -> Result<Option<Shape>> {
        let rank = self.u32()?;
        self.lens(rank, |reader| reader.bytes().map(i64::from_le_bytes))
    }

    fn dtype(&mut self) -> Result<DType> {
        DType::from_code(self.u32()?.into())
    }

    fn record(&mut self, unstored_rows: &mut usize) -> Result<Option<Array>> {
        let version = self.u32()?;
        let code = if matches!(version, V2 | V3) { self.u32()? } else { 0 };
        let Some(&storage) = Storage::ALL.get(code as usize) else { bail!("{code} is not the code of a storage type") };
        let stored_shape = if storage == Storage::Dense { None } else { self.shape()? };
        let shape = match version {
            V1 | V2 | V3 => self.shape()?,
            rank => self.lens(rank, |reader| reader.u32().map(i64::from))?,
        };
        let Some(shape) = shape else { return Ok(None) };
        if shape.is_empty() && version != V3 {
            return Ok(None);
        }
        // An array returns to the GPU that it was saved from, if that is here.
        let device_type = self.u32()?;
        let device_id = self.u32()? as usize;
        let is_here = device_type == DeviceType::Gpu as u32 && device_id < registry::gpu_count();
        let device = if is_here { DeviceId::Gpu(device_id) } else { DeviceId::Cpu };
        let dtype = self.dtype()?;
        let tensor = match storage {
            Storage::Dense => self.tensor(dtype, &shape)?,
            _ => self.sparse(storage, dtype, &shape, stored_shape.unwrap_or_default(), unstored_rows)?,
        };
        Array::new(tensor, device.into()).map(Some)
    }

    fn sparse(
        &mut self,
        storage: Storage,
        dtype: DType,
        shape: &[usize],
        mut stored_shape: Shape,
        unstored_rows: &mut usize,
    ) -> Result<Tensor> {
        let mut headers = Vec::new();
        for _ in 0..storage as usize {
            let dtype = self.dtype()?;
            let shape = self.shape()?;
            let Some(&[len]) = shape.as_deref() else {
                bail!("the data is damaged: an index of a sparse array is not a vector");
            };
            headers.push((dtype, len));
        }
        // MXNet wrote the stored shape before pending work on the array had ended, so its first length may be stale.
        let Some(count) = stored_shape.first_mut() else {
            bail!("the data is damaged: a sparse array has no stored shape")
        };
        *count = headers[headers.len() - 1].1;
        let values = self.tensor(dtype, &stored_shape)?;
        let indices = headers.iter().map(|&(dtype, len)| self.tensor(dtype, &[len])).collect::<Result<Vec<_>>>()?;
        let tensor = match &indices[..] {
            [indptr, _] if indptr.size() == 0 && values.size() == 0 => {
                *unstored_rows = unstored_rows.saturating_add(shape.first().copied().unwrap_or(0));
                ensure!(
                    *unstored_rows <= MAX_UNSTORED_ROWS,
                    "it is damaged, or its CSR matrices of zeros have over {MAX_UNSTORED_ROWS} rows, which is the limit"
                );
                Tensor::zeros_stored(storage, dtype, shape)?
            }
            [indptr, columns] => Tensor::csr(shape, indptr, columns, &values)?,
            _ => Tensor::row_sparse(shape, &indices[0], &values)?,
        };
        well_formed(tensor)
    }
}
