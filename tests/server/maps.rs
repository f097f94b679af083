//! Reads RESP2 maps by field name.

use crate::support::*;

#[track_caller]
pub fn field(map: &Value, name: &str) -> Value {
    let found = items(map.clone()).chunks(2).find(|pair| text(&pair[0]) == name).map(|pair| pair[1].clone());
    found.unwrap_or_else(|| panic!("{} has no {name}", text(map)))
}

#[track_caller]
pub fn number(map: &Value, name: &str) -> i64 {
    let Value::Int(number) = field(map, name) else { panic!("{name} in {} is no integer", text(map)) };
    number
}

/// For each map in the list, these fields' values with spaces between.
#[track_caller]
pub fn rows(list: Value, names: &str) -> Vec<String> {
    let row = |map: &Value| names.split(' ').map(|name| text(&field(map, name))).collect::<Vec<_>>().join(" ");
    items(list).iter().map(row).collect()
}

#[track_caller]
pub fn holders(conn: &mut Conn, key: &str, names: &str) -> Vec<String> {
    rows(field(&conn.value(&format!("LOCK.INFO {key}")), "holders"), names)
}

#[track_caller]
pub fn queue(conn: &mut Conn, key: &str, names: &str) -> Vec<String> {
    rows(field(&conn.value(&format!("LOCK.INFO {key} COUNT 10000")), "queue"), names)
}
