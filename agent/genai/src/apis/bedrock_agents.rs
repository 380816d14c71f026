//! Bedrock's `InvokeAgent` and `InvokeInlineAgent`. Only a trace, which the request must ask for, states usage.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use overhear_json::{Json, Str, text};
use overhear_model::call::{Operation, Usage};

use super::{Api, Route, hosted, id_after};
use crate::meter::Meter;
use crate::part::{Part, Parts};
use crate::prompt::{Prompt, Role};
use crate::reply::Reply;

pub static API: Api = Api {
    owner: "aws.bedrock",
    operation: Operation::InvokeAgent,
    route: |path| {
        let id = |kind| id_after(path, kind).and_then(text::id);
        let inline = path.strip_prefix("/agents/").filter(|session| !session.contains('/'));
        match Route::matching(path, &["agents/*/agentAliases/*/sessions/*/text"]) {
            Some(_) => Some(Route { agent: id("agents"), conversation: id("sessions"), ..Route::certain() }),
            None => inline.map(|session| Route { conversation: text::id(session), ..Route::default() }),
        }
    },
    fits: |request| request.has("foundationModel") && request.has("instruction"),
    request,
    answers: |name, _| matches!(name, "chunk" | "trace" | "returnControl" | "files"),
    answer,
    ..Api::BASE
};

fn request(prompt: &mut Prompt, request: Json<'_>) {
    prompt.inference.request_model = request.get("foundationModel").str().name();
    prompt.inference.parameters.stream = Some(true);
    prompt.identity.agent.name = request.get("agentName").str().name();
    prompt.instructions(request.get("instruction"), crate::part::typed);
    prompt.input(request.get("inputText"));
    let state = request.any(&["sessionState", "inlineSessionState"]);
    if let Some(result) = only(state.get("returnControlInvocationResults")) {
        prompt.message(Role::User);
        prompt.push(Part::Result {
            id: state.get("invocationId").str(),
            name: result.any(&["function", "apiPath"]).str(),
            value: result.get("responseBody"),
            failed: result.word("responseState") == b"FAILURE",
        });
    }
}

fn answer(reply: &mut Reply, name: &str, event: Json<'_>) {
    match name {
        "chunk" => {
            let bytes = BASE64_STANDARD.decode(&*event.get("bytes").str().decode()).unwrap_or_default();
            let quoted = serde_json::Value::from(String::from_utf8_lossy(&bytes)).to_string();
            reply.push(Part::Text(Str::new(&quoted.as_bytes()[1..quoted.len() - 1])));
        }
        "returnControl" => {
            if let Some(input) = only(event.get("invocationInputs")) {
                let id = event.get("invocationId").str();
                let name = input.any(&["function", "apiPath"]).str();
                reply.push(Part::Call { id, name, arguments: input.get("parameters") });
            }
        }
        "trace" => event.get("trace").fields().for_each(|(kind, step)| trace(reply, kind, step)),
        _ => {}
    }
}

/// A step's input names its model, and its output, in a later event, has the usage.
fn trace(reply: &mut Reply, kind: &[u8], step: Json<'_>) {
    let others = ["knowledgeBaseLookupOutput", "codeInterpreterInvocationOutput"];
    reply.meter.partial |= kind == b"guardrailTrace" || step.get("observation").has_any(&others);
    let input = step.get("modelInvocationInput");
    if input.exists() {
        reply.identify(Json::default(), input.get("foundationModel"));
        hosted::begin_request(reply, input.get("foundationModel").str().name());
    }
    let output = step.get("modelInvocationOutput");
    let usage = output.at("metadata.usage");
    if usage.exists() {
        let mut request = Meter::default();
        let input = usage.get("inputTokens").count();
        request.update_final(Usage { input, output: usage.get("outputTokens").count(), ..Usage::default() });
        hosted::end_request(reply, request);
    } else if output.exists() {
        reply.lose();
    }
}

/// The one action of a list. Several share one id, by which no result could be told from another.
fn only(actions: Json<'_>) -> Option<Json<'_>> {
    let (_, action) = actions.first().fields().next()?;
    (actions.items().count() == 1).then_some(action)
}
