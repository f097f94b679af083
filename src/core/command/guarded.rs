//! Which commands LOCK.CALL may run. The server applies the ACL, the memory limit and its script rules on top.

use super::{Error, Quoted};

/// These reach data that their key arguments do not name.
const REACH_FURTHER: [&str; 11] =
    ["eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro", "sort", "sort_ro", "move", "copy", "migrate"];

/// What the server knows of a command line.
pub enum Keys {
    UnknownCommand,
    WrongArity,
    /// Positions, the command's name being 0.
    At(Vec<usize>),
}

/// `line` is `command target [arg ...]`. Its keys are asked for only once its name has passed.
pub fn check(lock_key: &[u8], line: &[&[u8]], keys: impl FnOnce() -> Keys) -> Result<(), Error> {
    let [command, target, ..] = *line else { return Err(Error::invalid("LOCK.CALL needs a command and a target")) };
    let refuse = |why: &str| Err(Error::invalid(format_args!("LOCK.CALL cannot run {}: {why}", Quoted(command))));
    if command.get(..5).is_some_and(|prefix| prefix.eq_ignore_ascii_case(b"lock.")) {
        return refuse("lock commands do not nest");
    }
    if REACH_FURTHER.iter().any(|name| name.as_bytes().eq_ignore_ascii_case(command)) {
        return refuse("it can reach keys other than target");
    }
    if target == lock_key {
        return refuse("target is the lock itself");
    }
    match keys() {
        Keys::UnknownCommand => refuse("unknown command"),
        Keys::WrongArity => refuse("wrong number of arguments"),
        Keys::At(positions) if !positions.contains(&1) => refuse("its first argument, target, must be a key"),
        Keys::At(positions) if positions.iter().any(|at| line.get(*at) != Some(&target)) => {
            refuse("it names a key other than target")
        }
        Keys::At(_) => Ok(()),
    }
}
