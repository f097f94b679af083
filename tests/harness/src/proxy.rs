use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// A TCP proxy to a server on loopback, which misbehaves on request.
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    links: Mutex<Vec<Arc<Link>>>,
    /// Words, each of which dooms the reply to the next request that contains it.
    traps: Mutex<Vec<String>>,
    dropped: AtomicUsize,
    is_black_hole: AtomicBool,
    is_closed: AtomicBool,
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    is_doomed: AtomicBool,
}

impl Link {
    fn cut(&self) {
        // Either may be closed already.
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let proxy = Self { port: listener.local_addr().expect("an address").port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst)) {
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    relay(&shared, Arc::new(Link { client, server, is_doomed: AtomicBool::new(false) }));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> redis::Client {
        redis::Client::open(self.url()).expect("a valid URL")
    }

    /// The next request that contains `word` reaches the server, and the connection is cut in place of its reply.
    pub fn drop_reply_to(&self, word: &str) {
        self.shared.traps.lock().expect("no relay panics").push(word.into());
    }

    pub fn dropped_replies(&self) -> usize {
        self.shared.dropped.load(SeqCst)
    }

    pub fn cut_connections(&self) {
        self.shared.links.lock().expect("no relay panics").drain(..).for_each(|link| link.cut());
    }

    /// Swallows all traffic, and leaves connections open. Ending it cuts them, since their streams have gaps.
    pub fn black_hole(&self, is_on: bool) {
        if !is_on {
            self.cut_connections();
        }
        self.shared.is_black_hole.store(is_on, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        self.cut_connections();
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(shared: &Arc<Shared>, link: Arc<Link>) {
    shared.links.lock().expect("no relay panics").push(link.clone());
    for is_request in [true, false] {
        let (shared, link) = (shared.clone(), link.clone());
        thread::spawn(move || {
            pump(&shared, &link, is_request);
            link.cut();
            shared.links.lock().expect("no relay panics").retain(|other| !Arc::ptr_eq(other, &link));
        });
    }
}

fn pump(shared: &Shared, link: &Link, is_request: bool) -> Option<()> {
    let (mut from, mut to) = if is_request { (&link.client, &link.server) } else { (&link.server, &link.client) };
    to.set_nodelay(true).ok()?;
    let (mut buffer, mut has_gap) = ([0; 16384], false);
    loop {
        let len = from.read(&mut buffer).ok().filter(|len| *len > 0)?;
        if shared.is_black_hole.load(SeqCst) {
            has_gap = true;
            continue;
        } else if has_gap {
            return None;
        } else if is_request {
            let (request, mut traps) = (String::from_utf8_lossy(&buffer[..len]), shared.traps.lock().ok()?);
            if let Some(at) = traps.iter().position(|word| request.contains(word)) {
                traps.remove(at);
                link.is_doomed.store(true, SeqCst);
            }
        } else if link.is_doomed.load(SeqCst) {
            shared.dropped.fetch_add(1, SeqCst);
            return None;
        }
        to.write_all(&buffer[..len]).ok()?;
    }
}
