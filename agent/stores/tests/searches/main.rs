//! Plays exchanges into `Stores`, and checks the calls that it yields.

mod documents;
mod faults;
mod names;
mod properties;
mod recognition;
mod rig;
mod samples;
