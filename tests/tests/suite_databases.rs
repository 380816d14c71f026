//! Real database servers and clients, in plaintext and under TLS, inside a tool.
#![cfg(feature = "suites")]

#[path = "protocols/one_tool.rs"]
mod one_tool;
#[path = "protocols/servers.rs"]
mod servers;

use std::collections::BTreeSet;
use std::process::Command;

use one_tool::{observe, outline, under_tool};
use overhear_tests::*;
use servers::{Flavour, Server};

const ROWS: &str = "db.response.returned_rows";

struct Clients {
    python: Command,
    node: Command,
    mock: Mock,
}

impl Clients {
    fn with(test: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        servers::install()?;
        let python = Python::named("databases")?.script("tests/clients/protocols/databases.py");
        let node = Node::named("databases")?.script("tests/clients/protocols/databases.mjs")?;
        in_private_network(|| test(&Self { python, node, mock: one_tool::mock()? }))
    }

    /// Content is captured under TLS, so that both settings are tried.
    fn observe(&self, client: &str, tls: bool) -> Result<Observed> {
        let script =
            if matches!(client, "pg" | "mysql2" | "ioredis" | "shared") { &self.node } else { &self.python };
        let mut agent = Command::new(script.get_program());
        agent.args(script.get_args()).arg(client).args(tls.then_some("tls")).envs(self.mock.env());
        observe(&agent, tls)
    }

    /// The client's queries must be these, and go to that system, in plaintext and under TLS.
    fn check(&self, client: &str, (system, port): (&str, u16), expected: &str) -> Result<Observed> {
        let check = |tls| {
            let seen = self.observe(client, tls)?;
            let mut queries = under_tool(&seen.spans);
            // One client starts programs to learn the system's name.
            queries.retain(|span| span["process.exit.code"].is_null());
            assert_eq!(outline(&queries, &[ROWS]), expected, "{client}, TLS: {tls}\n{}", seen.stderr);
            for query in queries {
                assert_eq!(query["db.system.name"], system);
                // Redis's TLS starts with the connection, so nothing ties it to a socket.
                assert_eq!(query["server.port"], json!((!tls || system != "redis").then_some(port)));
            }
            Ok(seen)
        };
        check(false).and_then(|_| check(true))
    }
}

#[test]
fn postgres() -> Result<()> {
    Clients::with(|clients| {
        const POSTGRES: (&str, u16) = ("postgresql", 5432);
        let _server = Server::postgres(&clients.mock)?;
        let expected = "postgresql !28P01, CREATE, INSERT, SELECT 2, SELECT 2, INSERT !23505, SELECT 3, \
            SELECT !22012, COPY, SELECT 1, SELECT 0";
        let seen = clients.check("psycopg", POSTGRES, expected)?;
        let queries = under_tool(&seen.spans);
        assert_eq!(queries[2]["overhear.link.evidence"], "argument");
        assert!(queries[10].end - queries[10].start >= 500_000_000);
        let expected = "CREATE, INSERT, INSERT, SELECT 1, SELECT 1, SELECT !42P01, COPY, SELECT 3";
        clients.check("asyncpg", POSTGRES, expected)?;
        clients.check("pg", POSTGRES, "SELECT 2, SELECT 0, SELECT 2, UPDATE !42P01").map(drop)
    })
}

fn check_mysql(flavour: Flavour) -> Result<()> {
    Clients::with(|clients| {
        const MYSQL: (&str, u16) = ("mysql", 3306);
        let _server = Server::mysql(&clients.mock, flavour)?;
        // This one goes first: the others send no password in plaintext until MySQL has cached it.
        let expected = "SET, CREATE, INSERT, SELECT 2, SELECT !1146, LOAD, SELECT 3, SELECT 1, SELECT 0";
        clients.check("pymysql", MYSQL, &format!("mysql !1045, {expected}"))?;
        let seen = clients.check("mysql2", MYSQL, "SELECT 1, SELECT 2, DO, SHOW !1064")?;
        assert_eq!(under_tool(&seen.spans)[0]["overhear.link.evidence"], "argument");
        clients.check("connector", MYSQL, "SET, SET, SELECT 2, SELECT 2, DELETE !1146").map(drop)
    })
}

