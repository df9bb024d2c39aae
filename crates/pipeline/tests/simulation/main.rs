//! The pipeline in virtual time, with a scripted verifier and scripted destinations.

mod allocation;
mod destinations;
mod fairness;
mod repeats;
mod rig;
mod schedules;
mod waking;
