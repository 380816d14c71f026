//! Makes chat calls through rustls on ring, with each cipher suite, on connections that are open together.

use std::env;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedCipherSuite};

type Stream = StreamOwned<ClientConnection, TcpStream>;

fn main() -> Result<()> {
    // The mock's key is an elliptic one.
    let suites = ring::ALL_CIPHER_SUITES.iter().filter(|suite| !format!("{suite:?}").contains("RSA"));
    let mut streams = suites.map(|&suite| connect(suite)).collect::<Result<Vec<_>>>()?;
    for round in 0..2 {
        for stream in &mut streams {
            send(stream)?;
        }
        for stream in &mut streams {
            receive(stream)?;
            if round == 0 && stream.conn.protocol_version() == Some(rustls::ProtocolVersion::TLSv1_3) {
                stream.conn.refresh_traffic_keys()?;
            }
        }
        // Moves each connection, as spawning a task does.
        streams.reverse();
    }
    Ok(())
}

fn connect(suite: SupportedCipherSuite) -> Result<Stream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(env::var("SSL_CERT_FILE")?)?)?;
    #[allow(deprecated, reason = "ring is what is tested")]
    let provider = CryptoProvider { cipher_suites: vec![suite], ..ring::default_provider() };
    let config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[suite.version()])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let url = env::var("MOCK_URL")?;
    let address = url.trim_start_matches("https://");
    let host = address.split_once(':').context("no port")?.0.to_owned();
    let connection = ClientConnection::new(Arc::new(config), host.try_into()?)?;
    Ok(StreamOwned::new(connection, TcpStream::connect(address)?))
}

fn send(stream: &mut Stream) -> Result<()> {
    let body =
        format!(r#"{{"model":"gpt-4o","messages":[{{"role":"user","content":"{}"}}]}}"#, "x".repeat(40_000));
    let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    Ok(stream.write_all(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes())?)
}

fn receive(stream: &mut Stream) -> Result<()> {
    let mut response = Vec::new();
    let whole = |response: &[u8]| {
        let text = String::from_utf8_lossy(response);
        text.split_once("\r\n\r\n")
            .is_some_and(|(_, body)| serde_json::from_str::<serde_json::Value>(body).is_ok())
    };
    while !whole(&response) {
        let mut buffer = [0; 16 << 10];
        let count = stream.read(&mut buffer)?;
        ensure!(count > 0, "the connection ended early");
        response.extend(&buffer[..count]);
    }
    Ok(())
}
