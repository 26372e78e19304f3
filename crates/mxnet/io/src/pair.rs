//! Replacing a file and its index, so that a kill never leaves the one beside the wrong version of the other.
//!
//! Both new files first get the hidden names `.NAME.new`. The old index then moves to `.NAME.old`, the data takes its
//! place, and the index takes its own. So an index under its own name always fits the data. While there is none, the
//! data's hidden file tells which of the two hidden ones fits.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use remx_tensor::Result;

use crate::atomic::{Replacement, is_refusal, resolve};

/// Commits both.
pub fn commit(data: &mut Replacement, index: &mut Replacement) -> Result {
    // A remote store has no cheap rename, so each file is only whole by itself.
    if data.is_remote() || index.is_remote() {
        data.commit()?;
        return index.commit();
    }
    data.sync()?;
    index.sync()?;
    if !index.is_pending() {
        return data.commit();
    }
    if let Some(stranded) = stranded_index(&data.target, &index.target) {
        fs::rename(stranded, &index.target)?;
    }
    let old_index = hidden(&index.target, "old");
    if index.target.exists() {
        match set_aside(data, index, &old_index) {
            Err(error) if is_refusal(&error) => {
                data.check_space()?;
                index.check_space()?;
                // The index cannot move, but readers refuse an empty one.
                File::create(&index.target)?;
            }
            outcome => outcome?,
        }
    }
    if let Err(error) = data.commit() {
        if data.is_pending() {
            _ = fs::rename(&old_index, &index.target);
        }
        return Err(error);
    }
    index.commit()?;
    _ = fs::remove_file(old_index);
    Ok(())
}

fn set_aside(data: &mut Replacement, index: &mut Replacement, old_index: &Path) -> io::Result<()> {
    data.rename(&hidden(&data.target, "new"))?;
    index.rename(&hidden(&index.target, "new"))?;
    fs::rename(&index.target, old_index)
}

/// The index that fits `data`, if a kill during [`commit`] left it under a hidden name.
pub fn stranded_index(data: &Path, index: &Path) -> Option<PathBuf> {
    let data = resolve(data).ok()?;
    let index = resolve(index).ok()?;
    if index.exists() || !hidden(&index, "old").exists() {
        return None;
    }
    let has_old_data = hidden(&data, "new").exists();
    let stranded = hidden(&index, if has_old_data { "old" } else { "new" });
    stranded.exists().then_some(stranded)
}

fn hidden(path: &Path, ending: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.extend([path.file_name().unwrap_or_default(), ".".as_ref(), ending.as_ref()]);
    path.with_file_name(name)
}
