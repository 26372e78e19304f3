//! Saving that a kill or a full disk cannot turn into a loss.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::path::{Path, PathBuf};

use remx_tensor::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

use crate::reader::local_path;
use crate::remote;

/// A temporary file, which takes a path on [`Self::commit`] and is removed if dropped before.
///
/// A symbolic link is followed, and an existing file keeps its permissions. What is not a regular file, such as a pipe,
/// is written directly. Where a file can be written but not replaced, the whole new contents are copied into it.
/// A remote file is uploaded whole at each commit.
pub struct Replacement {
    /// Where the new contents go.
    pub file: BufWriter<File>,
    pub(crate) target: PathBuf,
    stage: Stage,
}

enum Stage {
    /// The file has no name yet, so not even a kill leaves it behind.
    Nameless,
    Named(TempPath),
    /// The file is among the system's temporary files, because the target's folder takes no new ones.
    Elsewhere,
    InPlace,
    NotAFile,
    /// The file is among the system's temporary files, and is copied to this URL.
    Remote(TempPath, String),
}

impl Replacement {
    /// Starts on a new, empty file.
    pub fn of(path: &Path) -> Result<Self> {
        if let Some(url) = remote::url(path) {
            remote::client()?.check(url)?;
            let (file, name) = NamedTempFile::new()?.into_parts();
            return Ok(Self {
                file: BufWriter::new(file),
                target: path.into(),
                stage: Stage::Remote(name, url.into()),
            });
        }
        let target = resolve(path)?;
        let existing = fs::metadata(&target).ok();
        if let Some(existing) = &existing {
            // A rename alone would replace a file that its owner has made read-only.
            let file = File::options().write(true).open(&target)?;
            if !existing.is_file() {
                return Ok(Self { file: BufWriter::new(file), target, stage: Stage::NotAFile });
            }
        }
        let (file, stage) = match create_beside(&target) {
            Err(error) if existing.is_some() && is_refusal(&error) => (tempfile::tempfile()?, Stage::Elsewhere),
            created => created?,
        };
        if let Some(existing) = existing {
            // Some file systems have no permissions to set.
            _ = file.set_permissions(existing.permissions());
        }
        Ok(Self { file: BufWriter::new(file), target, stage })
    }

    /// Flushes what was written to the disk, and puts it in place. Later writes are appended there, or to a
    /// remote file by the next commit.
    pub fn commit(&mut self) -> Result {
        if let Stage::Remote(name, url) = &self.stage {
            self.file.flush()?;
            return remote::client()?.upload(name, url);
        }
        self.sync()?;
        if !self.is_pending() {
            return Ok(());
        }
        match self.rename(&self.target.clone()) {
            Ok(()) => {
                if let Stage::Named(name) = &mut self.stage {
                    name.disable_cleanup(true);
                }
                self.stage = Stage::InPlace;
            }
            Err(error) if is_refusal(&error) => self.copy_into_place()?,
            Err(error) => return Err(error.into()),
        }
        // This makes the rename outlast a power cut, where folders can be flushed.
        _ = File::open(folder(&self.target)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// Whether the target still has its earlier contents.
    pub(crate) fn is_pending(&self) -> bool {
        !matches!(self.stage, Stage::InPlace | Stage::NotAFile)
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.stage, Stage::Remote(..))
    }

    /// Flushes what was written to the disk.
    pub(crate) fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        match self.file.get_ref().sync_all() {
            // Pipes, and some mounts, have nothing to flush to.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            _ if matches!(self.stage, Stage::NotAFile) => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives the temporary file a name in the target's folder. It is still removed on drop.
    pub(crate) fn rename(&mut self, to: &Path) -> io::Result<()> {
        if matches!(self.stage, Stage::Nameless) {
            let linked = beside(&self.target, |name| nameless::link(self.file.get_ref(), name))?;
            self.stage = Stage::Named(linked.into_temp_path());
        }
        let Stage::Named(name) = &mut self.stage else { return Err(ErrorKind::CrossesDevices.into()) };
        fs::rename(&*name, to)?;
        name.disable_cleanup(true);
        *name = TempPath::try_from_path(to)?;
        Ok(())
    }

    /// Fails if the disk says that the target cannot grow to the new length. Its contents stay as they are.
    pub(crate) fn check_space(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Ok(target) = File::options().write(true).open(&self.target) {
            use rustix::fs::{FallocateFlags, fallocate};
            use rustix::io::Errno;

            let len = self.file.get_ref().metadata()?.len();
            let outcome = fallocate(target, FallocateFlags::KEEP_SIZE, 0, len);
            if let Err(error @ (Errno::NOSPC | Errno::DQUOT | Errno::FBIG)) = outcome {
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Empties the target before the copy, so that a kill leaves a file that is cut short and never a mixture.
    fn copy_into_place(&mut self) -> io::Result<()> {
        self.check_space()?;
        let staged = self.file.get_mut();
        let mut target = File::create(&self.target)?;
        self.stage = Stage::InPlace;
        staged.rewind()?;
        io::copy(staged, &mut target)?;
        *staged = target;
        self.sync()
    }
}

/// The absolute path of the file that writing to `path` would change or make.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(local_path(path))?;
    loop {
        // A cycle of links is an error here, so the loop ends.
        if fs::exists(&path)? {
            return Ok(fs::canonicalize(&path).unwrap_or(path));
        }
        let Ok(destination) = fs::read_link(&path) else { return Ok(path) };
        path = folder(&path).join(destination);
    }
}

/// Whether a folder or a mount does not allow something, as opposed to having failed at it.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::PermissionDenied
            | ErrorKind::ReadOnlyFilesystem
            | ErrorKind::ResourceBusy
            | ErrorKind::CrossesDevices
            | ErrorKind::Unsupported
            | ErrorKind::InvalidInput
            | ErrorKind::InvalidFilename
            | ErrorKind::AlreadyExists
    )
}

fn create_beside(target: &Path) -> io::Result<(File, Stage)> {
    if let Some(file) = nameless::create(folder(target)) {
        return Ok((file, Stage::Nameless));
    }
    let (file, name) = beside(target, |name| File::create_new(name))?.into_parts();
    Ok((file, Stage::Named(name)))
}

fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Makes something under a free, hidden name in the folder of `target`.
fn beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".remx-").make_in(folder(target), make)
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    /// Gives `None` if the file system has no such files, or `/proc` is not there to name one.
    pub fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = rustix::fs::open(folder, flags, Mode::from_raw_mode(0o666)).ok()?.into();
        Path::new(&address(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, address(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn address(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Writes a whole file through a [`Replacement`].
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result) -> Result {
    replace(path, |file| write(file))
}

/// [`write_atomically`] for a writer that has to seek.
pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result) -> Result {
    let save = || {
        let mut replacement = Replacement::of(path)?;
        write(&mut replacement.file)?;
        replacement.commit()
    };
    save().map_err(|error| cannot_save(path, error))
}

pub(crate) fn cannot_save(path: &Path, problem: Error) -> Error {
    problem.within(format_args!("cannot save '{}'", path.display()))
}
