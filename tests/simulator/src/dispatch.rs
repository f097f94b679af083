//! From a command line to its reply, by the module's parser and engine, as the host does it.

use crate::node::{KeyIndex, Node};
use lock_core::command::parse::{self, Sender};
use lock_core::command::{Error, reply, table};
use lock_core::engine::Failure;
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
    /// On its connection or in a box, with the call's handle.
    Blocked(usize),
    /// It is a copy of a call in its box.
    Joined,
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
    Ok(match verb {
        "ACQUIRE" => {
            let request = parse::acquire(args, settings, &caller)?;
            node.call(request.mailbox, ("ACQUIRE", key, request.token), || {
                engine.acquire(node, name, &request).map_err(|failure| match failure {
                    Failure::Refused(refusal) => refusal.into(),
                    Failure::Deadlock(deadlock) => Error::deadlock(name.key, &deadlock),
                })
            })?
        }
        "RELEASE" => Reply::Number(engine.release(node, name, &parse::release(args, settings)?)?.into()),
        "RENEW" => {
            let request = parse::renew(args, settings, &caller)?;
            node.call(request.mailbox, ("RENEW", key, request.token), || Ok(engine.renew(node, name, &request)?))?
        }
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
