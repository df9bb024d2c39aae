//! What each of Agave's worker threads keeps between turns.

use std::cell::{RefCell, RefMut};

use log::{error, info};
use sigverify_ed25519::{Config, SharedTables, Verifier};

use crate::LOG_TARGET;
use crate::sample::Sampler;
use crate::settings::Settings;

/// One thread's verifier. A clone is for another thread: it shares the tables,
/// and falls back to Agave's verifier when this one does.
#[derive(Clone)]
pub struct Worker(Option<RefCell<State>>);

pub(crate) struct State {
    tables: SharedTables,
    pub verifier: Verifier,
    pub sampler: Sampler,
}

impl Worker {
    /// Reads `SIGVERIFY_TPU` and `SIGVERIFY_TPU_SAMPLE`, and logs the result.
    /// A bad value must not keep a validator from starting, so it is logged as
    /// an error and leaves Agave's verifier in place.
    pub fn from_env() -> Self {
        match Settings::from_env() {
            Ok(Some(settings)) => return Self::new(&settings),
            Ok(None) => info!(target: LOG_TARGET, "sigverifyd: off; Agave verifies everything"),
            Err(why) => error!(target: LOG_TARGET, "sigverifyd: off, because {why}"),
        }
        Self(None)
    }

    pub(crate) fn new(settings: &Settings) -> Self {
        let sample = settings
            .sample_period
            .map_or("none".into(), |period| format!("1 in {period}"));
        info!(
            target: LOG_TARGET,
            "sigverifyd: verifying the TPU's transactions with {}; sample: {sample}",
            settings.backend.name()
        );
        let tables = SharedTables::new(Config::default().with_backend(settings.backend));
        Self(Some(RefCell::new(State {
            verifier: tables.verifier(),
            tables,
            sampler: Sampler::new(settings.sample_period),
        })))
    }

    /// This worker's state, or `None` if Agave is to verify everything.
    pub(crate) fn state(&self) -> Option<RefMut<'_, State>> {
        let state = self.0.as_ref()?.borrow_mut();
        (!state.sampler.has_differed()).then_some(state)
    }
}

impl Clone for State {
    fn clone(&self) -> Self {
        Self {
            tables: self.tables.clone(),
            verifier: self.tables.verifier(),
            sampler: self.sampler.clone(),
        }
    }
}
