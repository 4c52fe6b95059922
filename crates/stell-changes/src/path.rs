//! Paths inside a project are bytes, as in git: relative, joined by `/`, and empty for the top.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use bstr::{BString, ByteSlice};

pub fn join(folder: &[u8], name: &[u8]) -> BString {
    if folder.is_empty() { name.into() } else { [folder, b"/", name].concat().into() }
}

/// The folder and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The folders above `path`, outermost first, without the top.
pub fn ancestors(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    (0..path.len()).filter(|&end| path[end] == b'/').map(|end| &path[..end])
}

pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

pub fn as_os(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(if path.is_empty() { b"." } else { path }))
}

/// Takes out `.` and `..`, judging by the text alone.
pub fn normalised(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    plain
}

/// Where the absolute `path` lies below `root`.
pub fn relative(root: &Path, path: &Path) -> Option<BString> {
    Some(normalised(path).strip_prefix(root).ok()?.as_os_str().as_bytes().into())
}
