//! No billed call goes without a span or a leaf: calls that finish later, the smaller APIs, and the catch-all.

mod agents;
mod batches;
mod catch_all;
mod grpc;
mod jobs;
mod media;
mod properties;
mod providers;
#[path = "../calls/rig.rs"]
mod rig;
mod sockets;

use overhear_genai::Config;
use overhear_model::leaf::{LeafKind, names};

use crate::rig::*;

/// Plays the scripts to their ends, and then stops observing. Gives each call as [`line`] does.
fn observe(scripts: &[Script]) -> Vec<String> {
    calls(scripts).iter().map(line).collect()
}

fn calls(scripts: &[Script]) -> Vec<Call> {
    let mut rig = Rig::new(Config { content: true, ..config() });
    scripts.iter().for_each(|script| _ = rig.play(script));
    rig.shut_down()
}

/// The operation, the model, input and output tokens, and what is amiss. For a leaf, the API that it names.
fn line(call: &Call) -> String {
    let inference = match &call.kind {
        CallKind::Leaf(leaf) => {
            assert!(leaf.kind == LeafKind::Unread && leaf.stands_alone);
            return format!("unread {}", leaf.get(names::UNREAD_API).unwrap());
        }
        _ => model(call),
    };
    let count = |count: Option<u64>| count.map_or("-".to_owned(), |count| count.to_string());
    let model = inference.response_model.as_deref().or(inference.request_model.as_deref());
    let mut words = vec![
        inference.operation.as_str().to_owned(),
        model.unwrap_or("-").to_owned(),
        format!("{}/{}", count(inference.usage.input), count(inference.usage.output)),
    ];
    words.extend(inference.usage_missing.then(|| "missing".to_owned()));
    words.extend(call.error.clone());
    words.join(" ")
}

fn get(url: &str) -> Script {
    open("GET", url).then([Step::End(Part::Request)])
}

/// The text of the first choice.
fn said(call: &Call) -> String {
    let content = model(call).content.as_ref().unwrap();
    let text = |part: &overhear_model::content::MessagePart| match part {
        overhear_model::content::MessagePart::Text(text) => text.0.clone(),
        _ => String::new(),
    };
    content.output[0].parts.iter().map(text).collect()
}

#[track_caller]
fn assert_cost(call: &Call, usd: f64) {
    let cost = model(call).cost.as_ref().expect("a cost").usd;
    assert!((cost - usd).abs() < 1e-9, "{cost} is not {usd}");
}
