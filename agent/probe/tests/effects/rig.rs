//! A Python program under capture. The rings are read only when a test says so.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::process::{ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use overhear_machine::{CommandExt, Running, project_dir};
use overhear_model::activity::{Activity, Exit};
use overhear_model::chunk::{Chunk, ChunkKind, ChunkSink, ConnectionId, Direction, Skip};
use overhear_model::health::Health;
use overhear_model::limits::Limits;
use overhear_model::process::{Birth, Process, ProcessId};
use overhear_model::time::Time;
use overhear_probe::{Capture, Settings};
use serde_json::Value;

pub struct Rig {
    pub sink: Recorder,
    pub health: Arc<Health>,
    capture: Capture,
    program: Running,
    answers: BufReader<ChildStdout>,
}

/// Takes a connection whose first write starts with `db` for a database's, and lets it idle.
#[derive(Default)]
pub struct Recorder {
    /// Of the connections, only those that began with a write.
    pub events: Vec<Event>,
    pub processes: HashMap<u32, Arc<Process>>,
    pub agents: Vec<ProcessId>,
    pub first_direction: HashMap<ConnectionId, Direction>,
    pub skips: Vec<(ConnectionId, Skip)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Exec { lineage: Vec<Birth>, executable: String, command_line: String },
    Exit(Exit),
    Failed { lineage: Vec<Birth>, remote: SocketAddr, cause: &'static str, lasted: Duration },
    Data(Direction, String),
    Gap(Direction),
}

impl Rig {
    pub fn start() -> Result<Self> {
        Self::with(true, Limits::default())
    }

    pub fn with(effects: bool, limits: Limits) -> Result<Self> {
        let starting = Capture::run(&Settings { effects, ..Settings::default() }, limits)?;
        let health = Arc::<Health>::default();
        let mut capture = starting.ready(health.clone())?;
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-B", "-S"]).arg(project_dir().join("tests/clients/effects_in_kernel.py"));
        let mut program = command.stdin(Stdio::piped()).stdout(Stdio::piped()).start()?;
        capture.follow(program.pid(), Vec::new())?;
        let answers = BufReader::new(program.child.stdout.take().context("no output")?);
        Ok(Self { sink: Recorder::default(), health, capture, program, answers })
    }

    pub fn pid(&self) -> u32 {
        self.program.pid()
    }

    /// Has the program call one of its functions, and returns the result.
    pub fn call(&mut self, line: &str) -> Result<Value> {
        writeln!(self.program.child.stdin.as_ref().context("no input")?, "{line}")?;
        let mut answer = String::new();
        ensure!(self.answers.read_line(&mut answer)? > 0, "the program failed at `{line}`");
        Ok(answer.parse()?)
    }

    /// Reads the rings, and returns what was in them.
    pub fn read(&mut self) -> Result<Vec<Event>> {
        // It is always readable, so nothing waits.
        self.capture.turn(File::open("/dev/null")?.as_fd(), &mut self.sink);
        Ok(std::mem::take(&mut self.sink.events))
    }

    /// The same, and all that was held back.
    pub fn finish(mut self) -> Vec<Event> {
        self.capture.finish(&mut self.sink);
        self.sink.events
    }
}

impl ChunkSink for Recorder {
    fn chunk(&mut self, Chunk { connection, kind, .. }: Chunk<'_>) {
        let event = match kind {
            ChunkKind::Open(opened) => {
                self.processes.extend(opened.process.pid.map(|pid| (pid, opened.process.clone())));
                return;
            }
            ChunkKind::Data { direction, bytes, offset } => {
                self.first_direction.entry(connection).or_insert(direction);
                if offset == 0 && bytes.starts_with(b"db") {
                    let is_client = direction == Direction::Sent;
                    self.skips.push((connection, if is_client { Skip::WhileIdle } else { Skip::Connection }));
                }
                Event::Data(direction, String::from_utf8_lossy(bytes).into_owned())
            }
            ChunkKind::Gap { direction, .. } => Event::Gap(direction),
            ChunkKind::Finish(_) | ChunkKind::Close(_) => return,
        };
        if self.first_direction.get(&connection) == Some(&Direction::Sent) {
            self.events.push(event);
        }
    }

    fn activity(&mut self, activity: Activity<'_>) {
        self.events.push(match activity {
            Activity::Exec(exec) => Event::Exec {
                lineage: exec.lineage.to_vec(),
                executable: String::from_utf8_lossy(exec.executable).into_owned(),
                command_line: String::from_utf8_lossy(exec.command_line).into_owned(),
            },
            Activity::Exit(exit) => Event::Exit(exit),
            Activity::ConnectFailed(failure) => Event::Failed {
                lineage: failure.lineage.to_vec(),
                remote: failure.remote,
                cause: failure.cause,
                lasted: Duration::from_nanos(failure.end.0 - failure.start.0),
            },
        });
    }

    fn poll_skip(&mut self) -> Option<(ConnectionId, Skip)> {
        self.skips.pop()
    }

    fn poll_agent(&mut self) -> Option<ProcessId> {
        self.agents.pop()
    }

    fn process_exit(&mut self, _: ProcessId, _: Time) {}

    fn tick(&mut self, _: Time) {}
}

/// What the program wrote to its connections.
pub fn sent(events: &[Event]) -> Vec<&str> {
    events
        .iter()
        .filter_map(|it| if let Event::Data(Direction::Sent, text) = it { Some(&**text) } else { None })
        .collect()
}
