use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;

/// Hosts that can be cut off from each other, with no need for root.
///
/// Each has a loopback address of its own, which its server announces and connects from. A proxy there relays to the
/// same port of 127.0.0.1, where the server listens, and where no cut applies.
#[derive(Default)]
pub struct Network(Arc<Shared>);

#[derive(Clone, Copy, PartialEq)]
pub enum Host {
    Node(usize),
    /// Everything that is not a node.
    Clients,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    listeners: Vec<SocketAddr>,
    links: Vec<Arc<Link>>,
    sides: [Vec<IpAddr>; 2],
    is_closed: bool,
}

struct Link {
    ends: [IpAddr; 2],
    sockets: [TcpStream; 2],
}

impl Host {
    pub fn address(self) -> IpAddr {
        match self {
            Self::Node(index) => Ipv4Addr::new(127, 0, 0, 10 + index as u8).into(),
            Self::Clients => Ipv4Addr::LOCALHOST.into(),
        }
    }

    /// For a server on this host.
    pub(crate) fn config(self) -> String {
        let address = self.address();
        format!("bind-source-addr {address}\nreplica-announce-ip {address}\ncluster-announce-ip {address}\n")
    }
}

impl Network {
    pub(crate) fn expose(&self, host: Host, port: u16) {
        let (address, shared) = (SocketAddr::new(host.address(), port), self.0.clone());
        let listener = TcpListener::bind(address).unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        shared.state().listeners.push(address);
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !shared.state().is_closed) {
                let shared = shared.clone();
                thread::spawn(move || shared.relay(caller, address));
            }
        });
    }

    /// Nothing passes between the two sides, not even the end of a connection.
    pub fn cut(&self, one: &[Host], other: &[Host]) {
        self.0.state().sides = [one, other].map(|side| side.iter().map(|host| host.address()).collect());
        self.0.changed.notify_all();
    }

    /// What was kept back arrives, as TCP would resend it.
    pub fn heal(&self) {
        self.cut(&[], &[]);
    }

    /// Ends the host's connections. What a cut has kept back of them is lost.
    pub fn disconnect(&self, host: Host) {
        self.0.state().links.iter().filter(|link| link.ends.contains(&host.address())).for_each(|link| link.close());
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.heal();
        let mut state = self.0.state();
        state.is_closed = true;
        state.links.iter().for_each(|link| link.close());
        // Wakes the listeners, so that they see the flag.
        state.listeners.iter().for_each(|address| _ = TcpStream::connect(address));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no relay panics")
    }

    fn wait_while_cut(&self, ends: [IpAddr; 2]) {
        drop(self.changed.wait_while(self.state(), |state| state.separates(ends)));
    }

    fn relay(&self, caller: TcpStream, callee: SocketAddr) -> Option<()> {
        let ends = [caller.peer_addr().ok()?.ip(), callee.ip()];
        // The kernel has accepted what a real cut would have left unanswered, so none of it may ever arrive.
        if self.state().separates(ends) {
            self.wait_while_cut(ends);
            return None;
        }
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, callee.port())).ok()?;
        let link = Arc::new(Link { ends, sockets: [caller, server] });
        self.state().links.push(link.clone());
        let pump_and_close = |from| {
            self.pump(&link, from);
            link.close();
        };
        thread::scope(|scope| {
            scope.spawn(|| pump_and_close(0));
            pump_and_close(1);
        });
        self.state().links.retain(|other| !Arc::ptr_eq(other, &link));
        Some(())
    }

    fn pump(&self, link: &Link, from: usize) -> Option<()> {
        let (mut from, mut to, mut buffer) = (&link.sockets[from], &link.sockets[1 - from], vec![0; 1 << 14]);
        to.set_nodelay(true).ok()?;
        loop {
            let len = from.read(&mut buffer).ok().filter(|len| *len > 0);
            self.wait_while_cut(link.ends);
            to.write_all(&buffer[..len?]).ok()?;
        }
    }
}

impl State {
    fn separates(&self, [a, b]: [IpAddr; 2]) -> bool {
        let [one, other] = &self.sides;
        one.contains(&a) && other.contains(&b) || one.contains(&b) && other.contains(&a)
    }
}

impl Link {
    fn close(&self) {
        // Either may be closed already.
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}
