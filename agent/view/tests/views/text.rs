//! Trees and tables as text.

use overhear_model::span::Span;
use overhear_view::Look;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use unicode_width::UnicodeWidthStr;

use crate::support::{Change, call, process, record, run, team, text, tool, written};

#[test]
fn a_team_at_100_columns() {
    let shown = text(&team(), 100);
    // The title has the local time and the trace's id.
    assert_eq!(shown.split_once("  end\n").unwrap().1, include_str!("team.txt"), "\n{shown}");
}

#[test]
fn a_call_without_usage_is_named_with_its_remedy() {
    let silent = call(None, 0, 0).model(|model| {
        (model.inference.usage, model.inference.cost) = Default::default();
        model.inference.usage_missing = true;
    });
    assert!(!text(std::slice::from_ref(&silent), 200).contains("stream_options"), "it is no stream");
    let silent = silent.model(|model| model.inference.parameters.stream = Some(true));
    let shown = text(&[call(None, 0, 1000), silent], 200);
    assert!(
        shown.contains("Total: 2 model calls, at least 1,000 tokens in, at least 500 out, at least $0.0070")
    );
    assert!(
        shown.contains("1 call ended without token usage") && shown.contains("stream_options.include_usage")
    );
}

fn named(name: &str) -> Vec<Span> {
    let root = run(None, 0, 30, name);
    let model = call(Some(&root), 0, 123_456).model(|model| {
        model.inference.request_model = Some(name.to_owned());
        model.inference.finish_reasons = vec![name.to_owned()];
    });
    let mut lone = Span { parent: None, ..call(None, 40, 1) }.failed(name);
    std::sync::Arc::make_mut(&mut std::sync::Arc::make_mut(&mut lone.process).service).name = name.to_owned();
    let tool = tool(&root, 10, 20, name, 1).failed(name);
    vec![model.failed(name), process(&tool, 10, 20, name, 1), tool, root, lone]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_name_fits_any_width_and_controls_nothing(
        name in "(.|[ -~]|天|❤️|\x1b\\[2J|[\r\n\t\x07\u{9b}\u{202e}\u{2067}]){0,90}",
        width in 20..160_usize,
    ) {
        let spans = named(&name);
        let plain = text(&spans, width);
        for line in plain.lines() {
            prop_assert!(line.width() <= width, "{line}");
        }
        let active = |c: char| (c.is_control() && c != '\n') || ['\u{202e}', '\u{2067}'].contains(&c);
        prop_assert!(!plain.contains(active));
        let colored = written(|out| record(&spans, 0).write_text(Look { width, color: true }, out));
        prop_assert_eq!(anstream::adapter::strip_str(&colored).to_string(), plain);
    }
}
