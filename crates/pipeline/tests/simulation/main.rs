//! The pipeline in virtual time, with a scripted verifier and scripted destinations.

mod activity;
mod allocation;
mod back_pressure;
mod chain;
mod destinations;
mod fairness;
mod invalid;
mod overload;
mod rates;
mod repeats;
mod rig;
mod scenario;
mod schedules;
mod waking;
