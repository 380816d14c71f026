//! `--prices`.

use overhear_model::money::{TABLE_DATE, TABLE_VERSION};

use super::Priced::*;
use super::*;

const BUILT_IN: &str = include_str!("../../../src/prices/table.json");

fn own(name: &str, prices: Value) -> Value {
    json!({"id": "openai", "models": [{"id": name, "prices": prices}]})
}

fn read(file: &Value) -> Prices {
    Prices::with_overrides(&file.to_string()).unwrap()
}

#[test]
fn the_built_in_table_is_a_valid_file_with_the_date_that_users_see() {
    let table: Value = serde_json::from_str(BUILT_IN).unwrap();
    assert_eq!((&table["source"], &table["date"]), (&json!(TABLE_VERSION), &json!(TABLE_DATE)));
    let prices = Prices::with_overrides(BUILT_IN).unwrap();
    // As a file, it gives what it gives when built in.
    for script in [
        completion("eu.api.openai.com", "gpt-5.5", json!({})),
        completion("x.openai.azure.com", "gpt-4o", json!({})),
        completion("gateway.corp", "anthropic/claude-opus-5", json!({})),
        completion("router.huggingface.co/groq", "openai/gpt-oss-120b", json!({})),
    ] {
        let inference = under(&prices, &script);
        assert_eq!(priced(&inference), priced(&script.inference()), "{}", script.url);
        assert!(inference.cost.unwrap().table().unwrap().starts_with("custom "));
    }
    assert_eq!(priced(&under(&prices, &completion("localhost:8000", "gpt-oss-120b", json!({})))), Absent);
    assert_eq!(priced(&under(&prices, &completion("localhost:11434", "gpt-4", json!({})))), Absent);
}

#[test]
fn a_file_adds_to_the_table_and_overrides_it() {
    let qwen = json!({"id": "qwen", "match": {"contains": "Qwen"}, "prices": {"input_mtok": 0}});
    let prices = read(&json!([
        own("o3", json!({"input_mtok": 1, "output_mtok": 2})),
        own("gpt-oss-20b", json!({"input_mtok": 1, "output_mtok": 1})),
        {"id": "own", "api_pattern": "https://llm\\.corp", "models": [qwen]},
    ]));
    let call = |host, name, extra| under(&prices, &completion(host, name, extra));
    let ollama = || json!({"system_fingerprint": "fp_ollama"});
    assert_eq!(priced(&call("api.openai.com", "o3", json!({}))), Table(12_000));
    assert_eq!(priced(&call("eu.api.openai.com", "o3", json!({}))), Table(12_000));
    assert_eq!(priced(&call("api.openai.com", "o3", json!({"service_tier": "flex"}))), Absent);
    assert_eq!(priced(&call("llm.corp", "qwen3-8B", ollama())), Table(0));
    assert_eq!(priced(&call("box.corp", "gpt-oss-20b", ollama())), Table(11_000));
    assert_eq!(priced(&call("box.corp", "o3", ollama())), Absent);
    let table = |name| call("api.openai.com", name, json!({})).cost.unwrap().table().unwrap().to_owned();
    assert!(table("o3").starts_with("custom "));
    assert_eq!(table("gpt-4o"), TABLE_VERSION);
}

#[test]
fn a_file_gives_the_same_however_it_was_saved() {
    let provider = own("new", json!({"input_mtok": 1, "output_mtok": 2.5}));
    let text = format!("{:#}", json!([provider]));
    let wide = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 7] = [
        format!("\u{feff}\n{text}\n\n").replace('\n', "\r\n").into(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        text.replace("2.5", "\"2.5\"").replace("\"new\"", "\" New\"").replace("openai", "OpenAI").into(),
        provider.to_string().into(),
        json!({"providers": [provider]}).to_string().into(),
        [&b"[{\"id\": \"openai\", \"note\": \"caf\xe9\", \"models\": []}, "[..], &text.as_bytes()[1..]]
            .concat(),
    ];
    for file in files {
        let prices = Prices::with_overrides(&file).unwrap();
        assert_eq!(priced(&under(&prices, &completion("api.openai.com", "new", json!({})))), Table(12_500));
    }
}

#[test]
fn prices_follow_the_time_of_day_the_prompt_s_length_and_variants() {
    // The calls are made at midnight.
    let daily = |start, end| {
        let cheap =
            json!({"constraint": {"start_time": start, "end_time": end}, "prices": {"input_mtok": 1}});
        json!({"prices": [{"prices": {"input_mtok": 2}}, cheap]})
    };
    let stepped =
        |start| json!({"prices": {"input_mtok": {"base": 1, "tiers": [{"start": start, "price": 3}]}}});
    let variant = |when| json!({"prices": {"input_mtok": 2}, "price_variants": [{"when": when, "prices": {"input_mtok": 4}}]});
    let cases = [
        (daily("22:00:00Z", "06:00:00Z"), 10_000),
        (daily("00:30:00", "16:30:00"), 20_000),
        (daily("07:00:00+08:00", "09:00:00+08:00"), 10_000),
        (stepped(10_000), 10_000),
        (stepped(9999), 30_000),
        (variant(json!({"region": "eu"})), 40_000),
        (variant(json!({"region": "us"})), 20_000),
    ];
    for (entry, expected) in cases {
        let prices =
            read(&json!([{"id": "openai", "models": [merged(json!({"id": "new"}), entry.clone())]}]));
        assert_eq!(
            priced(&under(&prices, &completion("eu.api.openai.com", "new", json!({})))),
            Table(expected),
            "{entry}"
        );
    }
}

#[test]
fn a_unit_that_only_a_newer_table_knows_makes_its_model_s_cost_a_lower_bound() {
    let units = json!({"wishes": {"per": 1000, "price_key": "wishes_kcount"}});
    let prices = read(
        &json!({"units": units, "providers": [own("new", json!({"input_mtok": 1, "wishes_kcount": 9}))]}),
    );
    assert_eq!(priced(&under(&prices, &completion("api.openai.com", "new", json!({})))), AtLeast(10_000));
}

#[test]
fn a_bad_file_is_refused_with_its_cause() {
    let model = |prices| json!([own("m", prices)]).to_string();
    let cases = [
        ("[{".to_owned(), "line 1 column 2"),
        (String::new(), "a list of providers"),
        ("{}".to_owned(), "a list of providers"),
        ("<html>".to_owned(), "a list of providers"),
        ("// Ours\n[]".to_owned(), "a comment"),
        ("[3]".to_owned(), "expected a provider"),
        (model(json!({})).replace("prices", "price"), "missing field `prices`"),
        (model(json!({"input_mtoks": 1})), "input_mtoks"),
        (model(json!({"cache_mtok": 1})), "cache_mtok"),
        (model(json!({"input_kcount": 1})), "input_kcount"),
        (model(json!({"input_mtok": -1})), "input_mtok is -1"),
        (model(json!({"input_mtok": "1,5"})), "input_mtok is \"1,5\""),
        (model(json!([{"constraint": {"start_date": "01/02/2027"}, "prices": {}}])), "YYYY-MM-DD"),
        (json!([{"id": "p", "api_pattern": "(", "models": []}]).to_string(), "no regular expression"),
    ];
    for (file, cause) in cases {
        let error = Prices::with_overrides(&file).unwrap_err().to_string();
        assert!(error.contains(cause), "{file}: {error}");
    }
}
