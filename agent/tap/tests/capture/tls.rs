//! Decryption of what rustls's client and server say to each other.

use std::io::{Cursor, Write};
use std::sync::{Arc, Mutex};

use overhear_model::chunk::Transport;
use overhear_model::ignored::Ignored;
use overhear_model::limits::Limits;
use overhear_tap::{KeyLog, Warning};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::cipher_suite::{TLS13_AES_128_GCM_SHA256 as TLS13, *};
use rustls::pki_types::PrivateKeyDer;
use rustls::{
    ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection, SupportedCipherSuite,
};

use crate::files::Pcapng;
use crate::support::*;

const TLS12: SupportedCipherSuite = TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256;

#[derive(Debug, Default)]
struct Log(Mutex<String>);

impl rustls::KeyLog for Log {
    fn log(&self, label: &str, random: &[u8], secret: &[u8]) {
        *self.0.lock().unwrap() += &format!("{label} {} {}\n", hex::encode(random), hex::encode(secret));
    }
}

struct Talk {
    ends: [Connection; 2],
    /// What each end put on the wire, in turn.
    flights: Vec<(usize, Vec<u8>)>,
    log: Arc<Log>,
}

impl Talk {
    fn new(suite: SupportedCipherSuite) -> Self {
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, which decryption never sees")]
        let ring = rustls::crypto::ring::default_provider();
        let provider = Arc::new(CryptoProvider { cipher_suites: vec![suite], ..ring });
        let issued = rcgen::generate_simple_self_signed(["model.test".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(issued.signing_key.serialize_der().into());
        let server =
            ServerConfig::builder_with_provider(provider.clone()).with_protocol_versions(&[suite.version()]);
        let server =
            server.unwrap().with_no_client_auth().with_single_cert(vec![issued.cert.der().clone()], key);
        let mut roots = rustls::RootCertStore::empty();
        roots.add(issued.cert.der().clone()).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[suite.version()]);
        let (mut client, log) =
            (client.unwrap().with_root_certificates(roots).with_no_client_auth(), Arc::<Log>::default());
        client.key_log = log.clone();
        let client = ClientConnection::new(client.into(), "model.test".try_into().unwrap()).unwrap();
        let ends = [client.into(), ServerConnection::new(server.unwrap().into()).unwrap().into()];
        let mut talk = Self { ends, flights: Vec::new(), log };
        talk.exchange();
        talk
    }

    fn call(suite: SupportedCipherSuite) -> Self {
        let mut talk = Self::new(suite);
        talk.say(CLIENT, REQUEST);
        talk.say(SERVER, RESPONSE);
        talk
    }

    fn say(&mut self, from: usize, bytes: &[u8]) {
        self.ends[from].writer().write_all(bytes).unwrap();
        self.exchange();
    }

    fn exchange(&mut self) {
        while let Some(from) = self.ends.iter().position(|end| end.wants_write()) {
            let mut flight = Vec::new();
            self.ends[from].write_tls(&mut flight).unwrap();
            let mut rest = &flight[..];
            while !rest.is_empty() {
                self.ends[1 - from].read_tls(&mut rest).unwrap();
                self.ends[1 - from].process_new_packets().unwrap();
            }
            self.flights.push((from, flight));
        }
    }

    fn packets(&self, size: usize) -> Vec<Vec<u8>> {
        Peers::new(40000, [1, 2]).converse(&self.flights, size)
    }

    fn log(&self) -> String {
        self.log.0.lock().unwrap().clone()
    }
}

fn decrypt(packets: &[Vec<u8>], log: String) -> Outcome {
    Outcome::with(&pcap(RAW_IP, packets)[..], Limits::default(), KeyLog::follow(Cursor::new(log)).unwrap())
}

#[test]
fn each_cipher_of_each_version_in_any_split() {
    let tls12 =
        [TLS12, TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256];
    for suite in [tls12, [TLS13, TLS13_AES_256_GCM_SHA384, TLS13_CHACHA20_POLY1305_SHA256]].concat() {
        let talk = Talk::call(suite);
        for size in [1, 7, 1460] {
            let outcome = decrypt(&talk.packets(size), talk.log());
            outcome.assert_calls(1);
            assert_eq!(outcome.connections[0].connection.transport, Transport::Tls);
        }
    }
}

#[test]
fn key_updates() {
    let mut talk = Talk::new(TLS13);
    for (from, message) in [(CLIENT, REQUEST), (SERVER, RESPONSE)] {
        for part in message.chunks(8) {
            talk.ends[from].refresh_traffic_keys().unwrap();
            talk.say(from, part);
        }
    }
    decrypt(&talk.packets(1460), talk.log()).assert_calls(1);
}

#[test]
fn lost_records_are_a_gap_and_the_rest_is_read() {
    for suite in [TLS12, TLS13] {
        let mut talk = Talk::new(suite);
        talk.say(CLIENT, REQUEST);
        for letter in b'a'..=b'j' {
            talk.say(SERVER, &[letter; 100]);
        }
        // Each record takes two segments. Lose the second half of `c`, up to the first of `f`.
        let mut packets = talk.packets(80);
        let first = packets.len() - 3 - 20;
        packets.drain(first + 5..first + 11);
        let mut stream = decrypt(&packets, talk.log()).connections[0].stream(SERVER);
        assert_eq!(stream.len(), 601);
        stream.dedup();
        assert_eq!(stream, b"ab?ghij");
    }
}

#[test]
fn through_a_proxy_that_asks_for_a_password() {
    let connect = (CLIENT, b"CONNECT model.test:443 HTTP/1.1\r\nHost: model.test\r\n\r\n".to_vec());
    let refusal = (SERVER, b"HTTP/1.1 407 Who\r\nContent-Length: 2\r\n\r\nno".to_vec());
    let opening = [connect.clone(), refusal, connect, (SERVER, RESPONSE.to_vec())];
    let talk = Talk::call(TLS13);
    for inner in [talk.flights.clone(), vec![(CLIENT, REQUEST.to_vec()), (SERVER, RESPONSE.to_vec())]] {
        for size in [1, 1460] {
            let packets = Peers::new(40000, [1, 2]).converse(&[&opening[..], &inner].concat(), size);
            decrypt(&packets, talk.log()).assert_calls(1);
        }
    }
}

#[test]
fn secrets_embedded_in_the_capture() {
    let talk = Talk::call(TLS13);
    let (log, file) = (talk.log(), Pcapng::default().section(false).interface(RAW_IP));
    let file = file.block(10, &[(0x544c_534b, 4), (log.len() as u64, 4)], log.as_bytes());
    Outcome::of(&file.packets(0, 0, &talk.packets(1460)).file).assert_calls(1);
}

#[test]
fn a_key_log_as_an_editor_saves_it() {
    let talk = Talk::call(TLS12);
    let line = talk.log().trim().to_uppercase();
    for log in [format!("\u{feff}{line}\r\n"), format!("# keys\r\n\r\n{}\n{line}", "x".repeat(5000))] {
        decrypt(&talk.packets(1460), log).assert_calls(1);
    }
}

#[test]
fn each_reason_not_to_decrypt_is_named() {
    for suite in [TLS12, TLS13] {
        let (talk, other, server) = (Talk::call(suite), Talk::call(suite), server());
        let packets = talk.packets(1460);
        let wrong = talk.log().lines().map(|line| format!("{}00000000\n", &line[..line.len() - 8])).collect();
        let mut odd = packets.clone();
        // After the IP, TCP, record and handshake headers, the version, the random and the session id.
        let suite_at = 40 + 43 + 1 + usize::from(odd[4][83]);
        odd[4][suite_at..][..2].copy_from_slice(&[0xc0, 0x13]);
        let midway = Peers::new(40000, [1, 2]).converse(&talk.flights[2..], 1460).split_off(3);
        for (outcome, warning) in [
            (Outcome::of_packets(&packets), Warning::NoKeyLog(server)),
            (decrypt(&packets, other.log()), Warning::NoKeys(server)),
            (decrypt(&packets, wrong), Warning::WrongKeys(server)),
            (decrypt(&odd, talk.log()), Warning::CipherSuite { server, suite: 0xc013 }),
            (decrypt(&midway, talk.log()), Warning::NoHandshake(server)),
        ] {
            assert_eq!(outcome.health.ignored.get(Ignored::Undecrypted), 1);
            assert_eq!((outcome.connections.len(), outcome.warnings), (0, vec![warning]));
        }
    }
}
