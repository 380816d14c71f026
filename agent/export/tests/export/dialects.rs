//! One whole trace in each dialect. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

use std::path::Path;
use std::{env, fs};

use overhear_export::{Dialect, Settings};
use overhear_model::call::Operation;
use overhear_model::http::Side;
use serde_json::Value;

use crate::fixtures::*;

const DIALECTS: [(Dialect, &str); 3] =
    [(Dialect::Otel, "otel"), (Dialect::OtelNext, "otel-next"), (Dialect::Openinference, "openinference")];

#[test]
fn each_dialect_matches_its_snapshot() {
    for (dialect, name) in DIALECTS {
        let file = written(Settings { dialect: Some(dialect), ..with_content() }, whole_trace());
        let outline = outline(&serde_json::from_str(&file).unwrap());
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/snapshots/{name}.txt"));
        if env::var_os("UPDATE_SNAPSHOTS").is_some() {
            fs::write(&path, &outline).unwrap();
        }
        assert_eq!(outline, fs::read_to_string(path).unwrap(), "{name}");
    }
}

#[test]
fn each_dialect_reads_back_as_it_was() {
    for (dialect, name) in DIALECTS {
        let file = written(Settings { dialect: Some(dialect), ..with_content() }, whole_trace());
        assert_eq!(read(&file), whole_trace(), "{name}");
    }
}

#[test]
fn every_operation_is_read_back_as_a_call_and_a_hosted_agent_is_no_run() {
    for (dialect, name) in DIALECTS {
        let settings = Settings { dialect: Some(dialect), ..Settings::default() };
        let calls = |side| {
            Operation::ALL.map(|operation| {
                let mut call = call_with(1, |model| model.inference.operation = operation);
                model(&mut call).side = side;
                call.agent.name = Some("triager".into());
                call
            })
        };
        let spans = [calls(Side::Client), calls(Side::Server)].concat();
        let file = written(settings, spans.clone());
        assert_eq!(read(&file), spans, "{name}");
        assert!(file.contains("invoke_agent triager") && file.contains("chat gpt-4o"), "{file}");
    }
}

#[test]
fn a_duplicate_has_no_tokens_or_cost() {
    for (dialect, _) in DIALECTS {
        let settings = Settings { dialect: Some(dialect), ..Settings::default() };
        let file = written(settings, [call_with(1, |model| model.duplicate = true)]);
        assert!(file.contains("gpt-4o") && !file.contains("token") && !file.contains("cost"), "{file}");
    }
}

#[test]
fn numbers_that_otlp_cannot_hold_are_absent() {
    let odd = call_with(1, |model| {
        model.inference.parameters.temperature = Some(f64::NAN);
        model.inference.usage.input = Some(u64::MAX);
    });
    let file = written(Settings::default(), [odd]);
    assert_eq!(attribute(&file, "gen_ai.request.temperature"), Value::Null);
    assert_eq!(attribute(&file, "gen_ai.usage.input_tokens"), Value::Null);
    assert_eq!(attribute(&file, "gen_ai.usage.output_tokens"), "10");
}

/// The request with one attribute to a line, and without empty fields, our version or the capture's id.
fn outline(request: &Value) -> String {
    fn walk(name: &str, value: &Value, indent: usize, out: &mut String) {
        match value {
            Value::Object(pair) if pair.contains_key("key") => {
                let key = pair["key"].as_str().unwrap();
                *out += &format!("{:indent$}{key} = {}\n", "", pair["value"]);
            }
            Value::Object(fields) => {
                *out += &format!("{:indent$}{name}\n", "");
                let (nested, plain): (Vec<_>, Vec<_>) =
                    fields.iter().partition(|(_, value)| value.is_array() || value.is_object());
                plain.iter().chain(&nested).for_each(|(name, value)| walk(name, value, indent + 2, out));
            }
            Value::Array(items) => items.iter().for_each(|item| walk(name, item, indent, out)),
            _ if *value == 0 || *value == "" || name == "version" => {}
            _ => *out += &format!("{:indent$}{name}: {value}\n", ""),
        }
    }
    let mut group = request["resourceSpans"][0].clone();
    let resource = group["resource"]["attributes"].as_array_mut().unwrap();
    resource.retain(|pair| !pair["key"].as_str().unwrap().starts_with("overhear.capture."));
    resource.sort_by_key(|pair| pair["key"].to_string());
    let mut out = String::new();
    walk("resourceSpans", &group, 0, &mut out);
    out
}
