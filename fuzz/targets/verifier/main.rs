//! The input is a recipe for a batch of signatures. Every backend, under both
//! rules, with and without tables, must give the oracles' verdicts.

#![no_main]

mod case;

use std::cell::RefCell;
use std::collections::HashSet;

use libfuzzer_sys::arbitrary::{self, Unstructured};
use libfuzzer_sys::fuzz_target;
use sigverify_ed25519::{Backend, Config, Item, Rejection, Rule, Verifier, explain};

use case::{Case, EDGES, REGULARS};

const MAX_CASES: usize = 10;

thread_local! {
    /// Kept from input to input, as making them takes longer than verifying.
    static PANELS: RefCell<[Panel; 2]> = RefCell::new([Rule::Strict, Rule::Simd0376].map(Panel::new));
}

fuzz_target!(|input: &[u8]| {
    let _ = follow_recipe(&mut Unstructured::new(input));
});

fn follow_recipe(recipe: &mut Unstructured) -> arbitrary::Result<()> {
    let batch_size = recipe.int_in_range(1..=80)?;
    let mut cases = Vec::new();
    while !recipe.is_empty() && cases.len() < MAX_CASES {
        cases.push(Case::from_recipe(recipe)?);
    }
    PANELS.with_borrow_mut(|panels| {
        for panel in panels {
            panel.judge(&cases, batch_size);
        }
    });
    Ok(())
}

fn oracle(item: Item, rule: Rule) -> bool {
    let (key, signature) = (*item.public_key, *item.signature);
    if rule == Rule::Strict {
        ed25519_dalek::VerifyingKey::from_bytes(&key)
            .is_ok_and(|key| key.verify_strict(item.message, &signature.into()).is_ok())
    } else {
        solana_ed25519::ed_sigs::VerificationKey::try_from(key)
            .is_ok_and(|key| key.verify_simd0376(&signature.into(), item.message).is_ok())
    }
}

/// The verifiers of one rule.
struct Panel {
    rule: Rule,
    verifiers: Vec<(Backend, Verifier)>,
    reached: HashSet<Result<(), Rejection>>,
}

impl Panel {
    fn new(rule: Rule) -> Self {
        let known: Vec<_> = REGULARS.iter().map(|key| key.point).collect();
        let mut verifiers = Vec::new();
        for backend in [
            Some(Backend::portable()),
            Backend::avx2(),
            Backend::avx512(),
        ]
        .into_iter()
        .flatten()
        {
            let config = Config::default().with_rule(rule).with_backend(backend);
            let with_memory = |bytes| Verifier::new(config.with_hot_key_memory(bytes));
            let mut preloaded = Verifier::new(config);
            assert_eq!(preloaded.preload(&known), known.len());
            preloaded.preload(&EDGES);
            // No tables; tables for most keys; and so few that they keep changing hands.
            for verifier in [with_memory(0), preloaded, with_memory(256 << 10)] {
                verifiers.push((backend, verifier));
            }
        }
        Self {
            rule,
            verifiers,
            reached: HashSet::new(),
        }
    }

    fn judge(&mut self, cases: &[Case], batch_size: usize) {
        let rule = self.rule;
        let expected: Vec<_> = cases.iter().map(|case| oracle(case.item(), rule)).collect();
        for (case, &valid) in cases.iter().zip(&expected) {
            let reason = explain(&case.item(), rule);
            assert_eq!(reason.is_ok(), valid, "{reason:?} for {case:?}, {rule:?}");
            if self.reached.insert(reason) {
                eprintln!("reached {reason:?} under {rule:?}");
            }
        }
        for (backend, verifier) in &mut self.verifiers {
            // Repeats put each case into many lanes.
            let size = match backend.lanes() {
                1 => cases.len(),
                _ => cases.len().max(batch_size),
            };
            let items: Vec<Item> = cases.iter().cycle().take(size).map(Case::item).collect();
            let wanted = || expected.iter().copied().cycle().take(size);
            let mut verdicts: Vec<_> = wanted().map(|valid| !valid).collect();
            verifier.verify(&items, &mut verdicts);
            assert_eq!(verdicts, Vec::from_iter(wanted()), "{verifier:?} {cases:?}");
        }
    }
}
