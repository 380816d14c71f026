//! Records a capture with a real tool. Use it only inside `in_private_network`.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::UdpSocket;
use std::path::{Path, PathBuf};
use std::process::Command;

use overhear_tests::*;

pub struct Recorder {
    process: Process,
    file: PathBuf,
    peer: String,
}

impl Recorder {
    /// `tool` is tcpdump or tshark. Datagrams to `peer` must cross `interface`.
    pub fn start(tool: &str, interface: &str, peer: &str, file: &Path) -> Result<Self> {
        let mut command = Command::new(tool);
        command.args(["-i", interface, "-w"]).arg(file);
        command.args(if tool == "tcpdump" { &["-U", "-Zroot", "-B65536"][..] } else { &["-q", "-B64"] });
        let recorder = Self { process: Process::start(&mut command)?, file: file.into(), peer: peer.into() };
        recorder.mark("the recording starts")?;
        Ok(recorder)
    }

    pub fn stop(mut self) -> Result<PathBuf> {
        self.mark("the recording ends")?;
        self.process.signal(libc::SIGINT);
        self.process.wait()?.success()?;
        Ok(self.file)
    }

    /// Neither tool tells reliably how far it has come, so send it a mark until that shows in the file.
    fn mark(&self, text: &str) -> Result<()> {
        let (socket, mut tail) = (UdpSocket::bind("0.0.0.0:0")?, Vec::new());
        let from = self.file.metadata().map_or(0, |file| file.len());
        let written = || {
            let _ = socket.send_to(text.as_bytes(), (&*self.peer, 9));
            let _ = File::open(&self.file).and_then(|mut file| {
                file.seek(SeekFrom::Start(from + tail.len() as u64))?;
                file.read_to_end(&mut tail)
            });
            tail.windows(text.len()).any(|window| window == text.as_bytes())
        };
        wait_until(text, written).with_context(|| self.process.stderr())
    }
}

/// One tool call a turn, and answers of many packets.
pub fn agent_script() -> Value {
    json!([
        {"when": {"results": 0}, "reply": {"tool_calls": [{"name": "lookup", "arguments": {"q": "{serial}"}}]}},
        {"reply": {"size": 8000, "events": 200}},
    ])
}

pub fn agent(mock: &Mock, turns: usize) -> Command {
    let mut command = system_python(mock, "plain_agent.py");
    command.arg(turns.to_string()).envs(mock.plain_env());
    command
}

/// Runs commands whose words hold no spaces, one a line.
pub fn configure(lines: &str) -> Result<()> {
    lines.lines().try_for_each(|line| {
        let mut words = line.split_whitespace();
        words.next().map_or(Ok(()), |program| Command::new(program).args(words).run())
    })
}
