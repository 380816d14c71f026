//! Effects under their tools, where a run's time went, and the findings about them.

use std::time::Duration;

use overhear_model::call::Operation;
use overhear_model::leaf::{EffectTotals, LeafKind, names};
use overhear_model::span::Span;
use overhear_view::{Loader, Look};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::findings::{findings, one};
use crate::support::{Change, call, json, leaf, process, request, run, search, text, tool, written};

/// Four tools that were asked for together: one slow, one quick, and two that fail at once.
fn parallel() -> Vec<Span> {
    let root = run(None, 0, 51, "agent");
    let names = ["weather", "clock", "stock", "shell"];
    let [weather, clock, stock, shell] = names.map(|name| tool(&root, 10, 41, name, 1));
    vec![
        request(&weather, 10, 40, 200),
        request(&clock, 10, 11, 200),
        request(&stock, 10, 11, 503),
        process(&shell, 10, 11, "ls", 2),
        call(Some(&root), 0, 1000),
        call(Some(&root), 41, 1200),
        weather,
        clock,
        stock,
        shell,
        root,
    ]
}

/// A tool with 10,000 processes, of which `make` and 20 compilers have spans.
fn build() -> Vec<Span> {
    let root = run(None, 0, 200, "agent");
    let totals = EffectTotals {
        kind: LeafKind::Process,
        count: 10_000,
        failed: 37,
        omitted: 9_979,
        busy: Duration::from_secs(9),
    };
    let shell = tool(&root, 10, 110, "shell", 1).tool(|tool| tool.effects = vec![totals]);
    let mut spans: Vec<_> = (0..20).map(|n| process(&shell, 11 + n, 12 + n, "cc", n % 2)).collect();
    spans.extend([process(&shell, 10, 80, "make", 0), call(Some(&root), 0, 1000), shell, root]);
    spans
}

fn named<'a>(document: &'a Value, name: &str) -> &'a Value {
    document["traces"][0]["spans"].as_array().unwrap().iter().find(|span| span["name"] == name).unwrap()
}

/// The messages for these effects of one tool, which lasts from 10 to 19.
fn inside(effects: impl FnOnce(&Span) -> Vec<Span>) -> Vec<String> {
    let root = run(None, 0, 90, "agent");
    let shell = tool(&root, 10, 19, "shell", 1);
    let spans = [effects(&shell), vec![shell, root]].concat();
    findings(&spans).into_iter().map(|(message, _)| message).collect()
}

#[test]
fn parallel_tools_show_which_was_slow_and_what_broke() {
    let shown = text(&parallel(), 110);
    // The first and last lines have the trace's id.
    assert!(shown.contains(include_str!("parallel.txt")), "\n{shown}");
}

#[test]
fn many_effects_are_folded_with_the_tools_own_counts() {
    let spans = build();
    let shown = text(&spans, 140);
    assert_eq!(shown.matches("exec ").count(), 8, "{shown}");
    let more = shown.lines().find(|line| line.contains("└─ 9,992 more processes")).expect(&shown);
    assert!(shown.contains("exec make") && more.ends_with("10,000 in all, 37 failed"), "{shown}");

    let mut loader = Loader::default();
    spans.iter().for_each(|span| loader.add(span));
    let id = format!("{:032x}", spans[0].context.trace.0).parse().unwrap();
    let whole = written(|out| {
        loader.finish(Some(&id), 0).unwrap().write_text(Look { width: 140, color: false }, out)
    });
    assert!(whole.matches("exec ").count() == 21 && whole.contains("9,979 more processes"), "{whole}");

    let document = json(&spans);
    let totals =
        json!([{"kind": "process", "count": 10_000, "failed": 37, "omitted": 9_979, "busy_ms": 9000.0}]);
    assert_eq!((&named(&document, "shell")["effects"], &document["effects"]), (&totals, &totals));
    assert_eq!(document["tools"][0]["effects"], 10_000);
    let time = json!({"unexplained": 10_000.0, "process": 9000.0, "models": 1000.0});
    assert_eq!(named(&document, "agent")["time_ms"], time);
}

