//! Lets the host listen and connect inside a running sandbox. A socket stays in the namespace that made it, so init
//! makes them and the host does the rest.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    sync::{Mutex, PoisonError},
};

use crate::{channel::Channel, inside};

pub struct Doorway(pub(crate) Mutex<Channel>);

impl Doorway {
    fn socket(&self, is_ipv6: bool) -> io::Result<OwnedFd> {
        let init = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        init.send(&is_ipv6, &[])?;
        init.receive::<()>()?
            .and_then(|((), mut sockets)| sockets.pop())
            .ok_or_else(|| io::Error::other("the sandbox made no socket"))
    }

    pub fn listen(&self, port: u16) -> io::Result<TcpListener> {
        inside::listen_everywhere(port, |is_ipv6| self.socket(is_ipv6)).map(Into::into)
    }

    /// Connects to a server of the run's, whichever localhost it took.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let connect = |address: IpAddr| {
            let socket = self.socket(address.is_ipv6())?;
            rustix::net::connect(&socket, &SocketAddr::new(address, port))?;
            Ok(socket.into())
        };
        connect(Ipv4Addr::LOCALHOST.into()).or_else(|_: io::Error| connect(Ipv6Addr::LOCALHOST.into()))
    }
}
