//! Reads a command's arguments after its key. Everything is checked here, before anything changes.

use super::number::{MAX_MS, whole_number};
use super::settings::{Setting, Settings};
use super::table::{self, Command, Keyword};
use super::{Error, Quoted};
use crate::engine::{BoxId, Poll};
use crate::lock::{
    Acquire, Address, Connection, Depth, Fence, Millis, MinReplicas, Mode, Refusal, Release, Renew, Terms, Tie, Token,
};

const MAX_KEEP_PLACE_MS: Millis = 60_000;
const MAX_DEPTH: i64 = i32::MAX as i64;
const MAX_NAME_BYTES: usize = 128;
const MAX_ID_BYTES: usize = 64;
const MAX_POLL_MS: Millis = 5000;
const MAX_HOLDING: usize = 64;
const MAX_INFO_COUNT: i64 = 10_000;
const MAX_TOP_COUNT: i64 = 1000;

/// What the sender of a command is able to do.
pub trait Sender {
    /// Its connection, unless it is inside MULTI or a script, where nothing may wait.
    fn blockable(&self) -> Option<Connection>;
    /// Its connection, unless it is a script, which has none of its own.
    fn tieable(&self) -> Option<Connection>;
}

pub trait Arguments<'a>: Iterator<Item = &'a [u8]> {}

impl<'a, T: Iterator<Item = &'a [u8]>> Arguments<'a> for T {}

pub fn acquire<'a>(
    mut args: impl Arguments<'a>,
    settings: &Settings,
    sender: &impl Sender,
) -> Result<Acquire<'a>, Error> {
    let token = token(&mut args)?;
    let ttl_ms = lease_ms("ttl-ms", args.next().unwrap_or_default(), settings)?;
    let mut options = Options::read(args, &table::ACQUIRE)?;
    if options.holding.len() > 1 {
        options.holding.sort_unstable();
        options.holding.dedup();
    }
    let mode = match (options.has(Keyword::Shared), options.get(Keyword::Limit), options.get(Keyword::Permits)) {
        (false, None, None) => Mode::EXCLUSIVE,
        (true, None, None) => Mode::SHARED,
        (true, Some(limit), None) => Mode::limited(limit as u32),
        (false, Some(_), None) => return Err(Error::invalid("LIMIT needs SHARED")),
        (false, None, Some(permits)) => Mode::weighted(permits as u32),
        (_, _, Some(_)) => return Err(Error::invalid("PERMITS is a mode of its own: leave out SHARED and LIMIT")),
    };
    let mailbox = options.mailbox(sender)?;
    if mailbox.is_some() && !options.has(Keyword::Depth) {
        return Err(Error::invalid("MAILBOX needs DEPTH, so that the call is safe to send again"));
    }
    let notify = options.has(Keyword::Notify).then_some(options.text);
    if notify.is_some() && !(options.has(Keyword::KeepPlace) && options.depth() == Some(1)) {
        return Err(Error::invalid("NOTIFY needs KEEPPLACE and DEPTH 1"));
    }
    let max_hold_ms = options.get(Keyword::MaxHold);
    if max_hold_ms.is_some_and(|max_hold_ms| max_hold_ms < ttl_ms) {
        return Err(Error::invalid(format_args!("MAXHOLD must be at least ttl-ms, which is {ttl_ms}")));
    }
    Ok(Acquire {
        token,
        terms: Terms {
            ttl_ms,
            mode,
            permit_limit: options.permit_limit,
            depth: options.depth(),
            max_hold_ms,
            tie: options.tie(ttl_ms, sender)?,
            replicas: options.replicas(),
        },
        block: options.get(Keyword::Block).and_then(|block_ms| Some((sender.blockable()?, block_ms))),
        keep_place_ms: options.get(Keyword::KeepPlace),
        notify,
        holding: options.holding,
        mailbox,
    })
}

pub fn release<'a>(mut args: impl Arguments<'a>, settings: &Settings) -> Result<Release<'a>, Error> {
    let token = token(&mut args)?;
    let options = Options::read(args, &table::RELEASE)?;
    let min_hold_ms = options.has(Keyword::MinHold).then(|| lease_ms("MINHOLD", options.text, settings)).transpose()?;
    Ok(Release { token, depth: options.depth(), fence: options.fence(), min_hold_ms })
}

pub fn renew<'a>(mut args: impl Arguments<'a>, settings: &Settings, sender: &impl Sender) -> Result<Renew<'a>, Error> {
    let token = token(&mut args)?;
    let ttl_ms = lease_ms("ttl-ms", args.next().unwrap_or_default(), settings)?;
    let options = Options::read(args, &table::RENEW)?;
    let (mailbox, tie) = (options.mailbox(sender)?, options.tie(ttl_ms, sender)?);
    Ok(Renew { token, ttl_ms, fence: options.fence(), tie, replicas: options.replicas(), mailbox })
}

