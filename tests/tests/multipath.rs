//! Go servers listen with multipath TCP where the kernel has it, as the guests' do.

use std::process::Command;

use overhear_tests::*;

const SERVER: &str = r#"
import http.server, socket
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = b'{"object": "chat.completion", "choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}'
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
server = http.server.HTTPServer(("127.0.0.1", 8000), Handler, bind_and_activate=False)
server.socket = socket.socket(proto=socket.IPPROTO_MPTCP)
server.socket.bind(server.server_address)
server.socket.listen()
print("listening", flush=True)
server.serve_forever()
"#;

#[test]
fn a_listener_from_before_watch_is_read() -> Result<()> {
    if !in_guest() {
        return run_in_guest(&Guest::new(Kernel::V6_1), &[]);
    }
    let mut server = Process::start(Command::new("/usr/bin/python3").args(["-S", "-c", SERVER]))?;
    server.wait_for("listening")?;
    let watch = Observer::new().watch(["--pid", &server.pid().to_string()])?;
    let request = r#"{"model": "local", "messages": [{"role": "user", "content": "hi"}]}"#;
    Command::new("curl")
        .args(["-sS", "--json", request, "http://127.0.0.1:8000/v1/chat/completions"])
        .read()?;
    let spans = watch.wait_for_models(1)?;
    assert_eq!(spans.one("chat local")["gen_ai.usage.input_tokens"], 7);
    watch.stop().map(drop)
}
