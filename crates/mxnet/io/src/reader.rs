//! Reading that allocates nothing for a length which the source cannot hold.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use remx_kernels::Aligned;
use remx_tensor::{Buffer, DType, Error, Layout, Result, Tensor, ensure, fallible, invalid};

use crate::remote;

/// NumPy's own limit.
pub const MAX_RANK: usize = 64;

/// A stream of known length.
pub struct Reader<R> {
    pub source: R,
    /// The bytes not read yet.
    pub left: u64,
}

impl<R: Read> Reader<R> {
    fn reserve(&mut self, bytes: u128) -> Result {
        ensure!(
            bytes <= self.left.into(),
            "the data is cut short or damaged: {bytes} more bytes are needed, but {} are left",
            self.left
        );
        self.left -= bytes as u64;
        Ok(())
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.reserve(N as u128)?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    pub fn vec(&mut self, len: u64) -> Result<Vec<u8>> {
        self.reserve(len.into())?;
        let mut bytes = fallible::filled(0, len as usize)?;
        self.source.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&mut self, len: u64) -> Result<String> {
        String::from_utf8(self.vec(len)?).map_err(|_| invalid!("it is damaged: some text in it is not UTF-8"))
    }

    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let layout = Layout::row_major(shape)?;
        self.reserve(layout.size() as u128 * dtype.size() as u128)?;
        // SAFETY: a read that succeeds fills it. Zeroing it first would take a third as long again.
        let mut buffer = unsafe { Buffer::uninit(dtype, layout.size()) }?;
        self.source.read_exact(buffer.as_mut_slice())?;
        Ok(Tensor::from_buffer(dtype, layout, buffer.into()))
    }
}

/// A file that is read at stated positions, so that threads and forked processes can share it.
pub struct SharedFile {
    file: File,
    pub path: Box<Path>,
    pub len: u64,
}

impl SharedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, len) = open(path).map_err(|error| cannot_read(path, error))?;
        Ok(Self { file, len, path: path.into() })
    }

    /// Fills `bytes` from a position.
    pub fn read(&self, position: u64, bytes: &mut [u8]) -> Result {
        #[cfg(unix)]
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, position)?;
        #[cfg(windows)]
        ensure!(
            std::os::windows::fs::FileExt::seek_read(&self.file, bytes, position)? == bytes.len(),
            "it is cut short"
        );
        Ok(())
    }
}

/// A file that may be read many times. A stream gives its contents once or slowly, so they are fetched at the start.
#[derive(Clone)]
pub enum Source {
    Path(PathBuf),
    Fetched(Arc<SharedFile>),
}

impl Source {
    pub fn new(path: &Path) -> Result<Self> {
        if is_stream(path) {
            return Ok(Self::Fetched(SharedFile::open(path)?.into()));
        }
        Ok(Self::Path(path.to_owned()))
    }

    pub fn open(&self) -> Result<Arc<SharedFile>> {
        match self {
            Self::Path(path) => Ok(SharedFile::open(path)?.into()),
            Self::Fetched(file) => Ok(file.clone()),
        }
    }
}

/// The path that a `file://` URL stands for, or any other path as it is. As in MXNet, `%` escapes nothing.
pub fn local_path(path: &Path) -> &Path {
    let Some(rest) = path.to_str().and_then(|text| text.strip_prefix("file://")) else { return path };
    Path::new(if rest.starts_with("localhost/") { &rest["localhost".len()..] } else { rest })
}

/// Whether a path is a pipe or a remote file, either of which is copied to a temporary file in order to be read.
pub fn is_stream(path: &Path) -> bool {
    #[cfg(unix)]
    if crate::pipe::is_pipe(local_path(path)) {
        return true;
    }
    remote::url(path).is_some()
}

/// Whether a path names anything.
pub fn exists(path: &Path) -> Result<bool> {
    match remote::url(path) {
        Some(url) => Ok(!matches!(remote::client()?.look_up(url)?, remote::Entry::Missing)),
        None => Ok(std::fs::exists(local_path(path))?),
    }
}

/// A regular file with the contents of a path, and its length. A device is refused, since it may have no end.
pub fn open(path: &Path) -> Result<(File, u64)> {
    let path = local_path(path);
    let file = match remote::url(path) {
        Some(url) => remote::download(url)?,
        #[cfg(unix)]
        None if crate::pipe::is_pipe(path) => crate::pipe::drain(path)?,
        None => {
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            File::open(path)?
        }
    };
    let len = file.metadata()?.len();
    Ok((file, len))
}

/// The contents of a file. Unlike `std::fs::read`, it cannot be led to an endless device or a pipe with no writer.
pub fn read_file(path: impl AsRef<Path>) -> Result<Aligned<u8>> {
    let file = SharedFile::open(path.as_ref())?;
    let read = || {
        let mut bytes = Aligned::zeroed(file.len as usize)?;
        file.read(0, &mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error| cannot_read(path.as_ref(), error))
}

/// Says which file a problem is with.
pub fn cannot_read(path: &Path, problem: Error) -> Error {
    problem.within(format_args!("cannot read '{}'", path.display()))
}

/// Says where in a file a problem is.
pub fn at(path: &Path, place: impl Display, problem: Error) -> Error {
    problem.within(format_args!("'{}', {place}", path.display()))
}
