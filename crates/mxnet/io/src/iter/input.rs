//! The files that an iterator is told to read, and its part of them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use regex_lite::Regex;
use remx_tensor::{Attrs, Result, bail, ensure, invalid};

use crate::reader::{Source, cannot_read, local_path};
use crate::remote::{self, Entry};

/// The share of the input that one of several readers takes.
#[derive(Attrs, Clone, Copy)]
pub struct Part {
    /// The number of parts that the input is cut into.
    #[attr(default = 1)]
    num_parts: usize,
    /// The part to read, from 0.
    #[attr(default = 0)]
    part_index: usize,
}

impl Part {
    /// This part's range among `total` bytes or examples.
    pub fn of(self, total: u64) -> Result<std::ops::Range<u64>> {
        let Self { num_parts, part_index } = self;
        ensure!(part_index < num_parts, "part_index is {part_index}, but needs to be below num_parts, {num_parts}");
        let edge = |part: usize| (u128::from(total) * part as u128 / num_parts as u128) as u64;
        Ok(edge(part_index)..edge(part_index + 1))
    }
}

/// A path, unless it is one of MXNet's ways to give none.
pub fn given(path: &Option<String>) -> Option<&str> {
    path.as_deref().filter(|path| !matches!(*path, "" | "NULL"))
}

/// An option that names files, in the form `PATHS[?KEY=VALUE&...][#CACHE]`.
pub struct Input {
    /// The files, in the order in which they are read.
    pub files: Vec<PathBuf>,
    arguments: Vec<(String, String)>,
}

impl Input {
    /// Finds the files. Several paths may stand between semicolons, and each may be a folder or end in a pattern.
    ///
    /// `keys` are the arguments that the reader knows. MXNet's cache file changes no result, and is not made.
    pub fn new(option: &str, keys: &[&str]) -> Result<Self> {
        let (paths, arguments) = split_arguments(option);
        if let Some((key, _)) = arguments.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
            bail!("'{option}' has the argument '{key}', but this reader knows only [{}]", keys.join(", "));
        }
        let mut files = Vec::new();
        let is_list = !exists(paths);
        for path in paths.split(|letter| is_list && letter == ';').filter(|path| !path.is_empty()) {
            let path = local_path(path.as_ref());
            files.extend(expand(path).map_err(|error| cannot_read(path, error))?);
        }
        ensure!(!files.is_empty(), "'{option}' names no files");
        Ok(Self { files, arguments })
    }

    /// The files, for a reader that opens them again in each epoch.
    pub fn sources(&self) -> Result<Vec<Source>> {
        self.files.iter().map(|path| Source::new(path)).collect()
    }

    /// The value of an argument.
    pub fn argument(&self, key: &str) -> Option<&str> {
        self.arguments.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    /// Fails if the argument `format` names another format than `own`.
    pub fn check_format(&self, own: &str) -> Result {
        let format = self.argument("format").unwrap_or(own);
        ensure!(format == own, "the path says format={format}, but this reader takes {own}");
        Ok(())
    }
}

fn exists(path: &str) -> bool {
    local_path(path.as_ref()).exists()
}

/// The paths and the arguments. The name of a file that exists is taken as it is.
fn split_arguments(option: &str) -> (&str, Vec<(String, String)>) {
    let mut paths = option;
    if !option.split(';').all(exists)
        && !exists(option)
        && let Some((before, cache)) = option.rsplit_once('#')
        && !cache.is_empty()
        && !before.ends_with('=')
        && (before.contains('?') || before.split(';').all(|path| expand(local_path(path.as_ref())).is_ok()))
    {
        paths = before;
    }
    match paths.rsplit_once('?') {
        Some((before, query)) if query.contains('=') && !exists(paths) => {
            let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
            (before, pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
        }
        _ => (paths, Vec::new()),
    }
}

/// A file, the files in a folder, or those whose names match a pattern.
fn expand(path: &Path) -> Result<Vec<PathBuf>> {
    let missing = match remote::url(path) {
        Some(url) => match remote::client()?.look_up(url)? {
            Entry::Folder(names) => return Ok(visible(names.iter().map(|name| path.join(name)))),
            Entry::File => return Ok(vec![path.to_owned()]),
            Entry::Missing => invalid!("there is no such file"),
        },
        None => match path.metadata() {
            Ok(found) if found.is_dir() => return files_in(path),
            Ok(_) => return Ok(vec![path.to_owned()]),
            Err(missing) => missing.into(),
        },
    };
    let pattern = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    // One dot alone makes no pattern, or a missing `a.rec` would be read from `a_rec`.
    if !pattern.contains(['*', '+', '?', '[', '(', '{', '|', '\\']) && !pattern.contains("..") {
        return Err(missing);
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let candidates = files_in(folder.unwrap_or(".".as_ref()))?;
    let matching = |matches: &dyn Fn(&str) -> bool| -> Vec<PathBuf> {
        let has_match = |file: &&PathBuf| file.file_name().and_then(OsStr::to_str).is_some_and(matches);
        candidates.iter().filter(has_match).cloned().collect()
    };
    // MXNet's patterns are regular expressions. One that matches nothing as such may be a shell's.
    let regex = Regex::new(&format!("^(?:{pattern})$"));
    let mut files = matching(&|name| regex.as_ref().is_ok_and(|regex| regex.is_match(name)));
    if files.is_empty() {
        let glob = glob::Pattern::new(pattern);
        files = matching(&|name| glob.as_ref().is_ok_and(|glob| glob.matches(name)));
    }
    ensure!(!files.is_empty(), "no file has this name, or matches it as a pattern");
    Ok(files)
}

/// The files in a folder that are not hidden, by name.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    if let Some(url) = remote::url(folder) {
        let Entry::Folder(names) = remote::client()?.look_up(url)? else { bail!("there is no folder '{url}'") };
        return Ok(visible(names.iter().map(|name| folder.join(name))));
    }
    let entries = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    Ok(visible(entries.into_iter().filter(|entry| entry.is_file())))
}

fn visible(files: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let is_visible = |file: &PathBuf| file.file_name().is_none_or(|name| name.as_encoded_bytes()[0] != b'.');
    let mut files: Vec<_> = files.filter(is_visible).collect();
    files.sort();
    files
}
