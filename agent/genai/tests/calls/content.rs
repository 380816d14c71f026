//! Prompts and answers: only when asked for, and bounded.

use std::sync::Arc;

use overhear_genai::Config;
use overhear_model::chunk::Connection;
use overhear_model::content::{Media, MessagePart, Text};
use overhear_model::process::Process;

use crate::rig::*;
use crate::samples;

fn text(text: &str) -> Text {
    Text(text.to_owned())
}

#[test]
fn there_is_none_by_default_or_for_a_denied_process() {
    let mut denied = Rig::new(Config { content: true, ..config() });
    let process = Arc::new(Process { content_denied: true, ..Process::default() });
    denied.connection = Arc::new(Connection { process, ..Connection::default() });
    for mut rig in [Rig::new(config()), denied] {
        for sample in samples::all() {
            let mut call = rig.call(&sample.next);
            // Evidence for joins, which no span carries.
            call.clues.answer = Text::default();
            call.inference_mut().unwrap().tool_calls.iter_mut().for_each(|tool| tool.argument_texts.clear());
            let call = format!("{call:?}").replace("answer: Text(0 bytes)", "");
            assert!(!call.contains("Text(") && call.contains("content: None"), "{call}");
        }
    }
}

#[test]
fn messages_keep_their_roles_and_parts() {
    let content = samples::anthropic().next.inference().content.unwrap();
    assert_eq!(content.system, [MessagePart::Text(text("Be brief."))]);
    assert_eq!(
        content.input.iter().map(|message| &*message.role).collect::<Vec<_>>(),
        ["user", "assistant", "tool"]
    );
    let result = MessagePart::ToolCallResponse { id: Some(samples::ID.into()), response: text("Sunny") };
    assert_eq!(content.input[2].parts, [result]);
    assert_eq!((&*content.tools[0].kind, &content.tools[0].parameters), ("function", &Some(text("{}"))));
    assert_eq!((content.output[0].finish_reason.as_deref(), content.cut), (Some("tool_use"), false));
}

#[test]
fn media_is_a_blob_a_uri_or_a_file() {
    let media = |modality: &str, mime: Option<&str>| Media {
        modality: modality.into(),
        mime_type: mime.map(Into::into),
    };
    let blob = MessagePart::Blob { media: media("image", Some("image/png")), content: text("AAAA") };
    let cases = [
        (json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}), blob.clone()),
        (
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
            blob,
        ),
        (
            json!({"type": "input_image", "image_url": "https://h/a"}),
            MessagePart::Uri { media: media("image", None), uri: text("https://h/a") },
        ),
        (
            json!({"type": "file", "file": {"file_id": "f1"}}),
            MessagePart::File { media: media("document", None), id: text("f1") },
        ),
    ];
    for (block, expected) in cases {
        let request = json!({"messages": [{"role": "user", "content": [block]}], "stop": "END"});
        let content = post(CHAT, request).respond(500, &[], "").inference().content.unwrap();
        assert_eq!((&content.input[0].parts, content.stop_sequences), (&vec![expected], vec![text("END")]));
    }
}

#[test]
fn a_huge_prompt_is_cut_between_words_and_keeps_its_newest_messages() {
    let long = json!({"role": "user", "content": "sk-secret-key ".repeat(80_000)});
    let mut messages = vec![long; 5];
    messages.push(json!({"role": "user", "content": "Last"}));
    let body = format!(r#"{{"messages":{}}}"#, Value::from(messages));
    let content = post_text(CHAT, body).respond(500, &[], "").inference().content.unwrap();
    assert!(content.cut && content.input.len() < 6);
    assert_eq!(content.input.last().unwrap().parts, [MessagePart::Text(text("Last"))]);
    let MessagePart::Text(Text(kept)) = &content.input[0].parts[0] else { panic!() };
    assert!(kept.len() <= 1 << 20 && kept.ends_with(" sk-secret-key"));
}
