//! What a primary sends to replicas and to its AOF, and how a server replays it.

use std::rc::Rc;

use crate::node::{KeyIndex, Node, Stored};
use lock_core::engine::Offset;

#[derive(Clone, Debug)]
pub enum Entry {
    Apply(KeyIndex, Rc<[u8]>),
    Release(KeyIndex, &'static str),
    Delete(KeyIndex),
    Flush(Option<usize>),
    Swap,
    Grace(Rc<[u8]>),
    GetAck,
    Ping,
}

impl Entry {
    pub fn goes_to_aof(&self) -> bool {
        !matches!(self, Self::Grace(_) | Self::GetAck | Self::Ping)
    }

    pub fn apply(&self, node: &Node) {
        let (engine, per_db) = (&node.engine, node.keys_per_db());
        match *self {
            Self::Apply(key, ref change) => {
                node.command.set(Some((key, false)));
                engine.replay_change(node, node.name(key), change).expect("a change can be read");
            }
            Self::Release(key, token) => {
                node.command.set(Some((key, false)));
                engine.replay_release(node, node.name(key), token.as_bytes());
            }
            Self::Delete(key) => drop(node.unlink(key)),
            Self::Flush(db) => {
                let keys = node.keys.iter().enumerate().filter(|(key, _)| db.is_none_or(|db| db == key / per_db));
                keys.for_each(|(_, stored)| drop(stored.take()));
                engine.flushed(node, db.map(|db| db as i32));
            }
            Self::Swap => {
                (0..per_db).for_each(|key| node.keys[key].swap(&node.keys[key + per_db]));
                engine.swapped(node, [0, 1]);
            }
            Self::Grace(ref payload) => engine.replay_change(node, node.name(0), payload).expect("it can be read"),
            Self::GetAck | Self::Ping => {}
        }
        node.command.set(None);
    }
}

/// No two entries have the same id, so equal positions have equal histories.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub offset: Offset,
    pub id: u64,
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub keys: Vec<Option<Stored>>,
    pub position: Position,
}

#[derive(Default)]
pub struct Backlog {
    start: Position,
    entries: Vec<(Position, Entry)>,
}

impl Backlog {
    pub fn starting_at(start: Position) -> Self {
        Self { start, entries: Vec::new() }
    }

    pub fn end(&self) -> Position {
        self.entries.last().map_or(self.start, |(position, _)| *position)
    }

    pub fn push(&mut self, position: Position, entry: Entry) {
        assert_eq!(position.offset, self.end().offset + 1, "the stream has a gap");
        self.entries.push((position, entry));
    }

    /// What a partial resync from there sends, if one is possible.
    pub fn after(&self, position: Position) -> Option<&[(Position, Entry)]> {
        let (had, rest) = self.entries.split_at_checked((position.offset - self.start.offset).try_into().ok()?)?;
        (had.last().map_or(self.start, |(last, _)| *last) == position).then_some(rest)
    }
}
