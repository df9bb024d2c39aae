//! Reads the files in deploy/.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

pub fn path(name: &str) -> PathBuf {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy")).join(name)
}

pub fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// The documents of a YAML file.
pub fn documents(name: &str) -> Vec<Value> {
    serde_norway::Deserializer::from_str(&text(name))
        .map(|document| Value::deserialize(document).unwrap())
        .collect()
}

pub fn yaml(name: &str) -> Value {
    documents(name).remove(0)
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[track_caller]
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
pub fn strings(value: &Value) -> Vec<&str> {
    list(value).iter().map(string).collect()
}
