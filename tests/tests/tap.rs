//! `overhear tap` and `overhear read`, on traffic in the test's own network namespace.

mod recorder;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use overhear_tests::*;
use recorder::{Recorder, agent, agent_script, configure};

const TURNS: usize = 6;

#[test]
fn tap_tcpdump_and_tshark_agree_on_a_lossy_link() -> Result<()> {
    in_private_network(|| {
        let (host, dir) = (lossy_link()?, tempfile::tempdir()?);
        let listen = "10.9.0.1:8000".parse()?;
        let mock = Mock::start_with(agent_script(), MockOptions { listen, ..MockOptions::default() })?;
        let keys = dir.path().join("keys");
        File::create(&keys)?;
        let observer = Observer::new().args(["--quiet", "--keylog"]).args([&keys]);
        // The bridge drops packets between these two, so each sees holes one way and duplicates the other.
        let tcpdump = Recorder::start("tcpdump", "near", "10.9.0.2", &dir.path().join("near.pcap"))?;
        let tshark = Recorder::start("tshark", "hub", "10.9.0.2", &dir.path().join("hub.pcapng"))?;
        let taps = [tap(&observer, &["-i", "near", "tcp", "port", "8000"])?, tap(&observer, &["-i", "any"])?];

        for (env, flags) in [(mock.plain_env(), &[][..]), (mock.env(), &[]), (mock.env(), &["--tls12"])] {
            let mut client = agent(&mock, TURNS);
            client.args(flags).envs(env).env("SSLKEYLOGFILE", &keys);
            Process::start(wrap(
                Command::new("nsenter").arg(format!("--net=/proc/{}/ns/net", host.pid())),
                &client,
            ))?
            .wait()?
            .success()?;
        }

        let rules = Command::new("nft").args(["list", "ruleset"]).read()?;
        assert!(!rules.contains("packets 0 "), "nothing was lost: {rules}");
        let (pcap, pcapng) = (tcpdump.stop()?, tshark.stop()?);
        let embedded = dir.path().join("embedded.pcapng");
        let secrets = format!("tls,{}", keys.display());
        Command::new("editcap").args(["--inject-secrets", &secrets]).args([&pcapng, &embedded]).run()?;
        let [near, any] = taps.map(Session::stop);
        let files = [read(&observer, &pcap)?, read(&observer, &pcapng)?, read(&Observer::new(), &embedded)?];
        let expected = essence(&files[0].spans);
        for seen in [near?, any?].iter().chain(&files) {
            seen.spans.assert_matches(&mock.ledger());
            assert_eq!((seen.spans.runs().len(), seen.spans.tools().len()), (3 * TURNS, 3 * TURNS));
            assert_eq!(seen.spans.tree(), files[0].spans.tree());
            essence(&seen.spans)
                .iter()
                .zip(&expected)
                .for_each(|(span, expected)| assert_eq!(span, expected));
            assert!(!seen.stderr.contains("lacks packets"), "{}", seen.stderr);
        }

        let keyless = read(&Observer::new(), &pcap)?;
        assert_eq!(keyless.spans.runs().len(), TURNS);
        assert!(
            keyless.stderr.contains("TLS to 10.9.0.1:8000 cannot be read without keys"),
            "{}",
            keyless.stderr
        );
        Ok(())
    })
}

#[test]
fn tap_drops_its_privileges_and_still_names_the_process() -> Result<()> {
    in_private_network(|| {
        let listen = "[::1]:0".parse()?;
        for options in [MockOptions::default(), MockOptions { listen, ..MockOptions::default() }] {
            let mock = Mock::start_with(json!([]), options)?;
            let session = tap(&Observer::new(), &["-i", "lo"])?;
            let client = Process::start(agent(&mock, 1).arg("--pause").env("OTEL_SERVICE_NAME", "asker"))?;
            let spans = session.wait_for_models(1)?;
            assert_eq!(spans.models()[0]["process.pid"], client.pid());
            assert_eq!(spans.models()[0].resource["service.name"], "asker");
            for thread in fs::read_dir(format!("/proc/{}/task", session.pid()))? {
                let status = fs::read_to_string(thread?.path().join("status"))?;
                assert!(status.contains("CapPrm:\t0000000000000000"), "{status}");
            }
            let namer = descendants(session.pid());
            session.stop()?.spans.assert_matches(&mock.ledger());
            assert!(namer.iter().all(|pid| !Path::new(&format!("/proc/{pid}")).exists()));
        }
        Ok(())
    })
}