#[test]
fn mariadb() -> Result<()> {
    check_mysql(Flavour::Mariadb)
}

#[test]
fn mysql() -> Result<()> {
    check_mysql(Flavour::Mysql)
}

#[test]
fn redis() -> Result<()> {
    Clients::with(|clients| {
        const REDIS: (&str, u16) = ("redis", 6379);
        let _server = Server::redis(&clients.mock)?;
        let expected = "AUTH, SET, LPUSH !WRONGTYPE, HSET, HGETALL, GET, MULTI, INCRBY, EXEC !ERR, SET, GETDEL, \
            SUBSCRIBE, AUTH, PUBLISH, PING, AUTH, redis !ERR";
        clients.check("resp2", REDIS, expected)?;
        clients.check("resp3", REDIS, &expected.replace("AUTH, ", ""))?;
        clients.check("ioredis", REDIS, "SET, BLPOP, INCR !ERR, DEL").map(drop)
    })
}

#[test]
fn connections_that_were_idle_are_resumed_in_an_agent() -> Result<()> {
    Clients::with(|clients| {
        let mock = &clients.mock;
        let _servers =
            [Server::postgres(mock)?, Server::mysql(mock, Flavour::Mariadb)?, Server::redis(mock)?];
        for tls in [false, true] {
            let seen = clients.observe("resumed", tls)?;
            assert_eq!(seen.stderr.matches("(skip_while_idle)").count(), 3, "{}", seen.stderr);
            let outline = outline(&under_tool(&seen.spans), &["db.system.name", ROWS]);
            assert_eq!(outline, "SELECT postgresql 1, SELECT mysql 2, GET redis", "{}", seen.stderr);
            assert_eq!(seen.spans.iter().count(), 7, "{}", seen.spans.tree());
        }
        Ok(())
    })
}

#[test]
fn a_connection_that_many_tasks_share_is_resumed_with_the_right_pairs() -> Result<()> {
    Clients::with(|clients| {
        let _server = Server::redis(&clients.mock)?;
        for tls in [false, true] {
            let seen = clients.observe("shared", tls)?;
            assert!(seen.stderr.contains("(skip_while_idle)"), "{}", seen.stderr);
            let outline = outline(&under_tool(&seen.spans), &[]);
            let kinds = BTreeSet::from_iter(outline.split(", "));
            assert_eq!(kinds, BTreeSet::from(["GET", "LPUSH !WRONGTYPE"]), "{}", seen.stderr);
        }
        Ok(())
    })
}

#[test]
fn pgvector() -> Result<()> {
    Clients::with(|clients| {
        let _server = Server::postgres(&clients.mock)?;
        for tls in [false, true] {
            let seen = clients.observe("searches", tls)?;
            let mut searches = under_tool(&seen.spans);
            searches.retain(|span| span.is("retrieval"));
            let expected =
                ["2.0 2", "5.0 4", "1.0 0", "1.0 1", "3.0 3"].map(|it| format!("retrieval notes {it}"));
            let found = outline(&searches, &["gen_ai.request.top_k", "overhear.retrieval.documents"]);
            assert_eq!(found, expected.join(", "), "{}", seen.spans.tree());
            assert_eq!(std::fs::read_to_string(&seen.file)?.contains("Note 2 is about lanterns."), tls);

            let spans = clients.observe("rag", tls)?.spans;
            let [run] = spans.runs()[..] else { panic!("{}", spans.tree()) };
            let steps: Vec<_> = spans.children(run).iter().map(|span| &span.name).collect();
            assert_eq!(steps, ["embeddings embedder", "retrieval facts", "chat lead"]);
        }
        Ok(())
    })
}

#[test]
fn grpc() -> Result<()> {
    Clients::with(|clients| {
        let seen = clients.observe("grpc", false)?;
        let calls = under_tool(&seen.spans);
        assert_eq!(outline(&calls, &["server.port"]), "POST 50051, POST 50051 !NOT_FOUND", "{}", seen.stderr);
        Ok(())
    })
}