pub fn poll<'a>(mut args: impl Arguments<'a>) -> Result<Poll, Error> {
    let mailbox = BoxId::parse(args.next().unwrap_or_default());
    let after = number("after", args.next().unwrap_or_default(), (COUNT, 0, Fence::MAX))? as u64;
    let wait_ms = number("ms", args.next().unwrap_or_default(), (SPAN, 1, MAX_POLL_MS))?;
    Ok(Poll { mailbox: mailbox.ok_or(Refusal::NoMailbox)?, after, wait_ms })
}

pub fn downgrade<'a>(mut args: impl Arguments<'a>) -> Result<(&'a [u8], Option<Fence>), Error> {
    Ok((token(&mut args)?, Options::read(args, &table::DOWNGRADE)?.fence()))
}

/// The COUNT of LOCK.INFO or LOCK.TOP.
pub fn count<'a>(args: impl Arguments<'a>, command: &Command) -> Result<Option<usize>, Error> {
    Ok(Options::read(args, command)?.get(Keyword::Count).map(|count| count as usize))
}

pub fn token<'a>(args: &mut impl Arguments<'a>) -> Result<&'a [u8], Error> {
    bytes("token", args.next().unwrap_or_default(), Token::MAX_BYTES)
}

pub fn fence<'a>(args: &mut impl Arguments<'a>) -> Result<Fence, Error> {
    number("fence", args.next().unwrap_or_default(), (COUNT, 1, Fence::MAX)).map(Fence)
}

/// `word` is capital letters only, so clearing one bit folds the case.
fn is_word(typed: &[u8], word: &str) -> bool {
    typed.len() == word.len() && typed.iter().zip(word.bytes()).all(|(typed, letter)| typed & !0x20 == letter)
}

/// What a number is called in an error, and its least and greatest value.
type Range = (&'static str, i64, i64);

const COUNT: &str = "a whole number";
const SPAN: &str = "whole milliseconds";

fn number(name: &str, typed: &[u8], (unit, min, max): Range) -> Result<i64, Error> {
    whole_number(typed)
        .filter(|number| (min..=max).contains(number))
        .ok_or_else(|| Error::invalid(format_args!("{name} takes {unit} from {min} to {max}, not {}", Quoted(typed))))
}

fn bytes<'a>(name: &str, typed: &'a [u8], max: usize) -> Result<&'a [u8], Error> {
    match typed.len() {
        len if (1..=max).contains(&len) => Ok(typed),
        len => Err(Error::invalid(format_args!("{name} takes 1 to {max} bytes, not {len}"))),
    }
}

fn lease_ms(name: &str, typed: &[u8], settings: &Settings) -> Result<Millis, Error> {
    let grace_ms = settings.get(Setting::GraceMs);
    let limit =
        if (1..settings.get(Setting::MaxTtlMs)).contains(&grace_ms) { Setting::GraceMs } else { Setting::MaxTtlMs };
    let max = settings.get(limit);
    whole_number(typed).filter(|ttl_ms| (1..=max).contains(ttl_ms)).ok_or_else(|| {
        Error::invalid(format_args!(
            "{name} takes {SPAN} from 1 to {max} (lock.{}), not {}",
            limit.name(),
            Quoted(typed)
        ))
    })
}

/// The keywords that were given, each with its value.
#[derive(Default)]
struct Options<'a> {
    given: u16,
    values: [i64; Keyword::COUNT],
    permit_limit: u32,
    /// That of NOTIFY, of MAILBOX, or of MINHOLD, whose range depends on the settings. No call may have two of them.
    text: &'a [u8],
    call_id: &'a [u8],
    holding: Vec<&'a [u8]>,
}

impl<'a> Options<'a> {
    #[inline(always)]
    fn read(mut args: impl Arguments<'a>, command: &Command) -> Result<Self, Error> {
        let mut options = Self::default();
        while let Some(typed) = args.next() {
            let matches = |keyword: &&Keyword| is_word(typed, keyword.word());
            let keyword = *command.keywords.iter().find(matches).ok_or_else(|| unknown_option(typed, command))?;
            let word = keyword.word();
            if options.has(keyword) && keyword != Keyword::Holding {
                return Err(Error::invalid(format_args!("{word} is given twice")));
            }
            options.given |= 1 << keyword as u16;
            let mut value =
                |unit| args.next().ok_or_else(|| Error::invalid(format_args!("{word} needs a value: {unit}")));
            if let Some(range @ (unit, ..)) = range_of(keyword, command) {
                options.values[keyword as usize] = number(word, value(unit)?, range)?;
            }
            match keyword {
                Keyword::MinHold => options.text = value(SPAN)?,
                Keyword::Notify => options.text = bytes(word, value("a name")?, MAX_NAME_BYTES)?,
                Keyword::Mailbox => {
                    options.text = bytes("MAILBOX's name", value("a name and an id")?, MAX_NAME_BYTES)?;
                    options.call_id = bytes("MAILBOX's id", value("a name and an id")?, MAX_ID_BYTES)?;
                }
                Keyword::Holding if options.holding.len() == MAX_HOLDING => {
                    return Err(Error::invalid(format_args!("HOLDING may be given at most {MAX_HOLDING} times")));
                }
                Keyword::Holding => options.holding.push(bytes(word, value("a token")?, Token::MAX_BYTES)?),
                Keyword::Permits => options.permit_limit = permit_limit(&mut args, options.values[keyword as usize])?,
                _ => {}
            }
        }
        Ok(options)
    }