#[test]
fn each_moment_goes_to_the_innermost_work() {
    let root = run(None, 0, 100, "agent");
    let [first, second] =
        [(10, 50), (60, 90)].map(|(start, end)| tool(&root, start, end, "shell", start.into()));
    let spans = [
        call(Some(&root), 0, 1),
        process(&first, 10, 40, "curl", 0),
        request(&first, 15, 30, 200),
        request(&first, 20, 35, 200),
        process(&first, 45, 500, "server", 0),
        call(Some(&root), 50, 1),
        first,
        second,
        root,
    ];
    let time = json!({"models": 2000.0, "request": 2000.0, "process": 1500.0, "unexplained": 4500.0});
    assert_eq!(named(&json(&spans), "agent")["time_ms"], time);
}

#[test]
fn a_run_may_be_an_embedding_a_search_and_a_call() {
    let root = run(None, 0, 25, "agent");
    let embedding = call(Some(&root), 0, 8).model(|model| model.inference.operation = Operation::Embeddings);
    let spans = |documents| {
        [embedding.clone(), search(&root, 10, 12, documents), call(Some(&root), 15, 9000), root.clone()]
    };
    assert_eq!(findings(&spans(3)), [], "the embedding's input is no context to jump from");
    assert_eq!(findings(&spans(0)), one("retrieval policies on chroma found no documents.", &[1]));
    let shown = text(&spans(3), 120);
    assert!(shown.contains("├─ retrieval policies chroma") && shown.contains("3 documents"), "{shown}");
    assert!(
        shown.contains("Time: 2.00s in models (80%), 300ms unexplained (12%), 200ms in searches (8%)"),
        "{shown}"
    );
}

#[test]
fn ordinary_failures_are_no_findings() {
    let refused =
        |tool: &Span| leaf(tool, 10, 11, LeafKind::Connection, "connect").failed("connection_refused");
    type Case<'a> = &'a dyn Fn(&Span) -> Vec<Span>;
    let cases: [Case<'_>; 8] = [
        &|tool| vec![process(tool, 10, 11, "grep", 1)],
        &|tool| vec![process(tool, 10, 13, "bash", 1), process(tool, 11, 12, "rg", 1)],
        &|tool| vec![process(tool, 10, 12, "yes", 141)],
        &|tool| vec![process(tool, 10, 18, "configure", 0), process(tool, 11, 12, "cc", 1)],
        &|tool| vec![process(tool, 10, 80, "server", 143)],
        &|tool| vec![request(tool, 10, 11, 503), request(tool, 12, 13, 200)],
        &|tool| vec![refused(tool), request(tool, 11, 12, 200)],
        &|tool| vec![request(tool, 10, 11, 200).failed("cancelled")],
    ];
    for (at, case) in cases.into_iter().enumerate() {
        assert_eq!(inside(case), [""; 0], "case {at}");
    }
    assert_eq!(inside(|tool| vec![refused(tool)]), ["connect in shell failed with connection_refused."]);
}

