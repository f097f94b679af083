//! The one table of commands. Registration, COMMAND DOCS and option parsing all read it.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Acquire,
    Release,
    Renew,
    Cancel,
    Held,
    Info,
    Token,
    Downgrade,
    Call,
    Apply,
    Top,
    Poll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positional {
    Key(&'static str, Access),
    Bytes(&'static str),
    Integer(&'static str),
    /// Any number of further arguments.
    Rest(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keyword {
    Depth,
    Fence,
    Block,
    KeepPlace,
    AutoRenew,
    AutoRelease,
    MaxHold,
    Shared,
    Limit,
    Notify,
    Holding,
    Permits,
    MinHold,
    Replicas,
    Mailbox,
    Count,
}

/// What follows a keyword, with its name in COMMAND DOCS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Nothing,
    Integer(&'static str),
    Bytes(&'static str),
    /// The keyword may be given many times.
    EachBytes(&'static str),
    /// Two integers, with `OF` between them.
    Share(&'static str, &'static str),
    TwoBytes(&'static str, &'static str),
}

impl Keyword {
    pub const COUNT: usize = Self::Count as usize + 1;

    pub fn word(self) -> &'static str {
        match self {
            Self::Depth => "DEPTH",
            Self::Fence => "FENCE",
            Self::Block => "BLOCK",
            Self::KeepPlace => "KEEPPLACE",
            Self::AutoRenew => "AUTORENEW",
            Self::AutoRelease => "AUTORELEASE",
            Self::MaxHold => "MAXHOLD",
            Self::Shared => "SHARED",
            Self::Limit => "LIMIT",
            Self::Notify => "NOTIFY",
            Self::Holding => "HOLDING",
            Self::Permits => "PERMITS",
            Self::MinHold => "MINHOLD",
            Self::Replicas => "REPLICAS",
            Self::Mailbox => "MAILBOX",
            Self::Count => "COUNT",
        }
    }

    pub fn value(self) -> Value {
        match self {
            Self::Depth => Value::Integer("depth"),
            Self::Fence => Value::Integer("fence"),
            Self::Block => Value::Integer("block-ms"),
            Self::KeepPlace => Value::Integer("keep-ms"),
            Self::MaxHold => Value::Integer("max-ms"),
            Self::MinHold => Value::Integer("min-ms"),
            Self::Limit => Value::Integer("holders"),
            Self::Replicas => Value::Integer("replicas"),
            Self::Count => Value::Integer("count"),
            Self::Notify => Value::Bytes("name"),
            Self::Mailbox => Value::TwoBytes("name", "id"),
            Self::Holding => Value::EachBytes("held-token"),
            Self::Permits => Value::Share("weight", "total"),
            Self::AutoRenew | Self::AutoRelease | Self::Shared => Value::Nothing,
        }
    }
}

pub struct Command {
    pub verb: Verb,
    pub name: &'static str,
    pub summary: &'static str,
    pub complexity: &'static str,
    pub since: &'static str,
    pub flags: &'static str,
    /// Beside `@lock`, where it belongs there.
    pub acl_categories: &'static str,
    pub positionals: &'static [Positional],
    pub keywords: &'static [Keyword],
}

impl Command {
    /// As the server counts it: the name included, and negative for "at least".
    pub fn arity(&self) -> i32 {
        let fixed = self.positionals.iter().filter(|argument| !matches!(argument, Positional::Rest(_))).count();
        let is_open = fixed < self.positionals.len() || !self.keywords.is_empty();
        (fixed as i32 + 1) * if is_open { -1 } else { 1 }
    }

    /// LOCK.TOP shows the names of keys that its caller may have no right to.
    pub fn is_in_lock_category(&self) -> bool {
        self.verb != Verb::Top
    }

    /// Each key's position, the name being 0.
    pub fn keys(&self) -> impl Iterator<Item = (i32, Access)> {
        (1..).zip(self.positionals).filter_map(|(position, argument)| match argument {
            Positional::Key(_, access) => Some((position, *access)),
            _ => None,
        })
    }
}

const WRITTEN_KEY: Positional = Positional::Key("key", Access::ReadWrite);
const READ_KEY: Positional = Positional::Key("key", Access::Read);
const TOKEN: Positional = Positional::Bytes("token");
const TTL: Positional = Positional::Integer("ttl-ms");
const ONE_STEP: &str = "O(log N) for N holders and waiters, plus the same for each waiter served";

pub const ACQUIRE: Command = Command {
    verb: Verb::Acquire,
    name: "lock.acquire",
    summary: "Takes or re-enters a lock, waiting in turn if asked to. Replies with the hold's fence, or nil.",
    complexity: ONE_STEP,
    since: "0.1.0",
    // Not deny-oom: the engine applies the memory limit itself, so that a waiter can keep its place.
    flags: "write fast blocking",
    acl_categories: "write fast blocking",
    positionals: &[WRITTEN_KEY, TOKEN, TTL],
    keywords: &[
        Keyword::Depth,
        Keyword::Block,
        Keyword::KeepPlace,
        Keyword::AutoRenew,
        Keyword::AutoRelease,
        Keyword::MaxHold,
        Keyword::Shared,
        Keyword::Limit,
        Keyword::Notify,
        Keyword::Holding,
        Keyword::Permits,
        Keyword::Replicas,
        Keyword::Mailbox,
    ],
};

pub const RELEASE: Command = Command {
    verb: Verb::Release,
    name: "lock.release",
    summary: "Leaves one level of a hold, and hands the lock on after the last. Replies with the depth left.",
    complexity: ONE_STEP,
    since: "0.1.0",
    flags: "write fast",
    acl_categories: "write fast",
    positionals: &[WRITTEN_KEY, TOKEN],
    keywords: &[Keyword::Depth, Keyword::Fence, Keyword::MinHold],
};

pub const RENEW: Command = Command {
    verb: Verb::Renew,
    name: "lock.renew",
    summary: "Extends a live hold's lease. Replies with the milliseconds left.",
    positionals: &[WRITTEN_KEY, TOKEN, TTL],
    keywords: &[Keyword::Fence, Keyword::AutoRenew, Keyword::AutoRelease, Keyword::Replicas, Keyword::Mailbox],
    ..RELEASE
};

const POLL: Command = Command {
    verb: Verb::Poll,
    name: "lock.poll",
    summary: "Waits for the answers to calls that were sent with MAILBOX. Replies with a list of them.",
    complexity: "O(N) for the N answers dropped and listed",
    since: "0.3.0",
    // Not `write`, which a write pause would hold up, and not `readonly`, which clients may send to a replica.
    flags: "fast blocking",
    acl_categories: "write fast blocking",
    positionals: &[WRITTEN_KEY, Positional::Bytes("box"), Positional::Integer("after"), Positional::Integer("ms")],
    keywords: &[],
};

const CANCEL: Command = Command {
    verb: Verb::Cancel,
    name: "lock.cancel",
    summary: "Drops a token's place in the queue and its whole hold. Replies 1 if it had either.",
    keywords: &[],
    ..RELEASE
};

pub const DOWNGRADE: Command = Command {
    verb: Verb::Downgrade,
    name: "lock.downgrade",
    summary: "Turns an exclusive hold into a shared one, with no gap.",
    keywords: &[Keyword::Fence],
    ..RELEASE
};

const HELD: Command = Command {
    verb: Verb::Held,
    name: "lock.held",
    summary: "Replies with the depth of a token's hold, or 0.",
    complexity: "O(1)",
    since: "0.1.0",
    flags: "readonly fast",
    acl_categories: "read fast",
    positionals: &[READ_KEY, TOKEN],
    keywords: &[],
};

pub const INFO: Command = Command {
    verb: Verb::Info,
    name: "lock.info",
    summary: "Describes a lock: its mode, who holds it and who waits.",
    complexity: "O(N) for the N holders and places listed",
    since: "0.1.0",
    flags: "readonly",
    acl_categories: "read slow",
    positionals: &[READ_KEY],
    keywords: &[Keyword::Count],
};

pub const TOP: Command = Command {
    verb: Verb::Top,
    name: "lock.top",
    summary: "Lists this database's locks that have a queue, most waiters first.",
    complexity: "O(N log COUNT) for N locks with waiters, ties or several holders",
    since: "0.2.0",
    flags: "readonly admin",
    acl_categories: "admin slow dangerous",
    positionals: &[],
    keywords: &[Keyword::Count],
};

const NEW_TOKEN: Command = Command {
    verb: Verb::Token,
    name: "lock.token",
    summary: "Replies with a new UUID to use as a token.",
    complexity: "O(1)",
    since: "0.1.0",
    flags: "fast allow-loading allow-stale",
    acl_categories: "fast",
    positionals: &[],
    keywords: &[],
};

const CALL: Command = Command {
    verb: Verb::Call,
    name: "lock.call",
    summary: "Runs one command on one key, only if an exclusive hold is live. Replies as that command does.",
    complexity: "That of the command",
    since: "0.1.0",
    flags: "write",
    acl_categories: "write slow",
    // Both keys have fixed positions: Redis 8.8 with io-threads crashes on commands that compute theirs.
    positionals: &[
        WRITTEN_KEY,
        TOKEN,
        Positional::Integer("fence"),
        Positional::Bytes("command"),
        Positional::Key("target", Access::ReadWrite),
        Positional::Rest("arg"),
    ],
    keywords: &[],
};

const APPLY: Command = Command {
    verb: Verb::Apply,
    name: "lock.apply",
    summary: "Internal: carries a change to a lock to replicas and the AOF. Refused from clients.",
    complexity: "O(log N) for N holders, for each hold changed",
    since: "0.1.0",
    flags: "write",
    acl_categories: "write slow",
    positionals: &[WRITTEN_KEY, Positional::Bytes("change")],
    keywords: &[],
};

pub const COMMANDS: [Command; 12] =
    [ACQUIRE, RELEASE, RENEW, POLL, CANCEL, HELD, INFO, TOP, NEW_TOKEN, DOWNGRADE, CALL, APPLY];
