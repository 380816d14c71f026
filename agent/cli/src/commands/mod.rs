//! One module for each command.

pub mod doctor;
pub mod report;
pub mod run;
pub mod show;
pub mod watch;
