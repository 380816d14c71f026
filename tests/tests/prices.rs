//! Costs from the wire to the span file, and `--prices` on `run`, `show` and `report`.

use std::fs;
use std::path::Path;

use overhear_tests::*;

fn shown(spans: &Path, prices: Option<&Path>) -> Result<Value> {
    let mut show = overhear();
    show.args(["show", "--json"]).arg(spans);
    prices.inspect(|prices| _ = show.arg("--prices").arg(prices));
    Ok(serde_json::from_str(&show.read()?)?)
}

fn write_prices(path: &Path) -> Result<()> {
    let model = json!({"id": "house-1", "prices": {"input_mtok": 10, "output_mtok": 100}});
    Ok(fs::write(
        path,
        format!("\u{feff}{:#}", json!([{"id": "openai", "models": [model]}])).replace('\n', "\r\n"),
    )?)
}

#[test]
fn a_run_that_is_priced_later_costs_what_it_would_have_at_once() -> Result<()> {
    let usage = json!({"input": 900, "output": 40});
    let lookup = json!([{"name": "lookup"}]);
    let mock = Mock::start(json!([
        {"when": {"results": 0}, "reply": {"model": "house-1", "tool_calls": lookup, "usage": usage}},
        {"reply": {"model": "house-1", "text": "Done.", "usage": usage}},
    ]))?;
    let dir = tempfile::tempdir()?;
    let prices = dir.path().join("prices.json");
    write_prices(&prices)?;
    let mut agent = system_python(&mock, "plain_agent.py");
    agent.arg("1");

    let at_once = Observer::new().args(["--quiet", "--prices"]).args([&prices]).run(&agent)?;
    assert_eq!(at_once.spans.runs()[0]["overhear.run.cost.usd"], 0.026);
    assert_eq!(at_once.spans.models()[0]["overhear.cost.source"], "table");

    let unpriced = Observer::new().args(["--quiet"]).run(&agent)?;
    let spans = &unpriced.file;
    assert_eq!(shown(spans, None)?["totals"]["unpriced_calls"], 2);
    let later = shown(spans, Some(&prices))?;
    assert_eq!(
        (&later["totals"]["unpriced_calls"], &later["totals"]["cost_usd"]),
        (&json!(0), &json!(0.026))
    );
    assert_eq!(later["traces"][0]["cost_usd"], 0.026, "{later}");

    let page = dir.path().join("report.html");
    overhear().arg("report").arg(spans).arg("--prices").arg(&prices).arg("-o").arg(&page).read()?;
    assert!(fs::read_to_string(page)?.contains("\"cost_usd\":0.026"));
    Ok(())
}

#[test]
fn a_stated_cost_and_a_local_server_are_known_in_the_file() -> Result<()> {
    let mock = Mock::start(json!([
        {"when": {"model": "gpt-4o"}, "reply": {"headers": {"x-litellm-response-cost": "0.5"}}},
        {"reply": {"headers": {"server": "llama.cpp"}}},
    ]))?;
    let stated = Observer::new().args(["--quiet"]).run(&curl_chat(&mock, "gpt-4o"))?;
    let call = &stated.spans.models()[0];
    assert_eq!(
        (&call["overhear.cost.usd"], &call["overhear.cost.source"]),
        (&json!(0.5), &json!("provider"))
    );

    let local = Observer::new().args(["--quiet"]).run(&curl_chat(&mock, "gpt-4"))?;
    let whole_table = project_dir().join("agent/genai/src/prices/table.json");
    assert_eq!(shown(&local.file, Some(&whole_table))?["totals"]["unpriced_calls"], 1);
    Ok(())
}

#[test]
fn a_bad_price_file_is_named_with_its_fault() -> Result<()> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("prices.json"), "[{\"id\": \"openai\",\n\"models\": [}]")?;
    let ended = Process::start(overhear().args(["show", "-", "--prices", "prices.json"]).current_dir(&dir))?
        .wait()?;
    assert!(
        !ended.status.success() && ended.stderr.contains("prices.json: expected value at line 2"),
        "{}",
        ended.stderr
    );
    Ok(())
}