#[test]
fn tap_needs_only_net_raw_and_read_needs_nothing() -> Result<()> {
    in_private_network(|| {
        let (mock, dir) = (Mock::start(agent_script())?, tempfile::tempdir()?);
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o777))?;
        fs::copy(overhear_path(), dir.path().join("overhear"))?;
        let nobody = |capabilities: &str, args: &str| {
            let words = format!(
                "--reuid=65534 --regid=65534 --clear-groups --inh-caps={capabilities} --ambient-caps={capabilities} \
                 ./overhear {args}"
            );
            let mut command = Command::new("setpriv");
            command.args(words.split(' ')).current_dir(&dir).env("HOME", dir.path());
            command
        };
        let refused = Process::start(&mut nobody("-all", "tap -i lo"))?.wait()?;
        assert!(!refused.status.success() && refused.stderr.contains("needs CAP_NET_RAW"), "{refused:?}");

        let recorder = Recorder::start("tcpdump", "lo", "127.0.0.1", &dir.path().join("lo.pcap"))?;
        let mut live = Process::start(&mut nobody("+net_raw", "tap -i lo --out live.jsonl"))?;
        live.wait_for("listening on")?;
        agent(&mock, 2).run()?;
        live.signal_group(libc::SIGTERM);
        live.wait()?.success()?;
        nobody("-all", "read - --out piped.jsonl").stdin(File::open(recorder.stop()?)?).run()?;
        for name in ["live.jsonl", "piped.jsonl"] {
            Spans::parse(&fs::read_to_string(dir.path().join(name))?)?.assert_matches(&mock.ledger());
        }
        Ok(())
    })
}

#[test]
fn a_vxlan_tunnel_that_fragments_its_packets() -> Result<()> {
    in_private_network(|| {
        let host = other_host()?;
        let there = format!("nsenter -n -t {}", host.pid());
        configure(&format!(
            "ip address add 10.9.0.1/24 dev near
             ip link add tunnel type vxlan id 7 remote 10.9.0.2 dstport 4789
             ip address add 10.8.0.1/24 dev tunnel
             ip link set tunnel mtu 4000 gso_max_segs 1 up
             {there} ip link add tunnel type vxlan id 7 remote 10.9.0.1 dstport 4789
             {there} ip address add 10.8.0.2/24 dev tunnel
             {there} ip link set tunnel mtu 4000 gso_max_segs 1 up"
        ))?;
        let listen = "10.8.0.1:8000".parse()?;
        let mock = Mock::start_with(agent_script(), MockOptions { listen, ..MockOptions::default() })?;
        let session = tap(&Observer::new(), &["-i", "near", "udp"])?;
        wrap(Command::new("nsenter").arg(format!("--net=/proc/{}/ns/net", host.pid())), &agent(&mock, 3))
            .run()?;
        session.stop()?.spans.assert_matches(&mock.ledger());
        Ok(())
    })
}

#[test]
fn kernel_drops_are_reported() -> Result<()> {
    in_private_network(|| {
        let mock = Mock::start(json!([]))?;
        let mut session = tap(&Observer::new().listen(), &["-i", "lo"])?;
        session.signal(libc::SIGSTOP);
        let download = format!("{}/download/{}", mock.plain_url(), 64 << 20);
        Process::start(Command::new("curl").args(["-sfo", "/dev/null", &download]))?.wait()?.success()?;
        session.signal(libc::SIGCONT);
        session.wait_for("the kernel dropped packets")?;
        assert!(
            session
                .metrics()?
                .0
                .lines()
                .any(|line| line.contains("packet") && !line.starts_with('#') && !line.ends_with(" 0"))
        );
        agent(&mock, 1).run()?;
        session.stop()?.spans.assert_matches(&mock.ledger());
        Ok(())
    })
}

