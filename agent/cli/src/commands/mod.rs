//! One module for each command.

pub mod report;
pub mod run;
pub mod show;
pub mod watch;