#[test]
fn a_failure_is_named_once_by_its_command() {
    let failed_build = inside(|tool| {
        let steps = [(10, 18, "sh", 2), (11, 17, "make", 2), (12, 13, "cc", 1), (14, 16, "ld", 2)];
        steps.map(|(start, end, name, code)| process(tool, start, end, name, code)).into()
    });
    assert_eq!(failed_build, ["make in shell failed with exit code 2."]);

    let ls = ["ls in shell failed with exit code 2."];
    let kept_shell = inside(|tool| vec![process(tool, 10, 80, "bash", 0), process(tool, 11, 12, "ls", 2)]);
    assert_eq!(kept_shell, ls);
    let unfinished = inside(|tool| {
        let shell = leaf(tool, 10, 19, LeafKind::Process, "bash")
            .leaf(|leaf| leaf.set(names::UNFINISHED, Some(true)));
        assert!(text(std::slice::from_ref(&shell), 120).contains("still running"));
        vec![shell, process(tool, 11, 12, "ls", 2)]
    });
    assert_eq!(unfinished, ls);
    let side_by_side = inside(|tool| {
        let both = [process(tool, 10, 18, "sleep", 0), process(tool, 11, 12, "ls", 2)];
        both.map(|span| span.leaf(|leaf| leaf.set(names::PARENT_PID, Some(7_u64)))).into()
    });
    assert_eq!(side_by_side, ls);
    let sandboxes = inside(|tool| {
        let both = [process(tool, 10, 14, "bwrap", 2), process(tool, 11, 18, "bwrap", 0)];
        [&both[..], &[process(tool, 12, 13, "ls", 2)]].concat()
    });
    assert_eq!(sandboxes, ls);
    let two_shells = inside(|tool| vec![process(tool, 10, 11, "bash", 3), process(tool, 12, 13, "bash", 0)]);
    assert_eq!(two_shells, ["bash in shell failed with exit code 3."]);
    assert_eq!(
        inside(|tool| vec![process(tool, 10, 11, "grep", 2)]),
        ["grep in shell failed with exit code 2."]
    );

    let never = inside(|tool| {
        vec![request(tool, 10, 11, 200), request(tool, 12, 13, 503), request(tool, 14, 15, 429)]
    });
    assert_eq!(never, ["GET api.example.com in shell failed 2 times with 503, 429."]);
}

#[test]
fn one_effect_dominates_from_half_of_its_run() {
    let root = run(None, 0, 100, "agent");
    let [fetch, other] = ["fetch", "other"].map(|name| tool(&root, 10, 90, name, 1));
    let with =
        |effects: Vec<Span>| findings(&[effects, vec![fetch.clone(), other.clone(), root.clone()]].concat());
    let nested = vec![process(&fetch, 10, 72, "curl", 0), request(&fetch, 11, 71, 200)];
    assert_eq!(with(nested), one("GET api.example.com in fetch took 6.00s of the run's 10.0s.", &[1]));
    assert_eq!(with(vec![request(&fetch, 10, 59, 200)]), []);
    assert_eq!(with(vec![request(&fetch, 10, 70, 200), request(&other, 10, 69, 200)]), []);
    assert_eq!(with(vec![process(&fetch, 80, 900, "server", 0)]), []);
}

#[test]
fn json_has_each_kinds_figures() {
    let mut spans = parallel();
    let query = leaf(&spans[6], 11, 12, LeafKind::Query, "SELECT").leaf(|leaf| {
        leaf.set(names::DB_SYSTEM, Some("postgresql"));
        leaf.set(names::ROWS, Some(3_u64));
    });
    spans.push(query);
    let document = json(&spans);
    for (name, key, value) in [
        ("ls", "exit_code", json!(2)),
        ("ls", "operation", json!("process")),
        ("GET", "status", json!(200)),
        ("GET", "target", json!("api.example.com")),
        ("SELECT", "rows", json!(3)),
        ("weather", "busy_ms", json!(3000.0)),
    ] {
        assert_eq!(named(&document, name)[key], value, "{name} {key}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_tree_of_effects_adds_up(
        shapes in prop::collection::vec((0..9_usize, any::<prop::sample::Index>(), 0..120_u64, 0..60_u64, any::<bool>()), 0..40),
    ) {
        let mut spans = vec![run(None, 10, 100, "agent")];
        for (kind, parent, start, length, odd) in shapes {
            let parent = parent.get(&spans);
            let span = match LeafKind::ALL.get(kind) {
                Some(&kind) => leaf(parent, start, start + length, kind, "effect"),
                None if odd => call(Some(parent), start, 1),
                None => tool(parent, start, start + length, "tool", 1).tool(|tool| {
                    let busy = Duration::from_secs(length);
                    tool.effects = vec![EffectTotals { kind: LeafKind::Query, count: 5, failed: 1, omitted: 5, busy }];
                }),
            };
            spans.push(if odd { span.failed("1") } else { span });
        }
        let document = json(&spans);
        let parts = named(&document, "agent")["time_ms"].as_object().unwrap().values();
        prop_assert_eq!(parts.map(|part| part.as_f64().unwrap()).sum::<f64>(), 9000.0);
        prop_assert!(text(&spans, 80).contains("Time: "));
    }
}
