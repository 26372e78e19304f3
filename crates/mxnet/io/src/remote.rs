//! `s3://` and `hdfs://` paths. remx has no client for those, so its host registers one. Files move whole, through the
//! folder for temporary files.

use std::fs::File;
use std::path::Path;
use std::sync::OnceLock;

use remx_tensor::{Result, invalid};
use tempfile::NamedTempFile;

const SCHEMES: [&str; 2] = ["s3://", "hdfs://"];

static CLIENT: OnceLock<&dyn Client> = OnceLock::new();

/// What a URL names.
pub enum Entry {
    /// Nothing.
    Missing,
    /// A file.
    File,
    /// A folder, with the names of the files in it.
    Folder(Vec<String>),
}

/// Reaches the stores that the URLs name.
pub trait Client: Sync {
    /// Fails if there is no way to reach such a URL, without reading or writing anything.
    fn check(&self, url: &str) -> Result;
    /// Finds what a URL names.
    fn look_up(&self, url: &str) -> Result<Entry>;
    /// Copies a file to this machine.
    fn download(&self, url: &str, to: &Path) -> Result;
    /// Makes or replaces a file. A failure leaves an earlier one whole.
    fn upload(&self, from: &Path, url: &str) -> Result;
}

/// Sets the client of this process. The first one stays.
pub fn register(client: &'static dyn Client) {
    CLIENT.get_or_init(|| client);
}

/// The path as a URL, if it is a remote one.
pub fn url(path: &Path) -> Option<&str> {
    path.to_str().filter(|text| SCHEMES.iter().any(|scheme| text.starts_with(scheme)))
}

pub(crate) fn client() -> Result<&'static dyn Client> {
    CLIENT.get().copied().ok_or_else(|| invalid!("only the Python package reaches s3:// and hdfs:// paths"))
}

/// A copy that has no name, and goes when it is closed.
pub(crate) fn download(url: &str) -> Result<File> {
    let name = NamedTempFile::new()?.into_temp_path();
    client()?.download(url, &name)?;
    Ok(File::open(&name)?)
}
