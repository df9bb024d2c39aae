//! `setup`, the guard and `check --live`, through the built binary, with a real daemon in front
//! of a mock validator. benches/agave/validator runs them against real ones.

mod advertise;
#[path = "../harness/mod.rs"]
mod harness;
mod live;
mod refusals;
mod setup;
mod site;
mod steering;
mod validator;
