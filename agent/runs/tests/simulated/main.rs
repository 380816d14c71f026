//! `Runs` under simulated time.

mod crews;
mod crowd;
mod effects;
mod final_tools;
mod gateways;
mod mcp;
mod memory;
mod properties;
mod retries;
mod retrieval;
mod runs;
mod sessions;
mod sim;
mod sub_agents;
mod tenants;
mod text;
mod twice;
