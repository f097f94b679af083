//! Just enough RESP to load a server from one core, which a general client cannot.

use std::io::{Read, Write};
use std::net::TcpStream;

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Ok,
    Nil,
    Integer(i64),
    Text,
    /// An array or a map, with its length.
    List(usize),
    /// A pub/sub message.
    Push,
}

pub fn encode(out: &mut Vec<u8>, arguments: &[&str]) {
    write!(out, "*{}\r\n", arguments.len()).expect("a vector grows");
    for argument in arguments {
        write!(out, "${}\r\n{argument}\r\n", argument.len()).expect("a vector grows");
    }
}

/// Takes one reply off the front, if it is all there. An error reply ends the benchmark.
pub fn decode(input: &mut &[u8]) -> Option<Reply> {
    let end = input.windows(2).position(|pair| pair == b"\r\n")?;
    let (kind, line, mut rest) = (input[0], &input[1..end], &input[end + 2..]);
    let number = || str::from_utf8(line).ok().and_then(|line| line.parse::<i64>().ok()).expect("a number");
    let reply = match kind {
        b'+' => Reply::Ok,
        b':' => Reply::Integer(number()),
        b'_' => Reply::Nil,
        b'$' | b'*' if number() < 0 => Reply::Nil,
        b'$' => {
            rest = rest.get(number() as usize + 2..)?;
            Reply::Text
        }
        b'*' | b'%' | b'>' => {
            for _ in 0..number() * if kind == b'%' { 2 } else { 1 } {
                decode(&mut rest)?;
            }
            if kind == b'>' { Reply::Push } else { Reply::List(number() as usize) }
        }
        _ => panic!("the server replied {}", line.escape_ascii()),
    };
    *input = rest;
    Some(reply)
}

/// Replies as they arrive from a socket.
#[derive(Default)]
pub struct Inbox(Vec<u8>);

impl Inbox {
    pub fn take(&mut self, bytes: &[u8], replies: &mut Vec<Reply>) {
        self.0.extend_from_slice(bytes);
        let mut rest = &self.0[..];
        replies.extend(std::iter::from_fn(|| decode(&mut rest)));
        let used = self.0.len() - rest.len();
        self.0.drain(..used);
    }
}

/// A blocking connection.
pub struct Wire {
    pub stream: TcpStream,
    pub out: Vec<u8>,
    inbox: Inbox,
}

impl Wire {
    pub fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).expect("the server takes a connection");
        stream.set_nodelay(true).expect("a TCP socket");
        Self { stream, out: Vec::new(), inbox: Inbox::default() }
    }

    /// Sends what has been put in `out`, and waits for that many replies.
    pub fn exchange(&mut self, count: usize) -> Vec<Reply> {
        self.stream.write_all(&self.out).expect("the server takes commands");
        self.out.clear();
        let (mut replies, mut buffer) = (Vec::with_capacity(count), [0; 8192]);
        while replies.len() < count {
            let len = self.stream.read(&mut buffer).ok().filter(|len| *len > 0).expect("the server replies");
            self.inbox.take(&buffer[..len], &mut replies);
        }
        replies
    }

    /// Sends one command whose reply may have megabytes. A PING marks the end, so that the reply is decoded only once.
    pub fn exchange_large(&mut self) -> Reply {
        encode(&mut self.out, &["PING"]);
        self.stream.write_all(&self.out).expect("the server takes commands");
        self.out.clear();
        let (mut bytes, mut buffer) = (Vec::new(), [0; 65536]);
        while !bytes.ends_with(b"+PONG\r\n") {
            let len = self.stream.read(&mut buffer).ok().filter(|len| *len > 0).expect("the server replies");
            bytes.extend_from_slice(&buffer[..len]);
        }
        decode(&mut &bytes[..]).expect("a whole reply")
    }

    pub fn call(&mut self, arguments: &[&str]) -> Reply {
        encode(&mut self.out, arguments);
        self.exchange(1).remove(0)
    }
}
