use std::cell::Cell;
use std::sync::Arc;

use super::*;
use crate::span::{Attempt, ModelSpan, Span, SpanContext, SpanKind, TraceId};

const START: Time = Time(1_800_000_000_000_000_000);
const MILLISECOND: i64 = 1_000_000;
const HOUR: i64 = 3_600_000 * MILLISECOND;

/// A machine whose time passes only when told to.
struct Machine {
    monotonic: Cell<u64>,
    wall: Cell<Time>,
    /// The milliseconds that pass before the wall clock is next read.
    preemption: Cell<i64>,
}

impl Machine {
    fn new() -> Self {
        Self { monotonic: Cell::new(5_000_000_000), wall: Cell::new(START), preemption: Cell::new(0) }
    }

    fn pass(&self, milliseconds: i64) {
        self.monotonic.update(|now| now.saturating_add_signed(milliseconds * MILLISECOND));
        self.step(milliseconds * MILLISECOND);
    }

    fn step(&self, nanoseconds: i64) {
        self.wall.update(|now| Shift(nanoseconds).to_wall(now));
    }
}

impl Clocks for &Machine {
    fn monotonic(&self) -> u64 {
        self.monotonic.get()
    }

    fn wall(&self) -> Time {
        self.pass(self.preemption.take());
        self.wall.get()
    }
}

fn after(milliseconds: u64) -> Time {
    START + Duration::from_millis(milliseconds)
}

fn span(trace: u128, root: bool, start: u64, end: u64) -> Span {
    let failed_attempts = vec![Attempt { end: after(start), ..Attempt::default() }];
    Span {
        context: SpanContext { trace: TraceId(trace), ..SpanContext::default() },
        parent: None,
        root,
        links: Vec::new(),
        evidence: None,
        start: after(start),
        end: after(end),
        process: Arc::default(),
        agent: Default::default(),
        session: None,
        role: Default::default(),
        error: None,
        kind: SpanKind::Model(Box::new(ModelSpan { failed_attempts, ..ModelSpan::default() })),
    }
}

/// How far `convert` moves the span, which must be the same for all of its times.
fn moved(times: &mut WallTimes, mut span: Span) -> i64 {
    let steady = span.clone();
    times.convert(&mut span);
    assert_eq!(span.end.since(span.start), steady.end.since(steady.start));
    assert!(matches!(&span.kind, SpanKind::Model(model) if model.failed_attempts[0].end == span.start));
    span.start.0.wrapping_sub(steady.start.0).cast_signed()
}

#[test]
fn steady_time_ignores_a_step_and_reports_it_once() {
    for size in [HOUR, -HOUR] {
        let machine = Machine::new();
        let mut clock = SteadyClock::new(&machine);
        machine.pass(100);
        assert_eq!(clock.poll_step(), None);
        machine.step(size);
        machine.pass(200);
        assert_eq!(
            clock.poll_step(),
            Some(Step { after: after(100), before: after(300), shift: Shift(size) })
        );
        assert_eq!(clock.poll_step(), None);
        assert_eq!(clock.now(), after(300));
        assert_eq!(clock.at(machine.monotonic.get()), after(300));
    }
}

#[test]
fn a_preemption_is_no_step() {
    let machine = Machine::new();
    machine.preemption.set(400);
    let mut clock = SteadyClock::new(&machine);
    machine.preemption.set(700);
    assert_eq!(clock.poll_step(), None);
    assert_eq!(clock.now(), after(1100));
}

#[test]
fn packets_keep_their_spacing_however_late_they_are_read() {
    for size in [HOUR, -HOUR, 2000 * MILLISECOND, -500 * MILLISECOND] {
        for batch in [1, 3, 20] {
            let machine = Machine::new();
            let mut clock = SteadyClock::new(&machine);
            let mut stamps = WallStamps::new(clock.now());
            let mut waiting = Vec::new();
            let mut times = Vec::new();
            for packet in 1..=60 {
                machine.pass(50);
                machine.step(if packet == 26 { size } else { 0 });
                waiting.push(machine.wall.get());
                if waiting.len() == batch {
                    clock.poll_step();
                    times.extend(waiting.drain(..).map(|stamp| stamps.steady(stamp, &mut clock)));
                }
            }
            let expected: Vec<_> = (1..=60).map(|packet| after(50 * packet)).collect();
            assert_eq!(times, expected, "a step of {size} ns, read {batch} at a time");
        }
    }
}

#[test]
fn a_packet_between_two_unseen_steps_stays_in_the_present() {
    let machine = Machine::new();
    let mut clock = SteadyClock::new(&machine);
    let mut stamps = WallStamps::new(clock.now());
    machine.pass(10);
    assert_eq!(stamps.steady(Shift(HOUR).to_wall(after(5)), &mut clock), after(10));
    assert_eq!(stamps.steady(after(10), &mut clock), after(10));
}

#[test]
fn a_trace_moves_as_one_and_later_traces_follow_the_wall_clock() {
    for size in [HOUR, -HOUR] {
        let mut times = WallTimes::default();
        assert_eq!(moved(&mut times, span(1, false, 0, 100)), 0);
        times.step(Step { after: after(200), before: after(300), shift: Shift(size) });
        assert_eq!(moved(&mut times, span(2, true, 150, 500)), 0, "a call across the step");
        assert_eq!(moved(&mut times, span(1, false, 400, 500)), 0, "a later call of the same run");
        assert_eq!(moved(&mut times, span(3, true, 400, 500)), size, "a new call");
        assert_eq!(moved(&mut times, span(1, true, 0, 500)), 0, "the run");
        assert_eq!(times.current(), Shift(size));
    }
}

#[test]
fn an_active_trace_outlasts_any_number_that_never_end() {
    let mut times = WallTimes::default();
    moved(&mut times, span(0, false, 0, 100));
    times.step(Step { after: after(200), before: after(300), shift: Shift(HOUR) });
    for trace in 1..50_000 {
        moved(&mut times, span(trace, false, 400, 500));
        if trace % 10_000 == 0 {
            assert_eq!(moved(&mut times, span(0, false, 400, 500)), 0);
        }
    }
}

#[test]
fn a_namespace_may_be_ahead_or_behind() {
    assert_eq!(system::monotonic_offset("monotonic 100000 7\nboottime 5 0\n"), Some(100_000_000_000_007));
    assert_eq!(system::monotonic_offset("boottime 5 0\nmonotonic   -2 500000000\n"), Some(-1_500_000_000));
    assert_eq!(system::monotonic_offset(""), None);
}
