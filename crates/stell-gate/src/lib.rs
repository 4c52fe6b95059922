//! The only network that a run has.
//!
//! DNS gives every name a loopback address of its own. The address that a connection dials therefore says which name
//! was meant, with no proxy variable, and a closed host can be refused in words. A name is resolved for real only
//! under a permit.
#![forbid(unsafe_code)]
#![deny(clippy::indexing_slicing, clippy::expect_used)]

mod authority;
mod body;
mod connection;
mod credentials;
mod dns;
mod forward;
mod inference;
mod json;
mod proxy;
mod reply;
mod scrub;
mod splice;
mod trust;
mod upstream;
mod vault;
mod websocket;

use std::{
    collections::BTreeSet,
    io,
    net::{TcpListener, TcpStream, UdpSocket},
    os::unix::net::UnixStream,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::Duration,
};

pub use authority::Authority;
pub use credentials::{Binding, PLACEHOLDER_PREFIX};
pub use dns::Names;
pub use inference::inspect;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use stell_policy::{Network, Refusal, Target};
use tokio::sync::Semaphore;
pub use trust::TrustStore;
pub use vault::Login;

const MOST_CONNECTIONS: usize = 1024;
/// Each may hold 64 MiB.
const MOST_INSPECTIONS: usize = 8;

/// What the gate did. No event holds a header, a query or a body.
#[derive(Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub enum Event {
    /// `status` is missing if the client left before the reply.
    Request {
        method: String,
        target: Target,
        path: String,
        status: Option<u16>,
    },
    /// Bytes passed unread.
    Connection {
        target: Target,
    },
    /// `routine` marks what a client tries at every start and does without.
    Refused {
        #[serde(flatten)]
        refusal: Refusal,
        routine: bool,
    },
    Failed {
        target: Target,
        error: String,
    },
}

impl Event {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Request { .. } => "request",
            Self::Connection { .. } => "connection",
            Self::Refused { .. } => "refused",
            Self::Failed { .. } => "failed",
        }
    }
}

pub struct Config {
    /// Asked at every request, so that a grant counts at once.
    pub network: Box<dyn Fn() -> Arc<Network> + Send + Sync>,
    pub bindings: Vec<Binding>,
    pub login: Option<Login>,
    pub authority: Authority,
    /// May block, which slows the run's requests down instead of losing their record.
    pub record: Box<dyn Fn(Event) + Send + Sync>,
}

pub struct Sockets {
    pub dns_udp: UdpSocket,
    pub dns_tcp: TcpListener,
    pub ports: Vec<TcpListener>,
    /// On the host, each with the run's port that it stands for.
    pub published: Vec<(TcpListener, u16)>,
    pub inside: Arc<dyn Inside>,
}

/// The run's own loopback.
pub trait Inside: Send + Sync {
    fn listen(&self, port: u16) -> io::Result<TcpListener>;
    fn connect(&self, port: u16) -> io::Result<TcpStream>;
}

struct Shared {
    network: Box<dyn Fn() -> Arc<Network> + Send + Sync>,
    record: Box<dyn Fn(Event) + Send + Sync>,
    authority: Authority,
    vault: vault::Vault,
    names: Names,
    upstreams: upstream::Upstreams,
    inside: Arc<dyn Inside>,
    ports: Mutex<BTreeSet<u16>>,
    connections: Arc<Semaphore>,
    inspections: Semaphore,
}

impl Shared {
    fn network(&self) -> Arc<Network> {
        (self.network)()
    }

    /// A port may have been granted since the run began. A lookup always comes before its first connection.
    fn listen_on_new_ports(self: &Arc<Self>) {
        let mut known = locked(&self.ports);
        for port in self.network().ports().into_iter().filter(|port| known.insert(*port)) {
            if let Err(error) =
                self.inside.listen(port).and_then(|listener| connection::accept(self, listener, connection::serve))
            {
                let reason = format!("the gate cannot listen there: {error}");
                self.record_refusal(Refusal::new(
                    format!("port {port}"),
                    "gate.port",
                    reason,
                    "start the run again, so that the gate takes the port first",
                ));
            }
        }
    }

    fn record(&self, event: Event) {
        (self.record)(event);
    }

    fn record_refusal(&self, refusal: Refusal) {
        self.record(Event::Refused { refusal, routine: false });
    }
}

/// No code that holds one of the gate's locks leaves its value half-changed.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but aws-lc takes 20 ms to seed its first key")]
fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub struct Gate {
    stop: UnixStream,
    thread: JoinHandle<io::Result<()>>,
}

impl Gate {
    pub fn start(config: Config, sockets: Sockets) -> io::Result<Self> {
        let (stop, stopped) = UnixStream::pair()?;
        Ok(Self { stop, thread: thread::Builder::new().name("gate".into()).spawn(|| serve(config, sockets, stopped))? })
    }

    /// Returns once every event has been handed over.
    pub fn stop(self) -> io::Result<()> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the gate panicked")))
    }
}

fn serve(config: Config, sockets: Sockets, stopped: UnixStream) -> io::Result<()> {
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files })?;
    let (
        Config { network, bindings, login, authority, record },
        Sockets { dns_udp, dns_tcp, ports, published, inside },
    ) = (config, sockets);
    let shared = Arc::new(Shared {
        network,
        record,
        authority,
        vault: vault::Vault::new(bindings.into_iter().chain(proxy::Proxy::login()).collect(), login)?,
        names: Names::default(),
        upstreams: upstream::Upstreams::default(),
        inside,
        ports: Mutex::new(ports.iter().filter_map(|listener| Some(listener.local_addr().ok()?.port())).collect()),
        connections: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
        inspections: Semaphore::new(MOST_INSPECTIONS),
    });
    // The run's own programs need the processors more than the gate does.
    let workers = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2).min(4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let outcome = runtime.block_on(async {
        dns_udp.set_nonblocking(true)?;
        tokio::spawn(dns::serve_udp(shared.clone(), dns_udp.try_into()?));
        connection::accept(&shared, dns_tcp, dns::serve_tcp)?;
        ports.into_iter().try_for_each(|listener| connection::accept(&shared, listener, connection::serve))?;
        for (listener, port) in published {
            connection::accept(&shared, listener, move |shared, visitor| {
                connection::serve_published(shared, visitor, port)
            })?;
        }
        stopped.set_nonblocking(true)?;
        tokio::net::UnixStream::from_std(stopped)?.readable().await
    });
    // A lookup in the system's resolver cannot be cancelled, and is not worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(200));
    // Nothing listens on other ports, so a name that was looked up and never dialled is all that shows of those tries.
    for host in shared.names.never_dialled() {
        let reason = "it was looked up, and if it was dialled, then on a port that is closed";
        shared.record_refusal(Refusal::new(&host, "network.allow", reason, format!("run with --allow {host}:PORT")));
    }
    outcome
}
