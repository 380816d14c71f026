//! `Runs` under simulated time.

mod crews;
mod crowd;
mod final_tools;
mod gateways;
mod leaves;
mod mcp;
mod memory;
mod properties;
mod retries;
mod runs;
mod sessions;
mod sim;
mod sub_agents;
mod tenants;
mod text;
mod twice;
