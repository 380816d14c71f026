//! The real client of each vector store and memory service, against Chroma, milvus-lite or a mock.

#![cfg(feature = "suites")]

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use overhear_tests::*;

/// In every query, document, filter, key and user's id. See `tests/clients/stores/planted.py`.
const MARK: &str = "planted";
const QUERY: &str = "When do I get my planted money back?";
const TEXTS: [&str; 2] = ["A planted refund takes five days.", "Les retours sont gratuits en été, planted."];
const FIRST_ID: &str = "00000000-0000-4000-8000-000000000007";

/// What a span's line shows, beside its name.
const SHOWN: [(&str, &str); 10] = [
    ("", "db.system.name"),
    ("by=", "gen_ai.provider.name"),
    ("store=", "gen_ai.memory.store.id"),
    ("record=", "gen_ai.memory.record.id"),
    ("top_k=", "gen_ai.request.top_k"),
    ("queries=", "overhear.retrieval.queries"),
    ("documents=", "overhear.retrieval.documents"),
    ("records=", "gen_ai.memory.record.count"),
    ("error=", "error.type"),
    ("incomplete=", "overhear.incomplete"),
];

fn line(span: &Span) -> String {
    let facts = SHOWN.iter().filter_map(|(label, name)| {
        let value = span.attributes.get(*name)?;
        let text = value.as_f64().map(|number| number.to_string()).or(value.as_str().map(str::to_owned))?;
        Some(format!(" {label}{text}"))
    });
    span.name.clone() + &facts.collect::<String>()
}

/// Runs a function of `clients.py` without and with `--content`, beside the servers that `serve` starts.
///
/// A line of `expected` that ends in `?` is of a call that has the query's text as content.
fn check(
    client: &str,
    expected: &[&str],
    serve: impl FnOnce(&Python, &Mock) -> Result<Vec<Process>>,
) -> Result<()> {
    let (current, older) = (Python::named("stores")?, Python::named("stores-older")?);
    let python = if client.starts_with("older_") { &older } else { &current };
    let home = tempfile::tempdir()?;
    in_private_network(|| {
        let mock = Mock::start(json!([]))?;
        let _servers = serve(&current, &mock)?;
        let mut command = python.script("tests/clients/stores/clients.py");
        command.arg(client).envs(mock.env()).env("HOME", home.path());
        command.env("MEM0_TELEMETRY", "False").env("ANONYMIZED_TELEMETRY", "False");

        let seen = Observer::new().args(["-v"]).run(&command)?;
        let lines: Vec<_> = expected.iter().map(|line| line.trim_end_matches('?')).collect();
        assert_eq!(in_order(&seen.spans).into_iter().map(line).collect::<Vec<_>>(), lines, "{}", seen.stderr);
        for output in [fs::read_to_string(&seen.file)?, seen.stdout, seen.stderr] {
            assert!(!output.contains(MARK), "{output}");
        }

        let seen = Observer::new().args(["--content", "SPAN_ONLY"]).run(&command)?;
        assert!(!fs::read_to_string(&seen.file)?.contains("planted-alice"));
        assert_eq!(seen.spans.len(), expected.len());
        for (span, line) in in_order(&seen.spans).into_iter().zip(expected) {
            check_content(span, line);
        }
        Ok(())
    })
}

fn in_order(spans: &Spans) -> Vec<&Span> {
    let mut spans: Vec<_> = spans.iter().collect();
    spans.sort_by_key(|span| span.start);
    spans
}

fn check_content(span: &Span, line: &str) {
    let (query, documents) = match span.is("retrieval") {
        true => ("gen_ai.retrieval.query.text", "gen_ai.retrieval.documents"),
        false => ("gen_ai.memory.query.text", "gen_ai.memory.records"),
    };
    assert_eq!(span[query].as_str(), line.ends_with('?').then_some(QUERY), "{line}");
    if line.contains("documents=2") || line.contains("records=2") {
        let documents: Value =
            serde_json::from_str(span[documents].as_str().unwrap_or_default()).unwrap_or_default();
        assert_eq!([&documents[0]["content"], &documents[1]["content"]], TEXTS, "{line}: {span:?}");
        assert!(documents[0]["id"] == FIRST_ID && documents[0]["score"].is_number(), "{line}: {documents}");
    }
}

fn against_mock(client: &str, expected: &[&str]) -> Result<()> {
    let pinecone = Python::named("stores-older")?;
    check(client, expected, |python, mock| {
        let script = "tests/clients/stores/mock.py";
        let mut servers = vec![Process::start(python.script(script).arg(mock.server_pem_file()))?];
        if client.contains("pinecone") {
            servers
                .push(Process::start(pinecone.script(script).arg(mock.server_pem_file()).arg("pinecone"))?);
        }
        servers.iter_mut().try_for_each(|server| server.wait_for("ready"))?;
        Ok(servers)
    })
}

