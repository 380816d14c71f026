//! Real processes and requests under the tools that made them.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{fs, thread};

use overhear_tests::*;

const SECOND: u64 = 1_000_000_000;

/// The mock, and the service that tools use. Neither is observed.
struct World {
    mock: Mock,
    port: String,
    _service: Process,
}

impl World {
    /// Each step is a list of tools with their arguments, which are asked for together.
    fn new(steps: &[&[(&str, Value)]], gather: Option<usize>) -> Result<Self> {
        let mut results = 0;
        let rule = |tools: &&[(&str, Value)]| {
            let calls: Vec<_> =
                tools.iter().map(|(name, it)| json!({"name": name, "arguments": it})).collect();
            results += calls.len();
            json!({"when": {"results": results - calls.len()}, "reply": {"tool_calls": calls, "gather": gather}})
        };
        let mock = Mock::start(steps.iter().map(rule).collect())?;
        let mut service = Process::start(&mut system_python(&mock, "effects/service.py"))?;
        service.wait_for("\n")?;
        Ok(Self { port: service.stdout().trim().to_owned(), mock, _service: service })
    }

    fn agent(&self) -> Command {
        let mut agent = system_python(&self.mock, "effects/agent.py");
        agent.env("SERVICE", &self.port);
        agent
    }
}

/// The leaves under each tool, in the order in which the tools were asked for.
fn leaves_by_tool(spans: &Spans) -> Vec<Vec<&Span>> {
    let mut tools = spans.tools();
    tools.sort_by_key(|tool| (tool.start, tool["overhear.tool.index"].as_u64()));
    tools.into_iter().map(|tool| spans.children(tool)).collect()
}

#[test]
fn four_parallel_tools_show_which_was_slow_and_what_broke() -> Result<()> {
    let parallel = [
        ("fetch", json!({"path": "/slow/1000/Trondheim"})),
        ("fetch", json!({"path": "/size/3000000/report"})),
        ("fetch", json!({"path": "/down/0/lantern"})),
        ("shell", json!({"command": "exec ls /no-such-folder"})),
    ];
    let world = World::new(&[&parallel, &[("connect", json!({}))]], None)?;
    let spans = Observer::new().run(&world.agent())?.spans;
    spans.assert_matches(&world.mock.ledger());
    let leaves = leaves_by_tool(&spans);
    let [slow, large, down, listing, refused] =
        leaves.iter().map(|leaves| &leaves[..]).collect::<Vec<_>>()[..]
    else {
        panic!("{}", spans.tree());
    };
    assert_eq!((spans.leaves().len(), spans.traces().len()), (5, 1), "{}", spans.tree());
    assert!(slow[0].end - slow[0].start >= SECOND && down[0].end < slow[0].end, "{slow:?}");
    assert_eq!(slow[0]["server.port"].to_string(), world.port);
    assert_eq!(large[0]["http.response.body.size"], 3_000_000);
    assert_eq!((&down[0]["http.response.status_code"], down[0].failed), (&json!(503), true));
    assert_eq!((&*listing[0].name, &listing[0]["process.exit.code"]), ("ls", &json!(2)));
    assert!(listing[0]["overhear.process.peak_memory"].as_u64() > Some(100_000), "{listing:?}");
    assert_eq!(refused[0]["error.type"], "connection_refused");
    assert!(spans.tools().iter().all(|tool| !tool.failed));

    let spans = Observer::new().args(["--no-effects"]).run(&world.agent())?.spans;
    assert_eq!((spans.tools().len(), spans.leaves().len()), (5, 0));
    Ok(())
}

#[test]
fn commands_fed_to_a_long_lived_shell_hang_under_their_own_tools() -> Result<()> {
    let commands = ["cd /tmp && sleep 0.3", "ls /no-such-folder | cat -n", "timeout -s KILL 0.1 sleep 7"];
    let world = World::new(&[&commands.map(|command| ("feed", json!({"command": command})))], None)?;
    let spans = Observer::new().run(&world.agent())?.spans;
    let outcomes = |leaves: &Vec<&Span>| {
        let mut all: Vec<_> =
            leaves.iter().map(|it| format!("{} {}", it.name, it["process.exit.code"])).collect();
        all.sort();
        all.join(", ")
    };
    let found: Vec<_> = leaves_by_tool(&spans).iter().map(outcomes).collect();
    assert_eq!(found, ["sleep 0", "cat 0, ls 2", "sleep 137, timeout 137"], "{}", spans.tree());
    Ok(())
}

#[test]
fn a_build_gives_a_bounded_trace_with_right_counts() -> Result<()> {
    let build = "for n in $(seq 1000); do if [ $n = 700 ]; then /bin/false; else /bin/true; fi; done";
    let world = World::new(&[&[("shell", json!({"command": build}))]], None)?;
    let spans = Observer::new().run(&world.agent())?.spans;
    let count = |name: &str| spans.tools()[0][&format!("overhear.tool.effects.process.{name}")].as_u64();
    let kept = spans.leaves().len() as u64;
    // With the shell and `seq`.
    assert_eq!([count("count"), count("failed"), count("omitted")], [1002, 1, 1002 - kept].map(Some));
    assert!(kept <= 64 && spans.one("false").failed);
    Ok(())
}

#[test]
fn a_server_with_a_hundred_runs_and_other_requests_puts_no_effect_under_a_wrong_tool() -> Result<()> {
    const USERS: usize = 100;
    let user = json!({"user": "{user}"});
    let world = World::new(&[&[("order", user.clone())], &[("stock", user)]], Some(USERS))?;
    let mut session = Observer::new().spawn(world.agent().arg("serve"))?;
    session.wait_for("\n")?;
    let port: u16 = session.stdout().trim().parse()?;
    let get = |path: String| {
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    };
    let answers: String = thread::scope(|scope| {
        let runs: Vec<_> = (0..USERS).map(|n| scope.spawn(move || get(format!("/run/user-{n}")))).collect();
        for n in (USERS..).take_while(|_| !runs.iter().all(|run| run.is_finished())) {
            get(format!("/other/user-{n}"));
        }
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    get("/quit/".to_owned());
    let spans = session.finish()?.success()?.spans;

    let users: HashMap<_, u64> = answers
        .lines()
        .filter_map(|line| line.split_once(" user-"))
        .map(|(id, n)| (id, n.parse().unwrap()))
        .collect();
    assert_eq!((spans.tools().len(), spans.leaves().len()), (2 * USERS, 3 * USERS));
    for tool in spans.tools().into_iter().filter(|tool| tool.name.ends_with("order")) {
        let user = users[tool["gen_ai.tool.call.id"].as_str().unwrap()];
        let [_, process, request] = spans.children(tool)[..] else { panic!("{}", spans.tree()) };
        assert_eq!(process["process.exit.code"], user);
        assert_eq!(request["http.response.body.size"], user + 2);
    }
    Ok(())
}

#[test]
fn no_output_has_a_command_line_a_url_a_header_or_a_body() -> Result<()> {
    let world = World::new(&[&[("secret", json!({}))]], None)?;
    for flags in [&["-vv"][..], &["-vv", "--content", "span_only"]] {
        let seen = Observer::new().args(flags).run(&world.agent())?;
        assert_eq!(seen.spans.leaves().len(), 4, "{}", seen.spans.tree());
        let shown = overhear().args(["show", "--json"]).arg(&seen.file).read()?;
        let all = [&*seen.stdout, &seen.stderr, &fs::read_to_string(&seen.file)?, &shown].concat();
        assert!(!all.to_lowercase().contains("mark_"), "{all}");
    }
    Ok(())
}
