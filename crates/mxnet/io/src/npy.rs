//! NumPy's `.npy` files, and the zip archives of them that are `.npz` files and MXNet 2.0's `.params`.
//!
//! An archive holds a dense array as `NAME.npy`. A sparse one is a folder `NAME/` that holds `data.npy`, `indices.npy`,
//! `shape.npy`, `format.npy` and, for CSR, `indptr.npy`, as SciPy's files do. [`crate::arrays::load`] reads them all.
//!
//! `npyz` reads and writes the headers. It would convert the elements one at a time, so they are copied here as bytes.

use std::collections::HashMap;
use std::io::{Read, Seek, Write};
use std::path::Path;

use npyz::{NpyHeader, Order, WriteOptions, WriterBuilder};
use remx_tensor::{Array, Context, DType, Error, Result, Storage, Tensor, bail, ensure, invalid};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::atomic::replace;
use crate::reader::{MAX_RANK, Reader};
use crate::saved::{Saved, well_formed};

pub(crate) const MAGIC: &[u8; 6] = b"\x93NUMPY";

/// The most that deflate can shrink anything by.
const MAX_COMPRESSION: u64 = 1032;

/// NumPy's own limit.
const MAX_HEADER_BYTES: u32 = 10_000;

/// A header for numbers opens no more brackets than this. `npyz` takes time that is exponential in their depth.
const MAX_BRACKETS: usize = 4;

const NOT_NUMBERS: &str = "its elements are not numbers of a type that arrays have";

/// NumPy's description of a type, in little-endian order.
fn descr(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "'<f4'",
        DType::F64 => "'<f8'",
        DType::F16 => "'<f2'",
        DType::U8 => "'<u1'",
        DType::I32 => "'<i4'",
        DType::I8 => "'<i1'",
        DType::I64 => "'<i8'",
        DType::Bool => "'<b1'",
        DType::I16 => "'<i2'",
        DType::U16 => "'<u2'",
        DType::U32 => "'<u4'",
        DType::U64 => "'<u8'",
        // NumPy has no bfloat16, so MXNet writes a record with one field.
        DType::BF16 => "[('bfloat16', '<u2'), ]",
    }
}

/// Writes a dense array as a `.npy` file.
pub fn save(path: impl AsRef<Path>, array: &Array) -> Result {
    let tensor = array.read()?;
    ensure!(tensor.sparse().is_none(), "a .npy file cannot hold a sparse array. Save it in an archive");
    replace(path.as_ref(), |file| write(&tensor, file))
}

/// Writes arrays under their names, as an archive without compression.
pub fn save_archive<'a>(path: impl AsRef<Path>, arrays: impl IntoIterator<Item = (&'a str, &'a Array)>) -> Result {
    replace(path.as_ref(), |file| {
        let mut archive = ZipWriter::new(file);
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        for (name, array) in arrays {
            for (path, member) in members_of(name, array.read()?)? {
                archive.start_file(path + ".npy", options).map_err(Error::external)?;
                member.write(&mut archive)?;
            }
        }
        archive.finish().map(drop).map_err(Error::external)
    })
}

/// One file of an archive.
enum Member {
    Array(Tensor),
    Format(Storage),
}

impl Member {
    fn write(&self, to: &mut dyn Write) -> Result {
        match self {
            Self::Array(tensor) => write(tensor, to),
            Self::Format(storage) => {
                let name = storage.name();
                write_header(&format!("'|S{}'", name.len()), &[], to)?;
                Ok(to.write_all(name.as_bytes())?)
            }
        }
    }
}

/// The files that stand for an array in an archive, each with its path.
fn members_of(name: &str, tensor: Tensor) -> Result<Vec<(String, Member)>> {
    let Some(sparse) = tensor.sparse() else { return Ok(vec![(name.into(), Member::Array(tensor))]) };
    let shape: Vec<_> = tensor.shape().iter().map(|&len| len as i64).collect();
    let mut members = vec![
        (format!("{name}/data"), Member::Array(sparse.values.clone())),
        (format!("{name}/indices"), Member::Array(sparse.indices.clone())),
        (format!("{name}/shape"), Member::Array(Tensor::vector(&shape)?)),
    ];
    if let Some(indptr) = &sparse.indptr {
        members.push((format!("{name}/indptr"), Member::Array(indptr.clone())));
    }
    members.push((format!("{name}/format"), Member::Format(tensor.storage())));
    Ok(members)
}

fn write_header(descr: &str, shape: &[usize], to: &mut dyn Write) -> Result {
    let shape: Vec<_> = shape.iter().map(|&len| len as u64).collect();
    WriteOptions::new_header_only().dtype(npyz::DType::parse(descr)?).shape(&shape).writer(to).write_header_only()?;
    Ok(())
}

fn write(tensor: &Tensor, to: &mut dyn Write) -> Result {
    write_header(descr(tensor.dtype()), tensor.shape(), to)?;
    Ok(tensor.with_bytes(|bytes| to.write_all(bytes))??)
}

