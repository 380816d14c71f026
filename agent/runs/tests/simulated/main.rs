//! `Runs` under simulated time.

mod mcp;
mod memory;
mod properties;
mod retries;
mod runs;
mod sessions;
mod sim;
mod sub_agents;
mod twice;