/// `command` is a program of the environment and its arguments, the last of which takes a folder.
fn against_server(client: &str, command: &[&str], port: u16, expected: &[&str]) -> Result<()> {
    let data = tempfile::tempdir()?;
    check(client, expected, |python, _| {
        let mut server = Command::new(python.bin(command[0]));
        let server = Process::start(server.args(&command[1..]).arg(data.path()).env("HOME", data.path()))?;
        wait_until("the server", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(vec![server])
    })
}

#[test]
fn chroma() -> Result<()> {
    let expected = [
        "retrieval docs chroma top_k=3 documents=2",
        "retrieval docs chroma top_k=1 queries=2 documents=2",
        "retrieval renamed chroma top_k=3 documents=0",
        "retrieval renamed chroma top_k=3 error=400",
    ];
    against_server("chroma", &["chroma", "run", "--host", "127.0.0.1", "--path"], 8000, &expected)
}

#[test]
fn milvus() -> Result<()> {
    let expected = [
        "retrieval docs milvus top_k=3 documents=2",
        "retrieval docs milvus top_k=1 queries=2 documents=2",
        "retrieval docs milvus top_k=3 documents=2",
        "retrieval docs milvus top_k=3 documents=0",
        "retrieval docs milvus top_k=3 error=6",
    ];
    against_server(
        "milvus",
        &["milvus-lite", "server", "--host", "127.0.0.1", "--data-dir"],
        19530,
        &expected,
    )
}

#[test]
fn qdrant() -> Result<()> {
    for (client, error) in [("qdrant", "404"), ("qdrant_grpc", "NOT_FOUND")] {
        let expected = [
            "retrieval docs qdrant top_k=3 documents=2",
            "retrieval docs qdrant top_k=3 documents=2?",
            "retrieval docs qdrant top_k=3 queries=2 documents=2",
            "retrieval docs qdrant documents=2",
            &format!("retrieval missing qdrant top_k=3 error={error}"),
        ];
        against_mock(client, &expected)?;
    }
    let over_each_protocol = [
        "retrieval docs qdrant top_k=3 documents=2",
        "retrieval docs qdrant top_k=3 queries=2 documents=2",
        "retrieval docs qdrant documents=2",
        "retrieval docs qdrant top_k=3 documents=2",
    ];
    against_mock("older_qdrant", &over_each_protocol.repeat(2))
}

#[test]
fn pinecone() -> Result<()> {
    let by_vector = "retrieval pinecone top_k=3 documents=2";
    let by_text = &format!("{by_vector}?");
    against_mock("pinecone", &[by_vector, by_text, by_text, by_vector])?;
    against_mock("older_pinecone", &[by_vector])
}

#[test]
fn grpcio_over_tls() -> Result<()> {
    against_mock("qdrant_grpc_tls", &["retrieval docs qdrant top_k=3 documents=2"; 2])
}

#[test]
fn pinecones_own_grpc_over_tls() -> Result<()> {
    against_mock("pinecone_grpc_tls", &["retrieval pinecone top_k=3 documents=2"; 2])
}

#[test]
fn weaviate() -> Result<()> {
    let by_vector = "retrieval Docs weaviate top_k=3 documents=2";
    let by_text = &format!("{by_vector}?");
    let failed = "retrieval Missing weaviate top_k=3 error=NOT_FOUND?";
    against_mock("weaviate", &[by_vector, by_text, by_text, by_text, failed])?;
    against_mock("older_weaviate", &[by_vector, by_text, by_text])
}

/// The client also searches by keywords alone, which gives no span outside a run.
#[test]
fn elasticsearch() -> Result<()> {
    let expected = [
        "retrieval docs elasticsearch top_k=3 documents=2",
        "retrieval docs elasticsearch top_k=3 documents=2?",
        "retrieval docs elasticsearch top_k=3 queries=2 documents=2",
        "retrieval missing elasticsearch top_k=3 error=404",
    ];
    against_mock("elasticsearch", &expected)
}

#[test]
fn opensearch() -> Result<()> {
    let by_vector = "retrieval docs opensearch top_k=3 documents=2";
    against_mock("opensearch", &[by_vector, &format!("{by_vector}?")])
}

#[test]
fn openai_and_bedrock() -> Result<()> {
    let expected = [
        "retrieval docs openai by=openai top_k=3 documents=2?",
        "retrieval KB12345678 aws.bedrock by=aws.bedrock top_k=3 documents=2?",
    ];
    against_mock("hosted", &expected)
}

#[test]
fn mem0() -> Result<()> {
    let expected = [
        "search_memory by=mem0 top_k=3 records=2?",
        "upsert_memory by=mem0",
        &format!("update_memory by=mem0 record={FIRST_ID} records=1"),
        &format!("delete_memory by=mem0 record={FIRST_ID} records=1"),
        "delete_memory by=mem0",
    ];
    against_mock("mem0", &expected)?;
    against_mock("older_mem0", &expected)
}

#[test]
fn zep() -> Result<()> {
    for (client, top_k) in [("zep", ""), ("older_zep", " top_k=3")] {
        let expected = [
            &format!("search_memory by=zep{top_k} records=2?"),
            "search_memory by=zep",
            "create_memory by=zep records=1",
            "delete_memory_store by=zep",
        ];
        against_mock(client, &expected)?;
    }
    Ok(())
}

#[test]
fn agentcore() -> Result<()> {
    let expected = [
        "create_memory_store by=aws.bedrock store=prefs-0123456789",
        "search_memory by=aws.bedrock store=prefs-0123456789 top_k=3 records=2?",
        "create_memory by=aws.bedrock store=prefs-0123456789 records=1",
        "delete_memory by=aws.bedrock store=prefs-0123456789",
        "delete_memory_store by=aws.bedrock store=prefs-0123456789",
    ];
    against_mock("agentcore", &expected)
}
