//! One state of one path, wherever its content is kept.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom, Write},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
};

use bstr::BString;
use rustix::{
    fs::{OFlags, Timespec},
    io::Errno,
};
use serde::{Deserialize, Serialize};

use crate::{
    files::{self, READ},
    path,
    view::{Layer, Role},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    File,
    Link,
    Folder,
}

#[derive(Clone, Debug)]
pub struct Version {
    pub kind: Kind,
    /// Permission bits only: set-id bits never leave a run.
    pub mode: u32,
    pub size: u64,
    pub(crate) modified: Timespec,
    pub(crate) content: Content,
}

#[derive(Clone, Debug)]
pub(crate) enum Content {
    Entry { layer: Arc<Layer>, path: BString },
    Memory(Arc<[u8]>),
    Part { file: Arc<PathBuf>, offset: u64 },
}

enum Reader {
    File(io::Take<File>),
    Memory(Cursor<Arc<[u8]>>),
}

impl Version {
    pub(crate) fn in_memory(kind: Kind, mode: u32, bytes: Vec<u8>) -> Self {
        Self {
            kind,
            mode,
            size: bytes.len() as u64,
            modified: Timespec::default(),
            content: Content::Memory(bytes.into()),
        }
    }

    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// A file's bytes or a link's target, up to `most` bytes.
    pub fn read(&self, most: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size.min(most) as usize);
        self.reader()?.take(most).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Fails if the content is no longer as long as it was.
    pub(crate) fn copy_to(&self, target: &mut File) -> io::Result<()> {
        let copied = match self.reader()? {
            Reader::File(mut file) => io::copy(&mut file, target)?,
            Reader::Memory(bytes) => target.write_all(bytes.get_ref()).map(|()| bytes.get_ref().len() as u64)?,
        };
        if copied == self.size { Ok(()) } else { Err(io::Error::other("it changed while it was being read")) }
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        match self.reader()? {
            Reader::File(file) => file.get_ref().sync_data(),
            Reader::Memory(_) => Ok(()),
        }
    }

    /// Whether both are the very same file of one layer.
    pub(crate) fn is_same_entry(&self, other: &Self) -> bool {
        matches!((&self.content, &other.content), (Content::Entry { layer: a, path: p }, Content::Entry { layer: b, path: q }) if Arc::ptr_eq(a, b) && p == q)
    }

    pub(crate) fn has_content_of(&self, other: &Self) -> io::Result<bool> {
        if (self.kind, self.size) != (other.kind, other.size) {
            return Ok(false);
        }
        if self.is_same_entry(other) {
            return Ok(true);
        }
        let (mut left, mut right) = (self.reader()?, other.reader()?);
        let (mut left_chunk, mut right_chunk) = (Vec::new(), Vec::new());
        loop {
            for (reader, chunk) in [(&mut left, &mut left_chunk), (&mut right, &mut right_chunk)] {
                chunk.clear();
                chunk.reserve(self.size.min(1 << 17) as usize);
                reader.take(1 << 17).read_to_end(chunk)?;
            }
            if left_chunk != right_chunk || left_chunk.is_empty() {
                return Ok(left_chunk == right_chunk);
            }
        }
    }

    pub(crate) fn same(left: Option<&Self>, right: Option<&Self>) -> io::Result<bool> {
        match (left, right) {
            (Some(left), Some(right)) => Ok(left.mode == right.mode && left.has_content_of(right)?),
            _ => Ok(left.is_none() && right.is_none()),
        }
    }

    fn reader(&self) -> io::Result<Reader> {
        let memory = |bytes: Arc<[u8]>| Reader::Memory(Cursor::new(bytes));
        Ok(match (&self.content, self.kind) {
            (_, Kind::Folder) => memory(Arc::default()),
            (Content::Memory(bytes), _) => memory(bytes.clone()),
            (Content::Part { file, offset }, _) => {
                let mut file = File::open(&**file)?;
                file.seek(SeekFrom::Start(*offset))?;
                Reader::File(file.take(self.size))
            }
            (Content::Entry { layer, path }, Kind::File) => {
                Reader::File(File::from(open(layer, path)?).take(self.size))
            }
            (Content::Entry { layer, path }, Kind::Link) => {
                let (folder, name) = path::split(path);
                let folder = files::open_beneath(&layer.root, folder, OFlags::PATH)?;
                memory(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes().into())
            }
        })
    }
}

/// A run may leave a file that its owner cannot read.
fn open(layer: &Layer, path: &[u8]) -> io::Result<OwnedFd> {
    match files::open_beneath(&layer.root, path, READ) {
        Err(Errno::ACCESS) if layer.role != Role::Project => {
            let handle = files::open_beneath(&layer.root, path, OFlags::PATH)?;
            let mode = rustix::fs::fstat(&handle)?.st_mode;
            files::set_mode_through(&handle, mode | 0o400)?;
            let file = files::open_beneath(&layer.root, path, READ);
            files::set_mode_through(&handle, mode)?;
            Ok(file?)
        }
        other => Ok(other?),
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(buffer),
            Self::Memory(bytes) => bytes.read(buffer),
        }
    }
}
