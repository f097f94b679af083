//! Tells the server about each command in the table: flags, keys, docs and ACL categories.

use std::ffi::{CString, c_char, c_int};
use std::{mem, ptr};

use super::api::{self, Context, c_string, call, raw};
use super::dispatch;
use lock_core::command::table::{Access, COMMANDS, Command, Keyword, Positional, Value};

pub fn commands(ctx: Context) -> Result<(), String> {
    // SAFETY: the function is there from Redis 7.4 on, and the name is copied.
    let has_own_category =
        unsafe { raw::RedisModule_AddACLCategory.is_some_and(|add| add(ctx.as_ptr(), c"lock".as_ptr()) == api::OK) };
    for command in &COMMANDS {
        register(ctx, command, has_own_category).ok_or_else(|| format!("the server refused {}", command.name))?;
    }
    Ok(())
}

fn register(ctx: Context, command: &Command, has_own_category: bool) -> Option<()> {
    let succeeded = |status| (status == api::OK).then_some(());
    let mut texts = Texts::default();
    let name = texts.keep(command.name);
    let version = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    // SAFETY: each list ends with a zeroed item.
    let (no_spec, no_argument) = unsafe { (mem::zeroed(), mem::zeroed()) };
    let mut key_specs: Vec<_> = key_spec(command).into_iter().chain([no_spec]).collect();
    let mut arguments: Vec<_> = command.positionals.iter().map(|argument| positional(*argument, &mut texts)).collect();
    arguments.extend(command.keywords.iter().map(|keyword| option(*keyword, &mut texts)).chain([no_argument]));
    let info = raw::RedisModuleCommandInfo {
        version: &version,
        summary: texts.keep(command.summary),
        complexity: texts.keep(command.complexity),
        since: texts.keep(command.since),
        history: ptr::null_mut(),
        tips: ptr::null(),
        arity: command.arity(),
        key_specs: if key_specs.len() > 1 { key_specs.as_mut_ptr() } else { ptr::null_mut() },
        args: if arguments.len() > 1 { arguments.as_mut_ptr() } else { ptr::null_mut() },
    };
    let categories = format!(
        "{}{}",
        command.acl_categories,
        if has_own_category && command.is_in_lock_category() { " lock" } else { "" }
    );
    // SAFETY: everything that `info` points to lives until the end of this function, and the server copies it.
    unsafe {
        let (handler, flags) = (Some(dispatch::handler(command.verb)), texts.keep(command.flags));
        succeeded(call!(RedisModule_CreateCommand(ctx.as_ptr(), name, handler, flags, 0, 0, 0)))?;
        let created = call!(RedisModule_GetCommand(ctx.as_ptr(), name));
        succeeded(call!(RedisModule_SetCommandInfo(created, &info)))?;
        // Redis 7.0 gives module commands no category.
        raw::RedisModule_SetCommandACLCategories
            .map_or(Some(()), |set| succeeded(set(created, texts.keep(&categories))))
    }
}

/// One range with a step, also for LOCK.CALL's two keys: Redis 7.0 routes a module command by a single range, and
/// would not compare the slots of keys in separate specs.
fn key_spec(command: &Command) -> Option<raw::RedisModuleCommandKeySpec> {
    let ((first, access), (last, _)) = command.keys().next().zip(command.keys().last())?;
    // SAFETY: the spec is plain data, and zero means "not given".
    let mut spec: raw::RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
    spec.flags = u64::from(match access {
        Access::Read => raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS,
        Access::ReadWrite => {
            raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE
        }
    });
    spec.begin_search_type = raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
    spec.bs.index.pos = first;
    spec.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
    spec.fk.range.lastkey = last - first;
    spec.fk.range.keystep = (last - first).max(1);
    Some(spec)
}

fn positional(positional: Positional, texts: &mut Texts) -> raw::RedisModuleCommandArg {
    let string = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING;
    match positional {
        Positional::Key(name, _) => raw::RedisModuleCommandArg {
            key_spec_index: 0,
            ..argument(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY, 0, texts)
        },
        Positional::Bytes(name) => argument(name, string, 0, texts),
        Positional::Integer(name) => {
            argument(name, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER, 0, texts)
        }
        Positional::Rest(name) => {
            argument(name, string, raw::REDISMODULE_CMD_ARG_OPTIONAL | raw::REDISMODULE_CMD_ARG_MULTIPLE, texts)
        }
    }
}

fn option(keyword: Keyword, texts: &mut Texts) -> raw::RedisModuleCommandArg {
    const INTEGER: raw::RedisModuleCommandArgType = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER;
    const STRING: raw::RedisModuleCommandArgType = raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING;
    let (word, optional) = (keyword.word().to_ascii_lowercase(), raw::REDISMODULE_CMD_ARG_OPTIONAL);
    let repeated = optional | raw::REDISMODULE_CMD_ARG_MULTIPLE | raw::REDISMODULE_CMD_ARG_MULTIPLE_TOKEN;
    let block = |parts: [raw::RedisModuleCommandArg; 2], texts: &mut Texts| raw::RedisModuleCommandArg {
        subargs: texts.keep_arguments(&parts),
        ..argument(&word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK, optional, texts)
    };
    let option = match keyword.value() {
        Value::Nothing => {
            argument(&word, raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN, optional, texts)
        }
        Value::Integer(name) => argument(name, INTEGER, optional, texts),
        Value::Bytes(name) => argument(name, STRING, optional, texts),
        Value::EachBytes(name) => argument(name, STRING, repeated, texts),
        Value::Share(part, whole) => {
            let whole = raw::RedisModuleCommandArg { token: texts.keep("OF"), ..argument(whole, INTEGER, 0, texts) };
            block([argument(part, INTEGER, 0, texts), whole], texts)
        }
        Value::TwoBytes(first, second) => block([first, second].map(|name| argument(name, STRING, 0, texts)), texts),
    };
    raw::RedisModuleCommandArg { token: texts.keep(keyword.word()), ..option }
}

fn argument(
    name: &str,
    kind: raw::RedisModuleCommandArgType,
    flags: u32,
    texts: &mut Texts,
) -> raw::RedisModuleCommandArg {
    raw::RedisModuleCommandArg {
        name: texts.keep(name),
        type_: kind,
        key_spec_index: -1,
        flags: flags as c_int,
        // SAFETY: the other fields are optional pointers.
        ..unsafe { mem::zeroed() }
    }
}

/// Owns C strings and lists of arguments while the server reads them.
#[derive(Default)]
struct Texts(Vec<CString>, Vec<Vec<raw::RedisModuleCommandArg>>);

impl Texts {
    fn keep(&mut self, text: &str) -> *const c_char {
        self.0.push(c_string(text));
        self.0[self.0.len() - 1].as_ptr()
    }

    fn keep_arguments(&mut self, arguments: &[raw::RedisModuleCommandArg]) -> *mut raw::RedisModuleCommandArg {
        // SAFETY: the list ends with a zeroed item.
        self.1.push([arguments, &[unsafe { mem::zeroed() }]].concat());
        self.1.last_mut().map_or(ptr::null_mut(), Vec::as_mut_ptr)
    }
}
