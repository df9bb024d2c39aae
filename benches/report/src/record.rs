//! The results of one class of CPU, in which any measurement may be missing.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

/// A class of CPU, as `benches/run` tells them apart.
#[derive(Clone, Copy)]
pub struct Class {
    pub name: &'static str,
    /// What the docs call it.
    pub label: &'static str,
    /// The best backend that it can run.
    pub backend: &'static str,
}

/// The fastest class comes first.
pub const CLASSES: [Class; 4] = [
    Class::new("avx512", "IFMA", "avx512"),
    Class::new("avx512f", "AVX-512F", "avx2"),
    Class::new("avx2", "AVX2", "avx2"),
    Class::new("portable", "Portable", "portable"),
];

impl Class {
    const fn new(name: &'static str, label: &'static str, backend: &'static str) -> Self {
        Self {
            name,
            label,
            backend,
        }
    }

    /// Returns the path of its record, from the repository's root.
    pub fn path(self) -> String {
        format!("benches/results/{}.json", self.name)
    }
}

pub struct Record {
    pub class: Class,
    json: Value,
    /// The results and the parts by their names, and the sweeps' points as `SWEEP/SERIES/X`.
    named: BTreeMap<String, Value>,
}

impl Record {
    pub fn parse(class: Class, json: &str) -> Result<Self> {
        let json: Value = serde_json::from_str(json)?;
        let results = json["results"]
            .as_array()
            .context("it has no list \"results\"")?;
        let mut named = BTreeMap::new();
        for row in results {
            named.insert(text(&row["name"]).to_owned(), row.clone());
        }
        named.extend(json["parts"].as_object().cloned().unwrap_or_default());
        for (sweep, points) in json["parts"]["verifier"]["sweeps"]
            .as_object()
            .into_iter()
            .flatten()
        {
            for point in list(points) {
                let name = format!("{sweep}/{}/{}", text(&point["series"]), point["x"]);
                named.insert(name, point.clone());
            }
        }
        Ok(Self { class, json, named })
    }

    pub fn rows(&self) -> &[Value] {
        list(&self.json["results"])
    }

    /// Returns a result, a part or a point. An `@` in `name` stands for the class's best backend.
    pub fn get(&self, name: &str) -> &Value {
        let name = name.replace('@', self.class.backend);
        self.named.get(&name).unwrap_or(&Value::Null)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A virtual machine gives its CPU's model only as numbers, so this names the known ones.
pub fn cpu_name(cpu: &str) -> &str {
    match cpu.rsplit_once(" (") {
        Some((_, "family 25, model 17)")) => "Zen 4 EPYC",
        Some((_, "family 25, model 1)")) => "Zen 3 EPYC",
        Some((_, "family 6, model 106)")) => "Ice Lake Xeon",
        Some((_, "family 6, model 85)")) => "Skylake-class Xeon",
        _ => cpu,
    }
}
