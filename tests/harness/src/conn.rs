use redis::{Cmd, Connection, RedisResult, Value};

use crate::{PATIENCE, wait_until};

/// A connection that takes commands as redis-cli lines, split at spaces, and shows replies as text.
pub struct Conn(pub Connection);

/// `5`, `nil`, `OK`, `[a, b]`, `{a: b}`, or an error as the server sent it.
pub fn text(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::Nil => "nil".into(),
        Value::Okay => "OK".into(),
        Value::Int(number) => number.to_string(),
        Value::BulkString(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::SimpleString(text) | Value::VerbatimString { text, .. } => text.clone(),
        Value::Array(items) | Value::Set(items) => format!("[{}]", join(items.iter().map(text).collect())),
        Value::Map(pairs) => {
            format!(
                "{{{}}}",
                join(pairs.iter().map(|(key, value)| format!("{}: {}", text(key), text(value))).collect())
            )
        }
        Value::ServerError(error) => format!("{} {}", error.code(), error.details().unwrap_or_default()),
        other => format!("{other:?}"),
    }
}

fn command(line: &str) -> Cmd {
    let mut command = Cmd::new();
    command.arg(line.split(' ').collect::<Vec<_>>());
    command
}

impl Conn {
    pub fn open(url: &str) -> RedisResult<Self> {
        let connection = redis::Client::open(url)?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(connection))
    }

    /// Without waiting for the reply.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.0.send_packed_command(&command(line).get_packed_command()).expect("the server takes a command");
    }

    #[track_caller]
    pub fn read_value(&mut self) -> Value {
        self.0.recv_response().expect("the server replies")
    }

    #[track_caller]
    pub fn read(&mut self) -> String {
        text(&self.read_value())
    }

    #[track_caller]
    pub fn read_int(&mut self) -> i64 {
        match self.read_value() {
            Value::Int(number) => number,
            other => panic!("expected an integer, got {}", text(&other)),
        }
    }

    #[track_caller]
    pub fn value(&mut self, line: &str) -> Value {
        self.send(line);
        self.read_value()
    }

    /// For arguments that are not words.
    #[track_caller]
    pub fn binary(&mut self, arguments: &[&[u8]]) -> Value {
        self.0
            .send_packed_command(&Cmd::new().arg(arguments).get_packed_command())
            .expect("the server takes a command");
        self.read_value()
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> String {
        text(&self.value(line))
    }

    #[track_caller]
    pub fn int(&mut self, line: &str) -> i64 {
        self.send(line);
        self.read_int()
    }

    #[track_caller]
    pub fn expect(&mut self, line: &str, reply: &str) {
        assert_eq!(self.run(line), reply, "the reply to {line}");
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) {
        self.expect(line, "OK");
    }

    /// The reply is an error with this code, whose text has these words.
    #[track_caller]
    pub fn fails(&mut self, line: &str, code: &str, words: &str) {
        let reply = self.value(line);
        let matches =
            matches!(&reply, Value::ServerError(error) if error.code() == code) && text(&reply).contains(words);
        assert!(matches, "{line} gave {}, not {code} with '{words}'", text(&reply));
    }

    #[track_caller]
    pub fn eventually(&mut self, line: &str, reply: &str) {
        wait_until(&format!("{line} gives {reply}"), || self.run(line) == reply);
    }

    /// Sends the lines in batches, and returns every reply.
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = String>) -> Vec<Value> {
        let commands: Vec<Vec<u8>> = lines.into_iter().map(|line| command(&line).get_packed_command()).collect();
        let mut replies = Vec::new();
        for batch in commands.chunks(1000) {
            self.0.send_packed_command(&batch.concat()).expect("the server takes a batch");
            replies.extend(batch.iter().map(|_| self.read_value()));
        }
        replies
    }

    /// One field of INFO, or "" if there is none.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> String {
        let info = self.run("INFO everything");
        info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().into()
    }

    #[track_caller]
    pub fn info_int(&mut self, field: &str) -> i64 {
        self.info(field).parse().unwrap_or_else(|_| panic!("INFO has no number {field}"))
    }

    #[track_caller]
    pub fn wait_for_info(&mut self, field: &str, value: impl ToString) {
        let value = value.to_string();
        wait_until(&format!("{field} is {value}"), || self.info(field) == value);
    }
}
