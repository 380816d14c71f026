//! One live client on each TLS stack other than a shared OpenSSL. `suite_runtimes` has more versions.

use std::process::Command;

use overhear_tests::*;

#[test]
fn stripped_bun() -> Result<()> {
    check_fetch(&bun()?, &[])?;
    check_abandoned_fetch(&bun()?, &[])
}

#[test]
fn five_hundred_goroutines_with_growing_stacks() -> Result<()> {
    check_go_client(&go_client(&go()?, &[], &["-ldflags=-s -w"])?, 500)
}

#[test]
fn stripped_static_openssl() -> Result<()> {
    let client = static_openssl_clients()?.join("stripped");
    for options in ["--peek --piece 700", "--ex --retry --partial", "--reconnect --abandon"] {
        let mock = echo_mock()?;
        let mut command = Command::new(&client);
        command.args(["--calls", "3", "--size", "50000"]).args(options.split(' ')).envs(mock.env());
        Observer::new().run(&command)?.spans.assert_matches(&mock.ledger());
    }
    Ok(())
}

#[test]
fn gnutls_in_wget() -> Result<()> {
    let libraries = Command::new("ldd").arg("/usr/bin/wget").read()?;
    assert!(libraries.contains("libgnutls") && !libraries.contains("libssl"), "{libraries}");
    let mock = Mock::start(json!([{"reply": {"size": 100_000}}]))?;
    let body = json!({"model": "gpt-4o", "messages": [{"role": "user", "content": "x".repeat(50_000)}]});
    let url = mock.url() + "/v1/chat/completions";
    let mut wget = Command::new("/usr/bin/wget");
    wget.args(["--no-proxy", "-qO/dev/null", "--header=content-type: application/json", &url, &url]);
    wget.arg(format!("--post-data={body}")).arg("--ca-certificate").arg(mock.ca_file());
    Observer::new().run(&wget)?.spans.assert_matches(&mock.ledger());
    assert_eq!(mock.ledger().calls.len(), 2);
    Ok(())
}

#[test]
fn stripped_rustls_on_ring_with_every_suite_and_key_updates() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let client = dir.path().join("client");
    Command::new("strip").arg(env!("CARGO_BIN_EXE_rustls-client")).arg("-o").arg(&client).run()?;
    let mock = echo_mock()?;
    let seen = Observer::new().run(Command::new(client).envs(mock.env()))?;
    assert_eq!(mock.ledger().calls.len(), 12);
    seen.spans.assert_matches(&mock.ledger());
    Ok(())
}
