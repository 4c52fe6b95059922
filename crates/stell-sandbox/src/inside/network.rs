//! Loopback, and the listeners that are all the network a run has.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::{AsFd, OwnedFd},
};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::{Failure, Layer, channel::Channel, failure::During, sys};

/// Where resolvers look when nothing tells them otherwise.
const DNS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 53);
/// With only 127.0.0.1 or ::1, glibc takes that family for absent and resolves nothing under AI_ADDRCONFIG.
const SECOND_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const SECOND_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);

/// Brings loopback up and returns the DNS sockets, UDP first.
pub fn raise() -> Result<[OwnedFd; 2], Failure> {
    let socket = net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None);
    // This is the first step that needs a capability, and AppArmor withholds those from a restricted namespace.
    socket
        .map_err(io::Error::from)
        .and_then(|socket| sys::raise_loopback(socket.as_fd(), SECOND_ADDRESS))
        .during(Layer::Namespaces, "bring up loopback")?;
    // It fails only where there is no IPv6.
    let _ = new_socket(true).and_then(|socket| sys::add_ipv6_to_loopback(socket.as_fd(), SECOND_IPV6_ADDRESS));
    let udp = UdpSocket::bind(DNS).during(Layer::Network, "listen for DNS")?;
    Ok([
        udp.into(),
        new_socket(false).and_then(|socket| listen_at(socket, DNS.into())).during(Layer::Network, "listen for DNS")?,
    ])
}

pub fn listen(ports: &[u16]) -> Result<Vec<OwnedFd>, Failure> {
    let on_port =
        |&port: &u16| listen_everywhere(port, new_socket).during(Layer::Network, format_args!("listen on port {port}"));
    ports.iter().map(on_port).collect()
}

/// Listens on every address, since the address that was dialled tells the gate which name was meant.
pub fn listen_everywhere(port: u16, new_socket: impl Fn(bool) -> io::Result<OwnedFd>) -> io::Result<OwnedFd> {
    let both = new_socket(true).and_then(|socket| listen_at(socket, (Ipv6Addr::UNSPECIFIED, port).into()));
    both.or_else(|_| listen_at(new_socket(false)?, (Ipv4Addr::UNSPECIFIED, port).into()))
}

fn new_socket(is_ipv6: bool) -> io::Result<OwnedFd> {
    let family = if is_ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?)
}

fn listen_at(socket: OwnedFd, address: SocketAddr) -> io::Result<OwnedFd> {
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    net::bind(&socket, &address)?;
    net::listen(&socket, 1024)?;
    Ok(socket)
}

/// Answers one order of a [`crate::Doorway`]. Returns `None` once there will be no more.
pub fn make_socket(orders: &Channel) -> Option<()> {
    let (is_ipv6, _) = orders.receive().ok()??;
    orders.send(&(), new_socket(is_ipv6).ok().as_ref().map(AsFd::as_fd).as_slice()).ok()
}
