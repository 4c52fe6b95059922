//! Finds what other users may not read. In a run that root started, the user inside is still its owner.
//!
//! Listing /etc takes as long as the rest of a start, so the names are remembered for as long as no folder changes.
//! The modes are looked at every time.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io::Write,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

const SETTINGS_FOLDERS: [&str; 3] = ["/etc", "/usr/etc", "/usr/local/etc"];
/// A folder that changed this recently, in seconds, could change again and keep its time.
const TOO_FRESH: i64 = 2;

/// `memory` is the file that keeps the names.
pub fn find(memory: Option<&Path>) -> Vec<PathBuf> {
    in_folders(&SETTINGS_FOLDERS.map(PathBuf::from), memory)
}

fn in_folders(tops: &[PathBuf], memory: Option<&Path>) -> Vec<PathBuf> {
    let remembered = memory.and_then(|memory| recheck(&fs::read(memory).ok()?));
    remembered.unwrap_or_else(|| {
        let (closed, listing) = search(tops);
        if let Some((memory, listing)) = memory.zip(listing) {
            let draft = memory.with_extension(std::process::id().to_string());
            let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
            // Without it, the next start searches again.
            let _ = file.and_then(|mut file| file.write_all(&listing)).and_then(|()| fs::rename(draft, memory));
        }
        closed
    })
}

fn is_closed(found: &Metadata) -> bool {
    let needed = if found.is_dir() { 0o005 } else { 0o004 };
    found.mode() & needed != needed
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path())
}

/// What must stay the same for a path's place in the listing to hold.
fn version(found: Option<&Metadata>) -> String {
    match found {
        Some(folder) if folder.is_dir() => {
            format!("{}.{}.{}.{}", folder.dev(), folder.ino(), folder.ctime(), folder.ctime_nsec())
        }
        Some(_) => "file".into(),
        None => "none".into(),
    }
}

/// Returns the closed paths, and a listing if it can be trusted later: `VERSION PATH`, each ended by a zero byte, and
/// then a full stop.
fn search(tops: &[PathBuf]) -> (Vec<PathBuf>, Option<Vec<u8>>) {
    let (mut unseen, mut closed, mut listing, mut is_settled) = (tops.to_vec(), Vec::new(), Vec::new(), true);
    while let Some(path) = unseen.pop() {
        let found = path.symlink_metadata().ok();
        listing.extend([version(found.as_ref()).as_bytes(), b" ", path.as_os_str().as_bytes(), b"\0"].concat());
        match found {
            Some(found) if is_closed(&found) => closed.push(path),
            Some(found) if found.is_dir() => {
                is_settled &= found.ctime() + TOO_FRESH < stell_ledger::now() / 1000;
                unseen.extend(children(&path));
            }
            _ => {}
        }
    }
    listing.push(b'.');
    (closed, is_settled.then_some(listing))
}

fn recheck(listing: &[u8]) -> Option<Vec<PathBuf>> {
    let records: Vec<&[u8]> = listing.strip_suffix(b"\0.")?.split_str("\0").collect();
    // Init is waiting for the plan, so its processor is free.
    let (front, back) = records.split_at(records.len() / 2);
    std::thread::scope(|scope| {
        let helper = std::thread::Builder::new().spawn_scoped(scope, || closed_among(back)).ok()?;
        Some([closed_among(front)?, helper.join().ok()??].concat())
    })
}

fn closed_among(records: &[&[u8]]) -> Option<Vec<PathBuf>> {
    let mut closed = Vec::new();
    for record in records {
        let (known, path) = record.split_once_str(" ")?;
        let path = Path::new(OsStr::from_bytes(path));
        let found = path.symlink_metadata().ok();
        if version(found.as_ref()).as_bytes() != known {
            return None;
        }
        closed.extend(found.is_some_and(|found| is_closed(&found)).then(|| path.to_owned()));
    }
    Some(closed)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_remembered_listing_misses_neither_a_new_file_nor_a_new_mode() {
        let scratch = tempfile::tempdir().unwrap();
        let (top, memory) = (scratch.path().join("etc"), scratch.path().join("memory"));
        let set_mode = |path: &Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        let closed = || in_folders(std::slice::from_ref(&top), Some(&memory));
        let (old, new) = (top.join("old"), top.join("new"));
        fs::create_dir(&top).and_then(|()| fs::write(&old, "")).unwrap();
        set_mode(&top, 0o755);
        set_mode(&old, 0o644);
        while !memory.exists() {
            assert!(closed().is_empty());
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        set_mode(&old, 0o640);
        assert_eq!(closed(), std::slice::from_ref(&old));
        fs::write(&new, "").unwrap();
        set_mode(&new, 0o600);
        assert!(closed().contains(&new));
    }
}
