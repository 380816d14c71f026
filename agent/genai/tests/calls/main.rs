//! Drives `Genai` with the events that `wire` would yield.

mod actions;
mod apis;
mod clues;
mod content;
mod faults;
mod limits;
mod mcp;
mod prices;
mod properties;
mod reasons;
mod recognition;
mod rig;
mod samples;
mod sockets;
