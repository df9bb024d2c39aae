//! `setup` and `check --live`, through the built binary, against a mock validator.
//! benches/agave/validator runs them against a real one.

#[path = "../harness/mod.rs"]
mod harness;
mod live;
mod setup;
mod validator;
