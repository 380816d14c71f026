//! Clients that many tests use.

use std::process::Command;

use anyhow::Result;
use overhear_machine::{Node, Python, project_dir};
use overhear_mock::Mock;
use serde_json::json;

/// A script under `tests/clients`, with the providers' Python SDKs, pointed at the mock.
pub fn sdk_python(mock: &Mock, script: &str) -> Result<Command> {
    let mut command = Python::named("sdk")?.script(format!("tests/clients/{script}"));
    command.envs(mock.env());
    Ok(command)
}

/// The same with their Node SDKs.
pub fn sdk_node(mock: &Mock, script: &str) -> Result<Command> {
    let mut command = Node::named("sdk")?.script(format!("tests/clients/{script}"))?;
    command.envs(mock.env());
    Ok(command)
}

/// The same on Debian's Python, which has only the standard library, starts fast and loads the shared libssl.
pub fn system_python(mock: &Mock, script: &str) -> Command {
    let mut command = Command::new("/usr/bin/python3");
    command.args(["-B", "-S"]).arg(project_dir().join("tests/clients").join(script)).envs(mock.env());
    command
}

/// One chat call over TLS and HTTP/1.1.
pub fn curl_chat(mock: &Mock, model: &str) -> Command {
    let body = json!({"model": model, "messages": [{"role": "user", "content": "Hello"}]});
    let mut command = Command::new("curl");
    command
        .args(["--silent", "--show-error", "--fail", "--http1.1", "--json", &body.to_string()])
        .args(["--header", &format!("authorization: Bearer {}", overhear_mock::DUMMY_KEY)])
        .arg(format!("{}/v1/chat/completions", mock.url()))
        .envs(mock.env());
    command
}
