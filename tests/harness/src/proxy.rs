use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;
use std::{iter, thread};

use redis::{Parser, Value};

use crate::text;

/// A TCP proxy to a server on loopback, which misbehaves on request. It looks for words within one read, which holds
/// whole commands and replies unless they are many kilobytes long.
pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Requests,
    Replies,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    server_port: u16,
    links: Vec<Arc<Link>>,
    /// Each is sprung by the next request that contains its word.
    traps: Vec<(String, Trap)>,
    dropped: usize,
    flows: [Flow; 2],
    /// Each link that has sent something since recording began, and what.
    recording: Option<Vec<(Arc<Link>, Vec<u8>)>>,
    reply_delay: Duration,
    is_black_hole: bool,
    is_refusing: bool,
    is_closed: bool,
}

#[derive(Default)]
struct Flow {
    is_stalled: bool,
    /// How many links have data that a stall keeps back.
    kept_back: usize,
    rewrites: Arc<Vec<(String, String)>>,
}

enum Trap {
    DropReply,
    Stall(Direction),
}

struct Link {
    client: TcpStream,
    server: TcpStream,
    is_doomed: AtomicBool,
    is_stalled: [AtomicBool; 2],
}

impl Link {
    fn cut(&self) {
        // Either may be closed already.
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no relay panics")
    }
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let proxy = Self { port: listener.local_addr().expect("an address").port(), shared: Arc::default() };
        proxy.point_at(server_port);
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            let clients = listener.incoming().flatten().take_while(|_| !shared.state().is_closed);
            for client in clients.filter(|_| !shared.state().is_refusing) {
                let server_port = shared.state().server_port;
                if let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) {
                    let link = Link { client, server, is_doomed: false.into(), is_stalled: Default::default() };
                    relay(&shared, Arc::new(link));
                }
            }
        });
        proxy
    }

    /// For new connections, as when a host name moves. The present ones stay with their server.
    pub fn point_at(&self, server_port: u16) {
        self.shared.state().server_port = server_port;
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn client(&self) -> redis::Client {
        redis::Client::open(self.url()).expect("a valid URL")
    }

    /// The next request that contains `word` reaches the server, and the connection is cut in place of its reply.
    pub fn drop_reply_to(&self, word: &str) {
        self.shared.state().traps.push((word.into(), Trap::DropReply));
    }

    pub fn dropped_replies(&self) -> usize {
        self.shared.state().dropped
    }

    pub fn connections(&self) -> usize {
        self.shared.state().links.len()
    }

    /// The open connections that have sent this word since `record`.
    pub fn connections_that_sent(&self, word: &str) -> usize {
        let state = self.shared.state();
        let is_open = |link| state.links.iter().any(|open| Arc::ptr_eq(open, link));
        let recording = state.recording.as_ref().expect("a recording was started");
        recording.iter().filter(|(link, bytes)| is_open(link) && String::from_utf8_lossy(bytes).contains(word)).count()
    }

    pub fn cut_connections(&self) {
        self.shared.state().links.drain(..).for_each(|link| link.cut());
    }

    /// Closes new connections at once, and leaves the present ones alone.
    pub fn refuse_connections(&self, is_on: bool) {
        self.shared.state().is_refusing = is_on;
    }

    /// Swallows all traffic, and leaves connections open. Ending it cuts them, since their streams have gaps.
    pub fn black_hole(&self, is_on: bool) {
        if !is_on {
            self.cut_connections();
        }
        self.shared.state().is_black_hole = is_on;
    }

    /// Adds this to each round trip; up to twice this for a reply that is right behind another.
    pub fn delay_replies(&self, delay: Duration) {
        self.shared.state().reply_delay = delay;
    }

    /// Keeps all traffic in this direction back until `resume`.
    pub fn stall(&self, direction: Direction) {
        self.shared.state().flows[direction as usize].is_stalled = true;
    }

    /// Stalls one connection: the next to send a request that contains `word`, from that request or its reply on.
    pub fn stall_at(&self, word: &str, direction: Direction) {
        self.shared.state().traps.push((word.into(), Trap::Stall(direction)));
    }

    /// Whether a stall is keeping something back now.
    pub fn keeps_back(&self, direction: Direction) -> bool {
        self.shared.state().flows[direction as usize].kept_back > 0
    }

    /// Ends every stall in this direction.
    pub fn resume(&self, direction: Direction) {
        let mut state = self.shared.state();
        state.flows[direction as usize].is_stalled = false;
        state.links.iter().for_each(|link| link.is_stalled[direction as usize].store(false, SeqCst));
        self.shared.resumed.notify_all();
    }

    /// From now on. The caller keeps the protocol's lengths right.
    pub fn rewrite(&self, direction: Direction, from: &str, to: &str) {
        Arc::make_mut(&mut self.shared.state().flows[direction as usize].rewrites).push((from.into(), to.into()));
    }

    /// Starts a new recording, at a moment when no command is half sent.
    pub fn record(&self) {
        self.shared.state().recording = Some(Vec::new());
    }

    /// The commands since `record`, one connection after another, as words.
    pub fn recorded(&self) -> Vec<Vec<String>> {
        let recording = self.shared.state().recording.clone().expect("a recording was started");
        let mut commands = Vec::new();
        for (_, bytes) in recording {
            let (mut parser, mut rest) = (Parser::new(), &bytes[..]);
            let values = iter::from_fn(|| parser.parse_value(&mut rest).ok());
            commands.extend(values.flat_map(Value::into_sequence).map(|words| words.iter().map(text).collect()));
        }
        commands
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().is_closed = true;
        self.cut_connections();
        self.shared.resumed.notify_all();
        // Wakes the listener, so that it sees the flag.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(shared: &Arc<Shared>, link: Arc<Link>) {
    let mut state = shared.state();
    // Refusing may have begun while it connected, and a cut that followed did not find this link.
    if state.is_refusing {
        return;
    }
    state.links.push(link.clone());
    drop(state);
    for direction in [Direction::Requests, Direction::Replies] {
        let (shared, link) = (shared.clone(), link.clone());
        thread::spawn(move || {
            pump(&shared, &link, direction);
            link.cut();
            link.is_stalled.iter().for_each(|is_stalled| is_stalled.store(false, SeqCst));
            shared.state().links.retain(|other| !Arc::ptr_eq(other, &link));
            shared.resumed.notify_all();
        });
    }
}

fn pump(shared: &Shared, link: &Arc<Link>, direction: Direction) -> Option<()> {
    let (is_request, way) = (direction == Direction::Requests, direction as usize);
    let (mut from, mut to) = if is_request { (&link.client, &link.server) } else { (&link.server, &link.client) };
    to.set_nodelay(true).ok()?;
    let (mut buffer, mut has_gap) = (vec![0; 1 << 16], false);
    loop {
        let len = from.read(&mut buffer).ok().filter(|len| *len > 0)?;
        let mut state = shared.state();
        if state.is_black_hole {
            has_gap = true;
            continue;
        } else if has_gap {
            return None;
        } else if is_request {
            state.note_request(link, &buffer[..len]);
        } else if link.is_doomed.load(SeqCst) {
            state.dropped += 1;
            return None;
        }
        let is_stalled =
            |state: &mut State| !state.is_closed && (state.flows[way].is_stalled || link.is_stalled[way].load(SeqCst));
        state.flows[way].kept_back += 1;
        state = shared.resumed.wait_while(state, is_stalled).ok()?;
        state.flows[way].kept_back -= 1;
        let (rewrites, delay) = (state.flows[way].rewrites.clone(), state.reply_delay);
        drop(state);
        if !is_request {
            thread::sleep(delay);
        }
        to.write_all(&rewritten(&buffer[..len], &rewrites)).ok()?;
    }
}

impl State {
    fn note_request(&mut self, link: &Arc<Link>, request: &[u8]) {
        if let Some(recording) = &mut self.recording {
            match recording.iter_mut().find(|(other, _)| Arc::ptr_eq(other, link)) {
                Some((_, bytes)) => bytes.extend(request),
                None => recording.push((link.clone(), request.to_vec())),
            }
        }
        if let Some(at) = self.traps.iter().position(|(word, _)| String::from_utf8_lossy(request).contains(word)) {
            match self.traps.remove(at).1 {
                Trap::DropReply => link.is_doomed.store(true, SeqCst),
                Trap::Stall(direction) => link.is_stalled[direction as usize].store(true, SeqCst),
            }
        }
    }
}

/// Only text is rewritten.
fn rewritten(bytes: &[u8], rewrites: &[(String, String)]) -> Vec<u8> {
    let Ok(text) = str::from_utf8(bytes) else { return bytes.to_vec() };
    let found = rewrites.iter().filter(|(from, _)| text.contains(from));
    found.fold(text.to_owned(), |text, (from, to)| text.replace(from, to)).into_bytes()
}
