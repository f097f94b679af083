//! Any arguments for any command or for MODULE LOAD, split at spaces, after a byte that picks the command and its sender.

#![no_main]

use lock_core::command::guarded::{self, Keys};
use lock_core::command::number::MAX_MS;
use lock_core::command::parse::{self, Sender};
use lock_core::command::settings::{Setting, Settings};
use lock_core::command::{Error, table};
use lock_core::engine::BoxId;
use lock_core::lock::{Acquire, Address, Connection, Fence, Mode, Tie, Token};

struct Caller {
    is_script: bool,
}

impl Sender for Caller {
    fn blockable(&self) -> Option<Connection> {
        self.tieable()
    }

    fn tieable(&self) -> Option<Connection> {
        (!self.is_script).then_some(Connection(1))
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, line)) = input.split_first() else { return };
    if let Err(error) = read(*choice, line.split(|byte| *byte == b' ')) {
        let message = error.to_string();
        let is_plain = message.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let has_code = message.starts_with("ERR ") || message.starts_with("NOMAILBOX ");
        assert!(has_code && message.len() < 400 && is_plain, "{message:?}");
    }
});

fn read<'a>(choice: u8, mut args: impl Iterator<Item = &'a [u8]>) -> Result<(), Error> {
    let (mut settings, caller) = (Settings::default(), Caller { is_script: choice & 8 != 0 });
    settings.set(Setting::GraceMs, if choice & 16 != 0 { 5000 } else { 0 });
    let leases = 1..=if choice & 16 != 0 { 5000 } else { settings.get(Setting::MaxTtlMs) };
    match choice % 8 {
        1 if choice & 32 != 0 => {
            let poll = parse::poll(args)?;
            assert!((1..=5000).contains(&poll.wait_ms));
            assert_eq!(BoxId::parse(poll.mailbox.to_string().as_bytes()), Some(poll.mailbox));
        }
        0 | 1 => {
            let request = parse::acquire(args, &settings, &caller)?;
            assert!(leases.contains(&request.terms.ttl_ms));
            check_acquire(&request, &caller);
        }
        2 => {
            let request = parse::release(args, &settings)?;
            check_holder(request.token, request.fence);
            assert!(request.min_hold_ms.is_none_or(|ms| leases.contains(&ms)));
        }
        3 => {
            let request = parse::renew(args, &settings, &caller)?;
            check_holder(request.token, request.fence);
            assert!(leases.contains(&request.ttl_ms) && !(caller.is_script && request.tie.is_some()));
            check_mailbox(request.mailbox, request.tie, &caller);
        }
        4 => parse::downgrade(args).map(|(token, fence)| check_holder(token, fence))?,
        5 => assert!(parse::count(args, if caller.is_script { &table::TOP } else { &table::INFO })? <= Some(10_000)),
        6 => {
            check_holder(parse::token(&mut args)?, Some(parse::fence(&mut args)?));
            let line: Vec<&[u8]> = args.collect();
            let keys = if caller.is_script { vec![1, 2] } else { vec![1] };
            guarded::check(b"k", &line, || Keys::At(keys.clone()))?;
            assert!(line[1] != b"k" && keys.iter().all(|at| line[*at] == line[1]));
        }
        _ => {
            let limits = Settings::from_arguments(args).map_err(Error::invalid)?.limits();
            assert!(limits.max_depth > 0 && (0..=MAX_MS).contains(&limits.grace_ms));
        }
    }
    Ok(())
}

fn check_holder(token: &[u8], fence: Option<Fence>) {
    assert!((1..=Token::MAX_BYTES).contains(&token.len()));
    assert!(fence.is_none_or(|fence| (1..=Fence::MAX).contains(&fence.0)));
}

/// What the rules take for granted.
fn check_acquire(Acquire { token, terms, block, keep_place_ms, notify, holding, mailbox }: &Acquire, caller: &Caller) {
    holding.iter().chain([token]).for_each(|token| check_holder(token, None));
    assert!(holding.len() <= 64 && terms.depth != Some(0));
    assert!(terms.max_hold_ms.is_none_or(|ms| (terms.ttl_ms..=MAX_MS).contains(&ms)));
    assert!(block.is_none_or(|(_, ms)| (0..=MAX_MS).contains(&ms)));
    assert!(keep_place_ms.is_none_or(|ms| (1..=60_000).contains(&ms)));
    assert!(notify.is_none() || (keep_place_ms.is_some() && terms.depth == Some(1)));
    assert!(terms.mode.permits() <= terms.permit_limit && terms.permit_limit <= Mode::MAX_LIMIT);
    assert!(!caller.is_script || (block.is_none() && terms.tie.is_none()));
    assert!(mailbox.is_none() || (terms.depth.is_some() && notify.is_none()));
    check_mailbox(*mailbox, terms.tie, caller);
}

fn check_mailbox(mailbox: Option<Address>, tie: Option<Tie>, caller: &Caller) {
    let Some(Address { name, id }) = mailbox else { return };
    assert!((1..=128).contains(&name.len()) && (1..=64).contains(&id.len()) && tie.is_none() && !caller.is_script);
}