#[test]
fn bad_input_gets_a_message_that_names_the_cause() -> Result<()> {
    in_private_network(|| {
        let (mock, dir) = (Mock::start(json!([]))?, tempfile::tempdir()?);
        let path = |name: &str| dir.path().join(name).display().to_string();
        let recorder = Recorder::start("tcpdump", "lo", "127.0.0.1", path("whole").as_ref())?;
        agent(&mock, 2).run()?;
        let whole = fs::read(recorder.stop()?)?;
        // The second request is most of the file.
        fs::write(path("cut"), &whole[..whole.len() / 2])?;
        fs::write(path("text"), "This is no capture, though it is long enough for one.")?;
        Command::new("editcap").args(["-s", "96", &path("whole"), &path("snapped")]).run()?;
        Command::new("editcap").args(["-T", "ieee-802-11", &path("whole"), &path("radio")]).run()?;

        let cut = read(&Observer::new(), path("cut").as_ref())?;
        assert_eq!(cut.spans.models()[0].difference(&mock.ledger().calls[0]), None);
        for (args, success, message) in [
            (&["read", &path("cut")][..], true, "the capture is truncated"),
            (&["read", &path("snapped")], true, "the snap length is too short"),
            (&["read", &path("text")], false, "not a pcap or pcapng capture"),
            (&["read", &path("radio")], false, "link type 105 is unknown"),
            (&["read", &path("none")], false, "No such file"),
            (&["read", &path("whole"), "--keylog", &path("none")], false, "key log"),
            (&["tap", "-i", "lo", "tcp prot 80"], false, "the filter \"tcp prot 80\" is wrong"),
            (&["tap", "-i", "eth9"], false, "there is no interface \"eth9\""),
        ] {
            let ended = Process::start(overhear().args(args))?.wait()?;
            assert!(
                ended.status.success() == success && ended.stderr.contains(message),
                "{args:?}: {ended:?}"
            );
        }
        Ok(())
    })
}

fn tap(observer: &Observer, args: &[&str]) -> Result<Session> {
    let mut session = observer.start("tap", args)?;
    session.wait_for("listening on")?;
    Ok(session)
}

fn read(observer: &Observer, file: &Path) -> Result<Observed> {
    observer.start("read", [file])?.finish()?.success()
}

/// A process that holds a second network namespace, at 10.9.0.2 behind the interface `near`.
fn other_host() -> Result<Process> {
    let mut host =
        Process::start(Command::new("unshare").args(["--net", "sh", "-c", "echo ready; exec cat"]))?;
    host.wait_for("ready")?;
    let pid = host.pid();
    configure(&format!(
        "ip link add near up gso_max_segs 1 type veth peer far gso_max_segs 1 netns {pid}
         nsenter -n -t {pid} ip address add 10.9.0.2/24 dev far
         nsenter -n -t {pid} ip link set far up"
    ))?;
    Ok(host)
}

/// The same, through the bridge `hub` at 10.9.0.1, which loses 2% of the packets each way.
fn lossy_link() -> Result<Process> {
    let host = other_host()?;
    // The two lengths are those of TLS's closing alert. Once the client has left, nobody would send that again.
    configure(
        "ip link add hub up gso_max_segs 1 type bridge
         ip link set near master hub
         ip address add 10.9.0.1/24 dev hub
         nft add table bridge loss
         nft add chain bridge loss in { type filter hook input priority 0 ; }
         nft add chain bridge loss out { type filter hook output priority 0 ; }
         nft add rule bridge loss in ip protocol tcp numgen random mod 100 < 2 counter drop
         nft add rule bridge loss out ip protocol tcp ip length != { 76, 83 } numgen random mod 100 < 2 counter drop",
    )?;
    Ok(host)
}

/// Names and attributes, without what depends on where and when a packet was seen.
fn essence(spans: &Spans) -> Vec<String> {
    let describe = |span: &Span| {
        let mut attributes = span.attributes.clone();
        attributes.retain(|name, _| !name.contains("time_") && name != "session.id");
        format!("{} {} {attributes:?}", span.name, span.kind)
    };
    let mut lines: Vec<_> = spans.iter().map(describe).collect();
    lines.sort();
    lines
}
