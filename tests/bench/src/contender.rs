//! Each way of taking and freeing a lock, as commands and the replies that mean success.

use lock_harness::{Server, text};

use crate::wire::{Reply, encode};

const COMPARE_AND_DELETE: &str =
    "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end return redis.call('DEL', KEYS[1])";

// A counter per owner in a hash, and a message when it is freed: Redisson's technique, in scripts of our own.
const ENTER: &str = "
    local mine = redis.call('EXISTS', KEYS[1]) == 0 or redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1
    if not mine then return redis.call('PTTL', KEYS[1]) end
    redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
    redis.call('PEXPIRE', KEYS[1], ARGV[2])
    return false";
const LEAVE: &str = "
    if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 0 then return 0 end
    if redis.call('HINCRBY', KEYS[1], ARGV[1], -1) > 0 then return 2 end
    redis.call('DEL', KEYS[1])
    redis.call('PUBLISH', KEYS[1], 'free')
    return 1";

/// For holds that must last through a measurement. It is the longest lease that the restart guard does not record.
pub const LEASE_MS: &str = "60000";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Floor,
    Lock,
    LockResendable,
    Native,
    Recipe,
    ReentrantLua,
    ListItem,
}

impl Kind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Floor => "SET NX + DEL (unsafe)",
            Self::Lock => "LOCK",
            Self::LockResendable => "LOCK with DEPTH and FENCE",
            Self::Native => "SET NX + native compare-and-delete",
            Self::Recipe => "SET NX + Lua",
            Self::ReentrantLua => "reentrant Lua (our scripts)",
            Self::ListItem => "BLPOP + RPUSH (unsafe)",
        }
    }
}

/// 20 bytes.
pub fn key(number: usize) -> String {
    format!("lock:{number:015}")
}

/// 36 bytes.
pub fn token(number: usize) -> String {
    format!("0b7e3c1a-52d4-4f6e-9a08-{number:012}")
}

/// What one server offers the contenders.
pub struct Commands {
    compare_and_delete: String,
    enter: String,
    leave: String,
    native: Option<&'static str>,
}

impl Commands {
    pub fn prepare(server: &Server) -> Self {
        let load = |script: &str| text(&server.conn().binary(&[b"SCRIPT", b"LOAD", script.as_bytes()]));
        let native = ["DELEX", "DELIFEQ"].into_iter().find(|name| server.has_command(name));
        Self { compare_and_delete: load(COMPARE_AND_DELETE), enter: load(ENTER), leave: load(LEAVE), native }
    }

    pub fn has(&self, kind: Kind) -> bool {
        kind != Kind::Native || self.native.is_some()
    }

    /// `options` go after an ACQUIRE's own arguments.
    pub fn acquire(&self, kind: Kind, out: &mut Vec<u8>, [key, token, lease_ms]: [&str; 3], options: &[&str]) {
        match kind {
            Kind::Floor | Kind::Native | Kind::Recipe => encode(out, &["SET", key, token, "NX", "PX", lease_ms]),
            Kind::Lock => encode(out, &[&["LOCK.ACQUIRE", key, token, lease_ms], options].concat()),
            Kind::LockResendable => {
                encode(out, &[&["LOCK.ACQUIRE", key, token, lease_ms, "DEPTH", "1"], options].concat())
            }
            Kind::ReentrantLua => encode(out, &["EVALSHA", &self.enter, "1", key, token, lease_ms]),
            Kind::ListItem => encode(out, &["BLPOP", key, "0"]),
        }
    }

    pub fn release(&self, kind: Kind, out: &mut Vec<u8>, key: &str, token: &str, grant: &Reply) {
        match (kind, grant) {
            (Kind::Floor, _) => encode(out, &["DEL", key]),
            (Kind::Native, _) if self.native == Some("DELEX") => encode(out, &["DELEX", key, "IFEQ", token]),
            (Kind::Native, _) => encode(out, &["DELIFEQ", key, token]),
            (Kind::Recipe, _) => encode(out, &["EVALSHA", &self.compare_and_delete, "1", key, token]),
            (Kind::LockResendable, Reply::Integer(fence)) => {
                encode(out, &["LOCK.RELEASE", key, token, "DEPTH", "0", "FENCE", &fence.to_string()]);
            }
            (Kind::Lock | Kind::LockResendable, _) => encode(out, &["LOCK.RELEASE", key, token]),
            (Kind::ReentrantLua, _) => encode(out, &["EVALSHA", &self.leave, "1", key, token]),
            (Kind::ListItem, _) => encode(out, &["RPUSH", key, token]),
        }
    }
}

/// Panics on a reply that is neither a grant nor this contender's way of saying "busy".
pub fn is_grant(kind: Kind, reply: &Reply) -> bool {
    match (kind, reply) {
        (Kind::Floor | Kind::Native | Kind::Recipe, Reply::Ok | Reply::Nil) => *reply == Reply::Ok,
        (Kind::ReentrantLua, Reply::Nil | Reply::Integer(_)) => *reply == Reply::Nil,
        (Kind::Lock | Kind::LockResendable, Reply::Integer(1..)) | (Kind::ListItem, Reply::List(2)) => true,
        _ => panic!("{kind:?} got {reply:?} for an acquire"),
    }
}

pub fn check_release(kind: Kind, reply: &Reply) {
    let expected = if matches!(kind, Kind::Lock | Kind::LockResendable) { 0 } else { 1 };
    assert_eq!(*reply, Reply::Integer(expected), "{kind:?}'s release");
}
