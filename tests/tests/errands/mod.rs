//! An agent whose tools start processes and make requests, and which searches and calls an API that is not read.

use std::process::Command;

use overhear_tests::*;

/// The servers that the agent's tools use. They are not observed.
pub struct Site {
    _server: Process,
    pub address: String,
}

impl Site {
    pub fn start() -> Result<Self> {
        let script = project_dir().join("tests/clients/views/services.py");
        let mut server = Process::start(Command::new("python3").arg(script))?;
        server.wait_for(" is up")?;
        let address = server.stdout().split(' ').next().context("no address")?.to_owned();
        Ok(Self { _server: server, address })
    }

    pub fn agent(&self, mock: &Mock) -> Result<Command> {
        let mut agent = sdk_python(mock, "views/errands.py")?;
        agent.arg(format!("http://{}", self.address));
        Ok(agent)
    }
}

/// The model asks for four tools at once: a slow one, two that fail, and one that starts 301 processes.
pub fn rules() -> Vec<Value> {
    let build = "i=0; while [ $i -lt 300 ]; do /bin/true; i=$((i + 1)); done";
    let tools = json!([
        {"name": "weather", "arguments": {"city": "Trondheim"}},
        {"name": "stock", "arguments": {"item": "storm-lantern"}},
        {"name": "shell", "arguments": {"command": "ls /no-such-folder"}},
        {"name": "build", "arguments": {"command": build}},
    ]);
    vec![json!({"when": {"user": "errands", "results": 0}, "reply": {"tool_calls": tools}})]
}