    fn has(&self, keyword: Keyword) -> bool {
        self.given & (1 << keyword as u16) != 0
    }

    fn get(&self, keyword: Keyword) -> Option<i64> {
        self.has(keyword).then_some(self.values[keyword as usize])
    }

    fn depth(&self) -> Option<Depth> {
        self.get(Keyword::Depth).map(|depth| depth as Depth)
    }

    fn fence(&self) -> Option<Fence> {
        self.get(Keyword::Fence).map(Fence)
    }

    fn replicas(&self) -> MinReplicas {
        self.get(Keyword::Replicas).map(|replicas| replicas as u16)
    }

    #[inline(always)]
    fn mailbox(&self, sender: &impl Sender) -> Result<Option<Address<'a>>, Error> {
        if !self.has(Keyword::Mailbox) {
            return Ok(None);
        }
        let conflicts = [Keyword::Notify, Keyword::AutoRenew, Keyword::AutoRelease];
        if let Some(other) = conflicts.into_iter().find(|keyword| self.has(*keyword)) {
            return Err(Error::invalid(format_args!("MAILBOX cannot be combined with {}", other.word())));
        }
        sender.blockable().ok_or_else(|| Error::invalid("MAILBOX cannot be used in MULTI, a script or a function"))?;
        Ok(Some(Address { name: self.text, id: self.call_id }))
    }

    fn tie(&self, ttl_ms: Millis, sender: &impl Sender) -> Result<Option<Tie>, Error> {
        let (renews, release_on_close) = (self.has(Keyword::AutoRenew), self.has(Keyword::AutoRelease));
        if !renews && !release_on_close {
            return Ok(None);
        }
        let connection = sender.tieable().ok_or_else(|| {
            Error::invalid("AUTORENEW and AUTORELEASE need a connection, so a script or function cannot use them")
        })?;
        Ok(Some(Tie { connection, renew_to_ms: renews.then_some(ttl_ms), release_on_close }))
    }
}

/// The `OF n` of PERMITS.
fn permit_limit<'a>(args: &mut impl Arguments<'a>, permits: i64) -> Result<u32, Error> {
    let typed = args.next().filter(|word| is_word(word, "OF")).and_then(|_| args.next());
    let typed = typed.ok_or_else(|| Error::invalid("PERMITS needs OF and the total: PERMITS w OF n"))?;
    match number("OF", typed, (COUNT, 1, Mode::MAX_LIMIT.into()))? {
        limit if limit < permits => {
            Err(Error::invalid(format_args!("PERMITS {permits} is more than OF {limit}, so it could never be granted")))
        }
        limit => Ok(limit as u32),
    }
}

#[inline(always)]
fn range_of(keyword: Keyword, command: &Command) -> Option<Range> {
    match keyword {
        Keyword::Depth => Some((COUNT, i64::from(command.verb == table::Verb::Acquire), MAX_DEPTH)),
        Keyword::Fence => Some((COUNT, 1, Fence::MAX)),
        Keyword::Block => Some((SPAN, 0, MAX_MS)),
        Keyword::KeepPlace => Some((SPAN, 1, MAX_KEEP_PLACE_MS)),
        Keyword::MaxHold => Some((SPAN, 1, MAX_MS)),
        Keyword::Limit | Keyword::Permits => Some((COUNT, 1, Mode::MAX_LIMIT.into())),
        Keyword::Replicas => Some((COUNT, 0, u16::MAX.into())),
        Keyword::Count => {
            Some((COUNT, 0, if command.verb == table::Verb::Top { MAX_TOP_COUNT } else { MAX_INFO_COUNT }))
        }
        Keyword::AutoRenew
        | Keyword::AutoRelease
        | Keyword::Shared
        | Keyword::Notify
        | Keyword::Mailbox
        | Keyword::Holding
        | Keyword::MinHold => None,
    }
}

#[cold]
fn unknown_option(typed: &[u8], command: &Command) -> Error {
    let known: Vec<&str> = command.keywords.iter().map(|keyword| keyword.word()).collect();
    let name = command.name.to_ascii_uppercase();
    Error::invalid(format_args!("unknown option {}: {name} takes {}", Quoted(typed), known.join(", ")))
}
