//! The tables for frequent signers: one set for the verifiers of each NUMA node.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use sigverify_ed25519::{Config, SharedTables, Verifier};

use crate::{Spec, Warning};

/// Each node's tables, by the kernel's number for the node.
pub(crate) struct NodeTables(BTreeMap<usize, OnceLock<SharedTables>>);

impl NodeTables {
    pub(crate) fn new(spec: &Spec) -> Self {
        let threads = spec.layout.threads().iter();
        Self(
            threads
                .map(|thread| (thread.node, OnceLock::new()))
                .collect(),
        )
    }

    /// Makes a verifier that uses `node`'s tables. Call this on a thread that is pinned to `node`:
    /// the first such thread makes the tables, so that their memory is on that node too.
    pub(crate) fn verifier(
        &self,
        node: usize,
        spec: &Spec,
        warnings: &mut Vec<Warning>,
    ) -> Verifier {
        let mut first = None;
        let make = || {
            let config = Config::default()
                .with_backend(spec.backend)
                .with_rule(spec.rule);
            let tables = SharedTables::new(config.with_hot_key_memory(spec.hot_key_memory));
            // The verifier that preloads the keys is the one returned, since its statistics count
            // the tables that it has built.
            warnings.extend(preload(
                first.insert(tables.verifier()),
                &spec.policy.hot_keys,
            ));
            tables
        };
        let tables = self.0[&node].get_or_init(make);
        first.unwrap_or_else(|| tables.verifier())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &SharedTables> {
        self.0.values().filter_map(OnceLock::get)
    }
}

/// Builds tables for these keys, which any thread may do. Workers go on verifying meanwhile, and
/// only put off learning new keys.
pub(crate) fn preload(verifier: &mut Verifier, keys: &[[u8; 32]]) -> Option<Warning> {
    let (preloaded, listed) = (verifier.preload(keys), keys.len());
    (preloaded < listed).then(|| {
        format!(
            "only {preloaded} of {listed} hot keys were preloaded; the rest don't fit in hot_keys.memory, or can't sign"
        )
    })
}
