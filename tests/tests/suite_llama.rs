//! A real llama.cpp server with a small real model, seen from the client, the server and a tap.
#![cfg(feature = "suites")]

use std::process::Command;

use overhear_tests::*;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[test]
fn token_counts_equal_the_servers_own() -> Result<()> {
    let mut server = Command::new(conda("llama", &["llama.cpp=9222=cpu*"])?.join("bin/llama-server"));
    let model = cached("gguf", MODEL, |dir| {
        Python::named("gguf")?.script("tests/clients/to_gguf.py").arg(MODEL).arg(dir.join("model.gguf")).run()
    })?;
    server
        .args(["--port", "8080", "--threads", "1", "--ctx-size", "1024", "--model"])
        .arg(model.join("model.gguf"));
    let mut client = Python::named("sdk")?.script("tests/clients/llama_client.py");
    client.env("OPENAI_BASE_URL", "http://127.0.0.1:8080/v1");

    in_private_network(|| {
        let mut serving = Observer::new().listen().spawn(&server)?;
        serving.wait_for("server is listening")?;
        let mut tap = Observer::new().start("tap", ["-i", "lo", "port 8080"])?;
        tap.wait_for("listening on")?;
        let calling = Observer::new().run(&client)?;

        let expected: Vec<Value> = serde_json::from_str(&calling.stdout)?;
        let served = serving.wait_for_models(expected.len())?;
        for (spans, kind) in [(&calling.spans, 3), (&tap.stop()?.spans, 3), (&served, 2)] {
            let names = ["gen_ai.response.id", "gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"];
            let counts: Vec<_> = spans.iter().map(|span| json!(names.map(|name| &span[name]))).collect();
            assert_eq!(counts, expected);
            assert!(spans.iter().all(|span| span.kind == kind));
        }
        let metrics = serving.metrics()?;
        assert_eq!(metrics.sum("gen_ai_server_request_duration_seconds_count", &[]), 10.0);
        assert_eq!(metrics.sum("gen_ai_server_time_to_first_token_seconds_count", &[]), 6.0);
        assert_eq!(metrics.sum("gen_ai_server_time_per_output_token_seconds_count", &[]), 6.0);
        println!("id, input and output tokens: {}", calling.stdout);
        Ok(())
    })
}
