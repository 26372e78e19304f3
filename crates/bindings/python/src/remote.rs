//! The client for `s3://` and `hdfs://` paths, which hands each request to the Python package.

use std::path::Path;

use pyo3::prelude::*;
use remx::Result;
use remx::io::remote::{Client, Entry};

use crate::errors::in_python;
use crate::hooks;

pub struct Fsspec;

impl Client for Fsspec {
    fn check(&self, url: &str) -> Result {
        in_python(|py| hooks::REMOTE_CLASS.get(py)?.call1((url,)).map(drop))
    }

    fn look_up(&self, url: &str) -> Result<Entry> {
        in_python(|py| {
            let remote = hooks::REMOTE_CLASS.get(py)?.call1((url,))?;
            Ok(match remote.call_method0("kind")?.extract::<Option<String>>()?.as_deref() {
                None => Entry::Missing,
                Some("directory") => Entry::Folder(remote.call_method0("file_names")?.extract()?),
                Some(_) => Entry::File,
            })
        })
    }

    fn download(&self, url: &str, to: &Path) -> Result {
        in_python(|py| hooks::REMOTE_CLASS.get(py)?.call1((url,))?.call_method1("download", (to,)).map(drop))
    }

    fn upload(&self, from: &Path, url: &str) -> Result {
        in_python(|py| hooks::REMOTE_CLASS.get(py)?.call1((url,))?.call_method1("upload", (from,)).map(drop))
    }
}
