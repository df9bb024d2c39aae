//! `setup`, the guard and `check --live`, through the built binary, with a real daemon in front
//! of a mock validator. tests/agave/validator runs them against real ones.

mod advertise;
mod live;
mod refusals;
mod setup;
mod site;
mod steering;
mod validator;
