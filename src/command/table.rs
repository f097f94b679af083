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
}

impl Keyword {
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
        }
    }

    /// The name of the integer that follows the word, if one does.
    pub fn value_name(self) -> Option<&'static str> {
        match self {
            Self::Depth => Some("depth"),
            Self::Fence => Some("fence"),
            Self::Block => Some("block-ms"),
            Self::KeepPlace => Some("keep-ms"),
            Self::MaxHold => Some("max-ms"),
            Self::Limit => Some("holders"),
            Self::AutoRenew | Self::AutoRelease | Self::Shared => None,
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
    /// Beside `@lock`.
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
    // The only command with deny-oom: at the memory limit, holders must still be able to renew and release.
    flags: "write deny-oom fast blocking",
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
    keywords: &[Keyword::Depth, Keyword::Fence],
};

pub const RENEW: Command = Command {
    verb: Verb::Renew,
    name: "lock.renew",
    summary: "Extends a live hold's lease. Replies with the milliseconds left.",
    positionals: &[WRITTEN_KEY, TOKEN, TTL],
    keywords: &[Keyword::Fence, Keyword::AutoRenew, Keyword::AutoRelease],
    ..RELEASE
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

const INFO: Command = Command {
    verb: Verb::Info,
    name: "lock.info",
    summary: "Describes a lock: its mode, how many wait, and who holds it.",
    complexity: "O(N log N) for N holders",
    since: "0.1.0",
    flags: "readonly",
    acl_categories: "read slow",
    positionals: &[READ_KEY],
    keywords: &[],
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

pub const COMMANDS: [Command; 10] = [ACQUIRE, RELEASE, RENEW, CANCEL, HELD, INFO, NEW_TOKEN, DOWNGRADE, CALL, APPLY];
