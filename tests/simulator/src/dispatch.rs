//! From a command line to its reply, by the module's parser and engine, as the host does it.

use crate::node::{KeyIndex, Node};
use lock_core::command::parse::{self, Sender};
use lock_core::command::{Error, reply, table};
use lock_core::engine::{Failure, Outcome};
use lock_core::lock::Connection;

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub connection: Connection,
    pub is_in_multi: bool,
}

impl Sender for Caller {
    fn blockable(&self) -> Option<Connection> {
        (!self.is_in_multi).then_some(self.connection)
    }

    fn tieable(&self) -> Option<Connection> {
        Some(self.connection)
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Number(i64),
    Nil,
    Ok,
    /// With the call's handle.
    Blocked(usize),
    Error(Error),
}

/// `line` is a command without its `LOCK.` and its key, such as `RELEASE alice DEPTH 0`.
pub fn run(node: &Node, caller: Caller, key: KeyIndex, line: &str) -> Reply {
    node.command.set(Some((key, caller.is_in_multi)));
    node.waiting_connection.set(caller.blockable());
    let reply = dispatch(node, caller, key, line).unwrap_or_else(Reply::Error);
    node.command.set(None);
    node.waiting_connection.set(None);
    reply
}

fn dispatch(node: &Node, caller: Caller, key: KeyIndex, line: &str) -> Result<Reply, Error> {
    let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
    let mut args = rest.split_ascii_whitespace().map(str::as_bytes);
    let (engine, name, settings) = (&node.engine, node.name(key), &node.settings);
    let reply_of = |outcome| match outcome {
        Outcome::Number(number) => Reply::Number(number),
        Outcome::Nil => Reply::Nil,
        Outcome::Later => Reply::Blocked(node.last_handle.get()),
        Outcome::InMailbox(_) => unreachable!("no client has a mailbox"),
    };
    Ok(match verb {
        "ACQUIRE" => match engine.acquire(node, name, &parse::acquire(args, settings, &caller)?) {
            Ok(outcome) => reply_of(outcome),
            Err(Failure::Refused(refusal)) => return Err(refusal.into()),
            Err(Failure::Deadlock(deadlock)) => return Err(Error::deadlock(name.key, &deadlock)),
        },
        "RELEASE" => Reply::Number(engine.release(node, name, &parse::release(args, settings)?)?.into()),
        "RENEW" => reply_of(engine.renew(node, name, &parse::renew(args, settings, &caller)?)?),
        "CANCEL" => Reply::Number(engine.cancel(node, name, parse::token(&mut args)?)?.into()),
        "HELD" => Reply::Number(engine.held(node, name, parse::token(&mut args)?)?.into()),
        "DOWNGRADE" => {
            let (token, fence) = parse::downgrade(args)?;
            engine.downgrade(node, name, token, fence).map(|()| Reply::Ok)?
        }
        "CALL" => engine.guard(node, name, parse::token(&mut args)?, parse::fence(&mut args)?).map(|()| Reply::Ok)?,
        // Of these two, the number of holders and the longest queue.
        "INFO" => {
            let count = parse::count(args, &table::INFO)?;
            Reply::Number(
                engine.inspect(node, name, |view| reply::info(view, count).map(|_| view.occupancy().holds))? as i64
            )
        }
        "TOP" => {
            let mut most = 0;
            engine.top(node, name.db, 2, |locks| most = locks.first().map_or(0, |first| first.waiters.0))?;
            Reply::Number(most as i64)
        }
        _ => unreachable!("{verb} is no command"),
    })
}
