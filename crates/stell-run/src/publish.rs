//! `--publish`: a run's servers, on a loopback address of the run's own. Browsers share cookies between the ports of
//! one address, so a port of localhost would hand the run those of every other local server.

use std::{
    io,
    net::{Ipv4Addr, TcpListener},
};

use crate::{Error, Result, error::Doing};

/// `taken` are the ports on which the gate listens inside.
pub fn listen(ports: &[u16], taken: &[u16]) -> Result<Vec<(TcpListener, u16)>> {
    if let Some(port) = ports.iter().find(|port| taken.contains(port)) {
        return Err(Error::Refused(format!(
            "port {port} cannot be published, because the gate listens on it inside the run"
        )));
    }
    let address = Ipv4Addr::new(127, fastrand::u8(128..255), fastrand::u8(..), fastrand::u8(1..255));
    let listen = |port: u16| match TcpListener::bind((address, port)) {
        // A server of the host's has that port on every address.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => TcpListener::bind((address, 0)),
        other => other,
    };
    ports.iter().map(|&port| Ok((listen(port).doing(format_args!("publish port {port}"))?, port))).collect()
}
