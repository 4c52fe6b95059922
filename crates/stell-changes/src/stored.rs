//! Records on disk: a format number, then the value in postcard's encoding.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Result, error::At};

const FORMAT: u8 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Survives {
    /// The death of this process.
    Kill,
    PowerCut,
}

/// Replaces the record in one step.
pub fn save(path: &Path, value: &impl Serialize, survives: Survives) -> Result<()> {
    let write = || {
        let bytes = postcard::to_extend(value, vec![FORMAT]).map_err(io::Error::other)?;
        let draft = path.with_extension("draft");
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(&bytes)?;
        if survives == Survives::PowerCut {
            file.sync_data()?;
        }
        fs::rename(draft, path)?;
        match path.parent() {
            Some(folder) if survives == Survives::PowerCut => File::open(folder)?.sync_all(),
            _ => Ok(()),
        }
    };
    write().at("write", path)
}

/// Returns `None` where there is no such record.
pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let value = match fs::read(path).as_deref() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
        Ok([FORMAT, body @ ..]) => postcard::from_bytes(body).map_err(|_| io::Error::other("it is damaged")),
        Ok([format, ..]) if *format > FORMAT => Err(io::Error::other("a newer stell wrote it; upgrade stell")),
        Ok(_) => Err(io::Error::other("it is damaged")),
    };
    value.map(Some).at("read", path)
}

pub fn load_required<T: DeserializeOwned>(path: &Path) -> Result<T> {
    load(path)?.ok_or(io::ErrorKind::NotFound).at("read", path)
}
