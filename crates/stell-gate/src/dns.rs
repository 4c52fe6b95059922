//! The run's DNS. No question leaves the machine, so none can carry data out.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Mutex},
};

use hickory_proto::{
    op::{Message, MessageType, OpCode, ResponseCode},
    rr::{RData, Record, RecordType},
};
use stell_policy::Host;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
};

use crate::{Shared, locked};

const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 64, 0, 1).to_bits();
const MOST_NAMES: usize = 50_000;
const SECONDS_TO_LIVE: u32 = 5;
/// A run that looks up thousands of names is not helped by a list of them all.
const MOST_REPORTED: usize = 100;

/// Which address stands for which name.
#[derive(Default)]
pub struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    numbers: HashMap<Host, u32>,
    /// Each name, and whether it has been dialled.
    hosts: Vec<(Host, bool)>,
}

impl Names {
    fn address_of(&self, host: Host) -> Option<Ipv4Addr> {
        if host.is_localhost() || host.as_str().ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        let Table { numbers, hosts } = &mut *locked(&self.0);
        if !numbers.contains_key(&host) && hosts.len() < MOST_NAMES {
            numbers.insert(host.clone(), hosts.len() as u32);
            hosts.push((host.clone(), false));
        }
        numbers.get(&host).map(|number| Ipv4Addr::from_bits(FIRST_ADDRESS + number))
    }

    /// An address that was never given out is plain loopback.
    pub(crate) fn dialled(&self, address: IpAddr) -> Host {
        let IpAddr::V4(address) = address.to_canonical() else { return Host::localhost() };
        let mut table = locked(&self.0);
        let entry =
            address.to_bits().checked_sub(FIRST_ADDRESS).and_then(|number| table.hosts.get_mut(number as usize));
        entry.map_or_else(Host::localhost, |(host, was_dialled)| {
            *was_dialled = true;
            host.clone()
        })
    }

    pub(crate) fn never_dialled(&self) -> Vec<Host> {
        let table = locked(&self.0);
        table
            .hosts
            .iter()
            .filter(|(_, was_dialled)| !was_dialled)
            .map(|(host, _)| host.clone())
            .take(MOST_REPORTED)
            .collect()
    }

    /// Returns `None` for a packet that is no question.
    pub fn answer(&self, packet: &[u8]) -> Option<Vec<u8>> {
        let request =
            Message::from_vec(packet).ok().filter(|request| request.metadata.message_type == MessageType::Query)?;
        let question = request.queries.first()?;
        let mut reply = Message::response(request.metadata.id, OpCode::Query);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        match question.name.to_ascii().parse::<Host>() {
            Ok(host) if question.query_type == RecordType::A => match self.address_of(host) {
                Some(address) => drop(reply.add_answer(Record::from_rdata(
                    question.name.clone(),
                    SECONDS_TO_LIVE,
                    RData::A(address.into()),
                ))),
                None => reply.metadata.response_code = ResponseCode::ServFail,
            },
            Ok(_) if question.query_type != RecordType::PTR => {}
            _ => reply.metadata.response_code = ResponseCode::NXDomain,
        }
        reply.to_vec().ok()
    }
}

pub(crate) async fn serve_udp(shared: Arc<Shared>, socket: UdpSocket) {
    let mut packet = [0; 1500];
    loop {
        if let Ok((length, asker)) = socket.recv_from(&mut packet).await
            && let Some(reply) = packet.get(..length).and_then(|packet| shared.names.answer(packet))
        {
            shared.listen_on_new_ports();
            // A resolver that misses its answer asks again.
            let _ = socket.send_to(&reply, asker).await;
        }
    }
}

pub(crate) async fn serve_tcp(shared: Arc<Shared>, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let mut packet = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut packet).await?;
        let Some(reply) = shared.names.answer(&packet) else { return Ok(()) };
        shared.listen_on_new_ports();
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
}
