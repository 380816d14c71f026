//! Clients that many tests use.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use overhear_machine::{CommandExt, Node, Python, cached, project_dir};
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

/// `tests/clients/openssl.c`, which starts at once and needs a mock that echoes: see [`echo_mock`].
pub fn openssl_client(mock: &Mock, options: &str) -> Result<Command> {
    let mut command = Command::new(openssl_client_path()?);
    command.args(options.split_whitespace()).envs(mock.env());
    Ok(command)
}

pub fn openssl_client_path() -> Result<PathBuf> {
    let source = project_dir().join("tests/clients/openssl.c");
    let dir = cached("openssl-client", fs::read(&source)?, |dir| {
        let flags = ["-O1", "-Wall", "-Wextra", "-Werror", "-pthread", "-o", "client"];
        Command::new("cc").args(flags).arg(&source).args(["-lssl", "-lcrypto"]).current_dir(dir).run()
    })?;
    Ok(dir.join("client"))
}

/// Answers each prompt with itself.
pub fn echo_mock() -> Result<Mock> {
    Mock::start(json!([{"reply": {"text": "{user}"}}]))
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
