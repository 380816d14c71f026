//! Gemini, Vertex and xAI over gRPC. The suite `apis` checks the fields' numbers against the real SDKs.

use crate::rig::*;
use crate::{line, observe, said};

const GEMINI_METHOD: &str = "h/google.ai.generativelanguage.v1beta.GenerativeService/StreamGenerateContent";
const VERTEX_METHOD: &str = "h/google.cloud.aiplatform.v1.PredictionService/GenerateContent";

fn asked(url: &str, request: &[u8]) -> Script {
    let message = Step::Message(Part::Request, String::new(), request.to_vec());
    open("POST", url).header("content-type", "application/grpc").then([message, Step::End(Part::Request)])
}

pub fn call(url: &str, request: &[u8], answers: &[&[u8]]) -> Script {
    let answers = answers.iter().map(|answer| Step::Message(Part::Response, String::new(), answer.to_vec()));
    asked(url, request).events([]).then(answers).then([Step::Trailers(vec![("grpc-status", "0")])]).complete()
}

/// A field that holds text or a message.
fn field(tag: u32, parts: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(tag, &parts.concat(), &mut bytes);
    bytes
}

fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::uint64::encode(tag, &value, &mut bytes);
    bytes
}

pub fn all() -> [(Script, &'static str); 3] {
    let arguments = field(1, &[&field(1, &[b"city"]), &field(2, &[&field(3, &[b"Oslo"])])]);
    let function = [field(1, &[b"weather"]), field(2, &[&arguments])].concat();
    let counts = [number(1, 7), number(2, 3)].concat();
    let gemini = call(
        GEMINI_METHOD,
        &[field(1, &[b"models/g"]), field(2, &[&field(1, &[&field(2, &[b"Hi"])])])].concat(),
        &[
            &field(1, &[&field(1, &[&field(1, &[&field(2, &[b"Let me look."])])])]),
            &[
                field(1, &[&field(1, &[&field(1, &[&field(4, &[&function])])]), &number(2, 1)]),
                field(3, &[&counts]),
            ]
            .concat(),
        ],
    );
    let parts = [field(2, &[&field(1, &[b"Let me look."])]), field(2, &[&field(5, &[&function])])].concat();
    let vertex = call(
        VERTEX_METHOD,
        &[
            field(2, &[&field(2, &[&field(1, &[b"Hi"])])]),
            field(5, &[b"projects/p/locations/l/publishers/google/models/g"]),
        ]
        .concat(),
        &[&[field(2, &[&field(2, &[&parts]), &number(3, 1)]), field(4, &[&counts])].concat()],
    );
    let tool_call = field(3, &[&field(10, &[&field(1, &[b"weather"]), &field(2, &[br#"{"city":"Oslo"}"#])])]);
    let usage = [number(1, 1), number(2, 7), number(3, 10), number(6, 2)].concat();
    let xai = call(
        "h/xai_api.Chat/GetCompletion",
        &[field(1, &[&field(1, &[&field(1, &[b"Hi"])]), &number(2, 1)]), field(2, &[b"g"])].concat(),
        &[&[
            field(2, &[&number(1, 4), &field(3, &[&field(1, &[b"Let me look."]), &tool_call])]),
            field(9, &[&usage]),
        ]
        .concat()],
    );
    [(gemini, "gcp.gemini generate_content"), (vertex, "gcp.vertex_ai generate_content"), (xai, "x_ai chat")]
}

#[test]
fn each_service_gives_its_text_tool_call_and_counts() {
    for (script, expected) in all() {
        let call = script.call();
        assert_eq!(format!("{} {}", model(&call).provider, line(&call)), format!("{expected} g 7/3"));
        assert_eq!((&*said(&call), call.clues.history.len()), ("Let me look.", 1));
        assert_eq!(tools(&call), [r#"- weather {"city":"Oslo"}"#]);
    }
}

#[test]
fn a_status_other_than_zero_is_an_error_and_bills_nothing() {
    let status = vec![("grpc-status", "8")];
    let refuse = |url| {
        asked(url, &field(1, &[b"g"]))
            .then([Step::Response(200, status.clone()), Step::Trailers(status.clone())])
            .complete()
    };
    assert_eq!(
        observe(&[refuse(GEMINI_METHOD), refuse("h/xai_api.Image/GenerateImage")]),
        ["generate_content g -/- RESOURCE_EXHAUSTED"]
    );
}

#[test]
fn a_message_of_too_many_fields_is_refused_and_its_answer_still_counts() {
    let request = field(2, &[]).repeat(1 << 18);
    let call =
        call(VERTEX_METHOD, &request, &[&[field(2, &[&number(3, 1)]), field(4, &[&number(1, 7)])].concat()])
            .call();
    assert_eq!((&*line(&call), call.incomplete), ("generate_content - 7/0", Some(Incomplete::MessageLimit)));
}

#[test]
fn the_limit_on_fields_may_fall_inside_a_number() {
    // An unknown field takes three steps, and the last number never ends.
    for fields in 0..3 {
        let request = [number(15, 1).repeat((1 << 18) / 3 - fields), vec![0x78], vec![0x80; 9]].concat();
        assert!(call(VERTEX_METHOD, &request, &[]).call().incomplete.is_some());
    }
}
