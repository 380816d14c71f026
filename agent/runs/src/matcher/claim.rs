//! Finds the open tool that an MCP call carries out.

use overhear_model::call::ToolCall;
use overhear_model::link::Evidence;

use super::narrow;
use super::results::tool_with_unique_id;
use crate::ids::ToolId;
use crate::index::Key;
use crate::open::{Open, Sign};
use crate::tenants::Scope;

/// One response may ask for the same call this often.
const MAX_EQUAL_TOOLS: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    None,
    Tool(ToolId, Evidence),
    Ambiguous,
}

/// By the model's call id where the client passes that on, and else by name and arguments.
pub fn claim(wanted: &ToolCall, scope: &Scope, open: &Open) -> Claim {
    let by_unique_id = wanted.id.as_deref().and_then(|id| tool_with_unique_id(id, open));
    if let Some((id, _)) = by_unique_id.filter(|(_, tool)| !tool.has_mcp_call_in_flight()) {
        return Claim::Tool(id, Evidence::CallId);
    }
    let by_id = wanted.id.as_deref().map(|id| (Sign::Id(id), Evidence::CallId));
    let by_arguments = wanted.arguments_hash.map(|hash| (Sign::Arguments(hash), Evidence::Argument));
    let mut claims = by_id.into_iter().chain(by_arguments).map(|sign| by_sign(sign, wanted, scope, open));
    claims.find(|&claim| claim != Claim::None).unwrap_or(Claim::None)
}

fn by_sign((sign, evidence): (Sign, Evidence), wanted: &ToolCall, scope: &Scope, open: &Open) -> Claim {
    let ids = open.signs().in_tenant(Key::of(sign), scope).take(MAX_EQUAL_TOOLS + 1);
    let mut tools: Vec<_> = ids.filter_map(|id| Some((id, open.tool(id)?))).collect();
    if tools.len() > MAX_EQUAL_TOOLS {
        return Claim::Ambiguous;
    }
    tools.retain(|(_, tool)| {
        let has_same_id = wanted.id.is_some() && tool.call().id == wanted.id;
        // One that is still being carried out can't be sent again.
        !tool.has_mcp_call_in_flight() && (has_same_id || is_named_after(&tool.call().name, &wanted.name))
    });
    narrow(&mut tools, |(_, tool)| tool.owner().process == scope.owner.process);
    narrow(&mut tools, |(_, tool)| !tool.has_mcp_call());
    narrow(&mut tools, |(_, tool)| tool.call().name == wanted.name);
    match tools.first() {
        None => Claim::None,
        Some(&(id, first)) if tools.iter().all(|(_, tool)| tool.run() == first.run()) => {
            Claim::Tool(id, evidence)
        }
        Some(_) => Claim::Ambiguous,
    }
}

/// Clients put the server's name before a tool's, and replace what the model's API does not allow.
fn is_named_after(offered: &str, served: &str) -> bool {
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'_' };
    let mut offered = offered.bytes().rev().map(plain);
    served.bytes().rev().all(|byte| offered.next() == Some(plain(byte)))
        && offered.next().is_none_or(|separator| separator == b'_')
}
