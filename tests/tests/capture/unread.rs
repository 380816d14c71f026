//! When a process is reported for TLS that no probe reads.

use std::process::Command;

use overhear_tests::*;

const WARNING: &str = "makes TLS connections that overhear cannot read";

#[test]
fn a_handshake_alone_is_no_unread_traffic() -> Result<()> {
    let said = observe("tickets tls12 client_certificate second_hello")?;
    assert!(!said.contains(WARNING), "{said}");
    Ok(())
}

#[test]
fn one_unread_message_after_a_handshake_is_reported() -> Result<()> {
    for kind in ["client_certificate+request", "tls12+request", "tickets+response"] {
        let said = observe(kind)?;
        assert!(said.contains(WARNING), "{kind}: {said}");
    }
    Ok(())
}

/// What overhear says of a process that makes these kinds of connections.
fn observe(kinds: &str) -> Result<String> {
    let dir = tempfile::tempdir()?;
    // The mock's certificate is only for servers.
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=localhost -keyout key -out certificate";
    Command::new("openssl").args(request.split(' ')).current_dir(&dir).read()?;
    let mut client = system_python(&Mock::start(json!([]))?, "handshakes.py");
    client.args(["certificate", "key"].map(|name| dir.path().join(name))).args(kinds.split(' '));
    Ok(Observer::new().run(&client)?.stderr)
}
