//! The dashboard and the alerts, against a real Prometheus.

#![cfg(feature = "suites")]

mod errands;
mod plan;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use overhear_tests::*;
use plan::{Plan, chat};
use tempfile::TempDir;

/// Grafana's variables, as they are when the dashboard opens.
const VARIABLES: [(&str, &str); 5] = [
    ("$namespace", ".*"),
    ("$service", ".*"),
    ("$role", "client"),
    ("$__rate_interval", "5m"),
    ("$__range", "5m"),
];

#[test]
fn the_alerts_pass_their_tests() -> Result<()> {
    Command::new(program("promtool")?).args(["test", "rules"]).arg(deploy("alerts.test.yaml")).run()
}

#[test]
fn every_query_has_data_and_totals_equal_the_spans() -> Result<()> {
    let prometheus = program("prometheus")?;
    in_private_network(|| {
        let folder = TempDir::new()?;
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": [deploy("alerts.yaml")],
            "scrape_configs": [{"job_name": "overhear", "static_configs": [{"targets": ["127.0.0.1:9464"]}]}],
        });
        fs::write(folder.path().join("prometheus.yml"), config.to_string())?;
        let mut server = Command::new(prometheus);
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&folder);
        let mut server = Process::start(&mut server)?;
        server.wait_for("ready to receive")?;

        let tool = json!([{"name": "search", "arguments": {"q": "x"}}]);
        let faults = [
            json!({"when": {"user": "loop", "results_below": 3}, "reply": {"tool_calls": tool}}),
            json!({"when": {"user": "long"}, "reply": {"finish": "length"}}),
            json!({"when": {"user": "cached"}, "reply": {"usage": {"input": 900, "output": 9, "cache_read": 512}}}),
            json!({"when": {"user": "flaky"}, "times": 1, "reply": {"status": 500}}),
            json!({"when": {"user": "bad"}, "reply": {"status": 400}}),
        ];
        let mock = Mock::start([faults.to_vec(), errands::rules()].concat().into())?;
        let site = errands::Site::start()?;
        let mut requests =
            ["loop", "long", "cached", "flaky", "flaky", "bad", "unpriced", "in part"].map(chat);
        requests[0]["body"]["tools"] = json!([{"type": "function", "function": {"name": "search"}}]);
        requests[6]["body"]["model"] = "home-made".into();
        requests[7]["body"]["model"] = "gpt-4o-search-preview".into();
        let plan = Plan::new(json!({"requests": requests, "hold": true}))?;
        let streamed =
            json!({"model": "gpt-4o", "stream": true, "messages": [{"role": "user", "content": "Hi"}]});
        let mut client = Command::new("sh");
        client.args(["-c", r#"curl --silent --json "$0" "$MOCK_URL/v1/chat/completions" && exec "$@""#]);
        wrap(client.arg(streamed.to_string()), &plan.client(&mock));
        let mut run = Observer::new()
            .args(["--listen=127.0.0.1:9464"])
            .spawn(wrap(&mut site.agent(&mock)?, &client))?;
        run.wait_for("posted")?;
        // The failed call is held for a retry first.
        let spans = run.wait_for_models(mock.ledger().calls.len() - 1)?;

        let (input, output) = spans.tokens();
        let cost: f64 = spans.models().iter().filter_map(|span| span["overhear.cost.usd"].as_f64()).sum();
        assert!(input > 0 && cost > 0.0);
        for (total, expected) in [
            ("sum(overhear_calls_total)", spans.models().len() as f64),
            (r#"sum(gen_ai_client_token_usage_sum{gen_ai_token_type="input"})"#, input as f64),
            (r#"sum(gen_ai_client_token_usage_sum{gen_ai_token_type="output"})"#, output as f64),
            ("sum(overhear_cost_total)", cost),
            ("sum(overhear_runs_looping_total)", 1.0),
            (r#"sum(overhear_effects_total{gen_ai_tool_name="build"})"#, 301.0),
            ("sum(overhear_retrieval_documents_count)", 2.0),
            ("sum(overhear_calls_unread_total)", 1.0),
        ] {
            has_data(&format!("abs({total} - {expected}) < 1e-9"))?;
        }
        let dashboard: Value = serde_json::from_slice(&fs::read(deploy("dashboard.json"))?)?;
        let panels = dashboard["panels"].as_array().context("no panels")?;
        let targets: Vec<_> =
            panels.iter().filter_map(|panel| panel["targets"].as_array()).flatten().collect();
        for target in &targets {
            let query = target["expr"].as_str().context("no query")?.to_owned();
            has_data(&VARIABLES.iter().fold(query, |query, (name, value)| query.replace(name, value)))?;
        }
        println!("{} queries have data", targets.len());
        let alerts = fs::read_to_string(deploy("alerts.yaml"))?;
        let words = alerts.split(|c: char| !c.is_ascii_alphabetic() && c != '_');
        words.filter(|word| word.ends_with("_total")).try_for_each(has_data)
    })
}

fn has_data(query: &str) -> Result<()> {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "http://127.0.0.1:9090/api/v1/query", "--data-urlencode"]);
    curl.arg(format!("query={query}"));
    wait_until(query, || curl.read().is_ok_and(|answer| answer.contains(r#""result":[{"#)))
}

/// From Debian's package, unpacked and not installed, since that would start a service.
fn program(name: &str) -> Result<PathBuf> {
    let dir = cached("prometheus", "debian", |dir| {
        let unpack = "apt-get download prometheus && dpkg-deb --extract ./*.deb . && rm ./*.deb";
        Command::new("sh").args(["-c", unpack]).current_dir(dir).read().map(drop)
    })?;
    Ok(dir.join("usr/bin").join(name))
}

fn deploy(name: &str) -> PathBuf {
    project_dir().join("deploy").join(name)
}
