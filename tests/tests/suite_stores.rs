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

/// Gives `test` a function of `clients.py` to run, in a network that has only the servers that `serve` starts.
fn with_client(
    client: &str,
    serve: impl FnOnce(&Python, &Mock) -> Result<Vec<Process>>,
    test: impl FnOnce(&Command) -> Result<()>,
) -> Result<()> {
    let current = Python::named("stores")?;
    let python = Python::named(if client.starts_with("older_") { "stores-older" } else { "stores" })?;
    let home = tempfile::tempdir()?;
    in_private_network(|| {
        let mock = Mock::start(json!([{"when": {"has_tools": true, "results": 0}, "reply": {"tool_calls": [
            {"name": "lookup", "arguments": {"words": "refund policy"}},
            {"name": "recall", "arguments": {"words": "earlier orders"}},
        ]}}]))?;
        let _servers = serve(&current, &mock)?;
        let mut command = python.script("tests/clients/stores/clients.py");
        command.arg(client).envs(mock.env()).env("HOME", home.path());
        test(command.env("MEM0_TELEMETRY", "False").env("ANONYMIZED_TELEMETRY", "False"))
    })
}

fn run_without_content(command: &Command) -> Result<Spans> {
    let seen = Observer::new().args(["-v"]).run(command)?;
    for output in [&fs::read_to_string(&seen.file)?, &seen.stdout, &seen.stderr] {
        assert!(!output.contains(MARK), "{output}");
    }
    Ok(seen.spans)
}

/// Runs a client without and with `--content`. A line that ends in `?` is of a call that has the query's text.
fn check(command: &Command, expected: &[&str]) -> Result<()> {
    let lines: Vec<_> = expected.iter().map(|line| line.trim_end_matches('?')).collect();
    assert_eq!(in_order(&run_without_content(command)?).into_iter().map(line).collect::<Vec<_>>(), lines);

    let seen = Observer::new().args(["--content", "SPAN_ONLY"]).run(command)?;
    assert!(!fs::read_to_string(&seen.file)?.contains("planted-alice"));
    assert_eq!(seen.spans.len(), expected.len());
    in_order(&seen.spans).into_iter().zip(expected).for_each(|(span, line)| check_content(span, line));
    Ok(())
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

fn with_mock(client: &str, test: impl FnOnce(&Command) -> Result<()>) -> Result<()> {
    let older = Python::named("stores-older")?;
    let serve = |current: &Python, mock: &Mock| {
        let start = |python: &Python, services: &str| {
            let mut command = python.script("tests/clients/stores/mock.py");
            let mut server = Process::start(command.arg(mock.server_pem_file()).arg(services))?;
            server.wait_for("ready").map(|()| server)
        };
        let pinecone = client.contains("pinecone").then(|| start(&older, "pinecone"));
        [start(current, "others")].into_iter().chain(pinecone).collect()
    };
    with_client(client, serve, test)
}

fn against_mock(client: &str, expected: &[&str]) -> Result<()> {
    with_mock(client, |command| check(command, expected))
}

/// `program` is one of the environment's, with arguments of which the last takes a folder.
fn against_server(client: &str, program: &[&str], port: u16, expected: &[&str]) -> Result<()> {
    let data = tempfile::tempdir()?;
    let serve = |python: &Python, _: &Mock| {
        let mut server = Command::new(python.bin(program[0]));
        let server = Process::start(server.args(&program[1..]).arg(data.path()).env("HOME", data.path()))?;
        wait_until("the server", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(vec![server])
    };
    with_client(client, serve, |command| check(command, expected))
}

fn assert_tree(client: &str, tree: &str) -> Result<()> {
    with_mock(client, |command| run_without_content(command).map(|spans| assert_eq!(spans.tree(), tree)))
}

#[test]
fn a_search_joins_its_embedding_and_its_prompt() -> Result<()> {
    for (client, source) in [("answer_over_grpc", "Docs"), ("answer_over_rest", "docs")] {
        let steps = format!("  embeddings text-embedding-3-small\n  retrieval {source}\n  chat gpt-4o\n");
        assert_tree(client, &format!("invoke_agent\n{steps}"))?;
    }
    Ok(())
}

#[test]
fn keyword_and_memory_searches_stand_under_their_tools() -> Result<()> {
    let tools = "  execute_tool lookup\n    retrieval docs\n  execute_tool recall\n    search_memory\n";
    assert_tree("agent", &format!("invoke_agent\n  chat gpt-4o\n{tools}  chat gpt-4o\n"))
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