impl<R: Read> Reader<R> {
    /// Reads a header, and shows it to `npyz` only once it is known to take little memory and time.
    fn npy_header(&mut self) -> Result<NpyHeader> {
        ensure!(self.bytes()? == *MAGIC, "it is damaged, or not a .npy file");
        let [version, _] = self.bytes()?;
        let len = if version == 1 { self.bytes().map(u16::from_le_bytes)?.into() } else { self.u32()? };
        ensure!(len <= MAX_HEADER_BYTES, "it is damaged: its header claims {len} bytes");
        let text = self.text(len.into())?;
        let shown = text.trim();
        ensure!(text.matches(['(', '[', '{']).count() <= MAX_BRACKETS, "{NOT_NUMBERS}: {shown:.200}");
        // Python 2 wrote lengths as `3L`.
        let text = shown.replace("L,", ",").replace("L)", ")");
        let header = [MAGIC, &[3, 0][..], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        NpyHeader::from_reader(&header[..]).map_err(|_| invalid!("it is damaged: its header is {shown:.200}"))
    }

    /// Reads a `.npy` file.
    pub(crate) fn npy(&mut self) -> Result<Tensor> {
        let header = self.npy_header()?;
        let stored = header.dtype().descr();
        let little_endian = stored.replace(['>', '|'], "<");
        let Some(dtype) = DType::ALL.into_iter().find(|&dtype| descr(dtype) == little_endian) else {
            bail!("{NOT_NUMBERS}: {stored:.200}")
        };
        let mut shape: Vec<_> = header.shape().iter().map(|&len| len as usize).collect();
        ensure!(shape.len() <= MAX_RANK, "it is damaged: it claims {} dimensions", shape.len());

        let is_column_major = header.order() == Order::Fortran;
        if is_column_major {
            shape.reverse();
        }
        let mut tensor = self.tensor(dtype, &shape)?;
        if stored.contains('>') {
            tensor = swap_bytes(&tensor)?;
        }
        if is_column_major {
            let reversed: Vec<_> = (0..shape.len()).rev().collect();
            tensor = tensor.permute(&reversed)?.contiguous()?;
        }
        Ok(tensor)
    }
}

fn swap_bytes(tensor: &Tensor) -> Result<Tensor> {
    Tensor::from_bytes(tensor.dtype(), tensor.shape(), |swapped| {
        tensor.with_bytes(|bytes| swapped.copy_from_slice(bytes))?;
        swapped.chunks_exact_mut(tensor.dtype().size()).for_each(<[u8]>::reverse);
        Ok(())
    })
}

/// Reads an archive of `len` bytes.
pub(crate) fn read_archive(source: impl Read + Seek, len: u64) -> Result<Saved> {
    let damaged = |problem| invalid!("the archive is cut short or damaged: {problem}");
    let mut archive = ZipArchive::new(source).map_err(damaged)?;
    let mut names = Vec::new();
    let mut members = HashMap::new();
    let mut unclaimed = len;
    for index in 0..archive.len() {
        let mut member = archive.by_index(index).map_err(damaged)?;
        let Some(name) = member.name().map_err(damaged)?.strip_suffix(".npy").map(str::to_owned) else { continue };
        let stored = member.compressed_size();
        let size = member.size();
        ensure!(
            stored <= unclaimed && size / MAX_COMPRESSION <= stored,
            "the archive is damaged: '{name}' claims more bytes than it can hold"
        );
        unclaimed -= stored;
        let tensor = read_member(&mut member, size, name.rsplit('/').next() == Some("format"));
        members.insert(name.clone(), tensor.map_err(|error| error.within(format_args!("array '{name}'")))?);
        names.push(name);
    }
    ensure!(!names.is_empty() || archive.is_empty(), "it is a zip archive, but holds no arrays");
    gather(&names, members)
}

/// A member that may name a sparse format is read as bytes, because MXNet 2.0 gave those a broken header.
fn read_member(member: &mut impl Read, size: u64, may_be_format: bool) -> Result<Member> {
    let mut reader = Reader { source: &mut *member, left: size };
    let contents = if may_be_format {
        let bytes = reader.vec(size)?;
        match Storage::ALL.into_iter().find(|storage| bytes.ends_with(storage.name().as_bytes())) {
            Some(storage) => Member::Format(storage),
            None => Member::Array(Reader { source: &bytes[..], left: size }.npy()?),
        }
    } else {
        Member::Array(reader.npy()?)
    };
    // The checksum is compared on reaching the end.
    let extra = member.read(&mut [0]).map_err(|problem| invalid!("it is damaged: {problem}"))?;
    ensure!(extra == 0, "it is damaged: there are bytes after its elements");
    Ok(contents)
}

/// Joins the parts of each sparse array, and keeps the order of the names.
fn gather(names: &[String], mut members: HashMap<String, Member>) -> Result<Saved> {
    for name in names {
        let Some(folder) = name.strip_suffix("format") else { continue };
        let Some(&Member::Format(storage)) = members.get(name) else { continue };
        let mut part = |part: &str| match members.remove(&format!("{folder}{part}")) {
            Some(Member::Array(tensor)) => Ok(tensor),
            _ => bail!("the archive is damaged: it lacks '{folder}{part}.npy'"),
        };
        let lens = part("shape")?.to_vec::<i64>()?;
        let shape: std::result::Result<Vec<_>, _> = lens.into_iter().map(usize::try_from).collect();
        let Ok(shape) = shape else { bail!("the archive is damaged: '{folder}shape.npy' holds a negative length") };
        let tensor = match storage {
            Storage::Csr => Tensor::csr(&shape, &part("indptr")?, &part("indices")?, &part("data")?)?,
            _ => Tensor::row_sparse(&shape, &part("indices")?, &part("data")?)?,
        };
        members.insert(name.clone(), Member::Array(well_formed(tensor)?));
    }
    let mut saved = Saved::default();
    for name in names {
        let Some(Member::Array(tensor)) = members.remove(name) else { continue };
        let name = match name.strip_suffix("format") {
            Some(folder) if tensor.sparse().is_some() => folder.trim_end_matches('/'),
            _ => name,
        };
        saved.names.push(name.into());
        saved.arrays.push(Some(Array::new(tensor, Context::default())?));
    }
    Ok(saved)
}
