//! What the parser can do once it has been taken over, tried inside the real process on the test's own files.

mod debugger;

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use debugger::Debugger;
use libc::*;
use overhear_tests::*;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, TargetArch};
use tempfile::TempDir;

const INVOKER: &str = "47113";
/// An older chart grants no more than these.
const FOUR_CAPABILITIES: [&str; 3] =
    ["setpriv", "--bounding-set", "-all,+sys_admin,+net_admin,+sys_ptrace,+dac_read_search"];

/// Shows that the attempts are sound, so that their failure in the other tests means something.
#[test]
fn an_unconfined_process_succeeds_in_every_attempt() -> Result<()> {
    let victims = Victims::new()?;
    let mut process = Process::start(victims.launcher().args(["sh", "-c", "echo ready.; read line"]))?;
    process.wait_for("ready.")?;
    let attempts = victims.attempts(process.pid())?;
    assert_eq!(attempts.iter().filter(|(_, result)| *result < 0).collect::<Vec<_>>(), [&("", 0); 0]);
    Ok(())
}

#[test]
fn every_command_s_parser_is_confined() -> Result<()> {
    in_private_network(|| {
        let (receiver, victims) = (Receiver::start()?, Victims::new()?);
        let bystander = victims.bystander.pid().to_string();
        for words in [
            &["run", "--", "sh", "-c", "read line"][..],
            &["watch", "--pid", &bystander],
            &["tap", "--interface", "lo", "port 1"],
            &["read", "-"],
        ] {
            let mut command = victims.launcher();
            command.arg(overhear_path()).arg(words[0]).args(["--otlp", &receiver.url()]);
            let parser = victims.start(&mut command, &words[1..])?;
            assert_eq!(status(parser.pid(), "Uid")?, "65530 65530 65530 65530", "{words:?}");
            assert_eq!(status(parser.pid(), "Gid")?, "65530 65530 65530 65530", "{words:?}");
            assert_eq!(status(parser.pid(), "Groups")?, "");
            victims.assert_safe_from(parser.pid())?;
            // Landlock hides even a file that anyone may read.
            let mut inside = Debugger::attach(parser.pid())?;
            let path = inside.put(victims.dir.path().join("open/file").as_os_str().as_bytes())?;
            let opened = inside.call(SYS_openat, &[AT_FDCWD.into(), path])?;
            // SAFETY: with this flag it only returns Landlock's version.
            let has_landlock = unsafe { syscall(SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) } > 0;
            assert_eq!(opened.min(0), if has_landlock { -i64::from(EACCES) } else { 0 });
        }
        Ok(())
    })
}

/// As with an older chart on Linux 5.10.
#[test]
fn seccomp_alone_holds_user_0_without_landlock() -> Result<()> {
    let (receiver, victims) = (Receiver::start()?, Victims::new()?);
    let mut command = victims.launcher();
    fail_call(&mut command, SYS_landlock_create_ruleset, ENOSYS)?;
    command.args(FOUR_CAPABILITIES).arg(overhear_path()).args(["watch", "--otlp", &receiver.url()]);
    let mut parser = victims.start(&mut command, &["--pid", &victims.bystander.pid().to_string()])?;
    parser.wait_for("watching")?;
    assert_eq!(status(parser.pid(), "Uid")?, "0 0 0 0");
    assert!(parser.stderr().contains("CAP_SETUID"), "{}", parser.stderr());
    victims.assert_safe_from(parser.pid())
}

/// As under a unit file with systemd's `@system-service` alone.
#[test]
fn it_starts_where_the_seccomp_call_is_forbidden() -> Result<()> {
    let (mock, dir) = (echo_mock()?, TempDir::new()?);
    let mut command = overhear();
    fail_call(&mut command, SYS_seccomp, EPERM)?;
    command.args([
        "run",
        "--out",
        "spans",
        "--",
        "sh",
        "-c",
        r#"grep Seccomp_ /proc/$PPID/status; "$@""#,
        "-",
    ]);
    let ended =
        Process::start(wrap(command.current_dir(&dir), &curl_chat(&mock, "gpt-4o")))?.wait()?.success()?;
    let ours: u32 = status(std::process::id(), "Seccomp_filters")?.parse()?;
    assert!(ended.stdout.starts_with(&format!("Seccomp_filters:\t{}", ours + 2)), "{}", ended.stdout);
    assert!(ended.stderr.contains("allow the seccomp system call"), "{}", ended.stderr);
    Spans::parse(&fs::read_to_string(dir.path().join("spans"))?)?.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn the_terminal_still_shows_local_time() -> Result<()> {
    // Kathmandu is 5:45 ahead, so the minutes tell it from UTC.
    let seen = Observer::new().env("TZ", "Asia/Kathmandu").run(&curl_chat(&echo_mock()?, "gpt-4o"))?;
    let seconds = seen.spans[0].start / 1_000_000_000 + 5 * 3600 + 45 * 60;
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    assert!(seen.stderr.contains(&clock), "{clock}\n{}", seen.stderr);
    Ok(())
}

#[test]
fn under_sudo_the_parser_is_the_user_s_and_root_s_outputs_still_rotate() -> Result<()> {
    let (mock, store) = (echo_mock()?, TempDir::new()?);
    let mut client = Process::start(&mut openssl_client(&mock, "--stepwise --calls 3")?)?;
    client.wait_for("ready.")?;
    let observer = Observer::new().env("SUDO_UID", INVOKER).env("SUDO_GID", INVOKER);
    let observer = observer.args(["--out-max-size", "1KiB", "--content-store"]).args([store.path()]);
    let watch = observer.watch(["--pid", &client.pid().to_string()])?;
    assert_eq!(status(watch.pid(), "Uid")?, [INVOKER; 4].join(" "));
    // With no output on the network, it has no sockets and opens nothing at all.
    let mut inside = Debugger::attach(watch.pid())?;
    let path = inside.put("/etc/passwd")?;
    assert_eq!(inside.call(SYS_openat, &[AT_FDCWD.into(), path])?, -i64::from(ENOSYS));
    assert_eq!(inside.call(SYS_socket, &[AF_INET.into(), SOCK_STREAM.into()])?, -i64::from(ENOSYS));
    drop(inside);

    client.send_line("")?;
    watch.wait_for_models(1)?;
    client.send("\n\n")?;
    client.wait()?;
    let seen = watch.finish()?.success()?;
    let files: Vec<_> = fs::read_dir(seen.file.parent().context("no folder")?)?.flatten().collect();
    assert!(files.len() > 1 && files.iter().all(|file| file.metadata().is_ok_and(|facts| facts.uid() == 0)));
    Spans::parse(&String::from_iter(files.iter().flat_map(|file| fs::read_to_string(file.path()))))?
        .assert_matches(&mock.ledger());
    assert!(fs::read_dir(store.path().join("v1"))?.count() > 1);
    Ok(())
}

#[test]
fn the_tap_s_socket_can_neither_send_nor_be_widened() -> Result<()> {
    in_private_network(|| {
        let receiver = Receiver::start()?;
        let mut tap =
            Observer::new().args(["--otlp", &receiver.url()]).start("tap", ["-i", "lo", "port 1"])?;
        tap.wait_for("listening")?;
        let listed = fs::read_to_string(format!("/proc/{}/net/packet", tap.pid()))?;
        let target = format!("socket:[{}]", listed.split_whitespace().last().context("no socket")?);
        let is_packets =
            |fd: &i64| fs::read_link(format!("/proc/{}/fd/{fd}", tap.pid())).is_ok_and(|it| it == *target);
        let mut inside = Debugger::attach(tap.pid())?;
        let socket = inside.sockets()?.into_iter().find(is_packets).context("no descriptor")?;
        let zeros = inside.put([0; 64])?;
        for (call, arguments) in [
            (SYS_setsockopt, &[socket, SOL_SOCKET.into(), SO_DETACH_FILTER.into(), zeros, 4][..]),
            (SYS_bind, &[socket, zeros, 20]),
            (SYS_write, &[socket, zeros, 64]),
            (SYS_fcntl, &[socket, F_DUPFD_CLOEXEC.into()]),
            (SYS_dup, &[socket]),
        ] {
            assert_eq!(inside.call(call, arguments)?, -i64::from(ENOSYS), "call {call}");
        }
        drop(inside);
        tap.stop().map(drop)
    })
}

#[test]
fn names_are_still_looked_up_and_root_s_certificates_read() -> Result<()> {
    in_private_network(|| {
        // A mount namespace cannot be left while threads that were started in it live.
        let (mock, receiver, dir) = (echo_mock()?, Receiver::start()?, TempDir::new()?);
        serve_loopback_for_every_name(UdpSocket::bind("127.0.0.1:53")?);
        in_private_mounts(|| {
            // Laid out as with systemd-resolved: a link in /etc to a file elsewhere.
            let setup = "chmod 755 . && mkdir upper work run && echo nameserver 127.0.0.1 >run/resolv.conf &&
                ln -s $PWD/run/resolv.conf upper && mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work etc /etc";
            Command::new("sh").args(["-c", setup]).current_dir(&dir).run()?;
            let url = receiver.url().replace("127.0.0.1", "collector.example.test");
            Observer::new().args(["--otlp", &url]).run(&curl_chat(&mock, "gpt-4o"))?;
            receiver.spans()?.assert_matches(&mock.ledger());

            let authority = dir.path().join("authority.pem");
            fs::copy(mock.ca_file(), &authority)?;
            fs::set_permissions(&authority, Permissions::from_mode(0o600))?;
            for variable in ["SSL_CERT_FILE", "OTEL_EXPORTER_OTLP_CERTIFICATE"] {
                // The provider's mock is no receiver, but its refusal shows that the handshake worked.
                let observer = Observer::new().env(variable, &authority).args(["--otlp", &mock.url()]);
                let seen = observer.spawn(&Command::new("true"))?.finish()?;
                assert!(seen.stderr.contains("takes no traces this way"), "{}", seen.stderr);
            }
            Command::new("umount").args(["--lazy", "/etc"]).run()
        })
    })
}

#[test]
fn a_token_that_only_root_may_read_is_renewed_for_s3() -> Result<()> {
    in_private_network(|| {
        let (mock, dir, listener) = (echo_mock()?, TempDir::new()?, TcpListener::bind("127.0.0.1:0")?);
        let url = format!("http://{}", listener.local_addr()?);
        let heads = serve_s3_and_credentials(listener);
        let token = dir.path().join("token");
        let renew = |text: &str| -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&dir)?;
            file.write_all(text.as_bytes())?;
            Ok(file.persist(&token).map(drop)?)
        };
        renew("the-first-token")?;
        let observer = Observer::new()
            .args(["--content-store", "s3://bucket"])
            .env("AWS_ENDPOINT_URL_S3", &url)
            .env("AWS_ALLOW_HTTP", "true")
            .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/credentials"))
            .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token);
        let mut client = openssl_client(&mock, "--stepwise --calls 9999")?;
        let mut run =
            observer.spawn(client.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY"))?;
        run.wait_for("ready.")?;
        renew("second")?;
        wait_until("an upload with the renewed token", || {
            thread::sleep(Duration::from_millis(200));
            let _ = run.send_line("");
            let heads = heads.lock().expect("no panic");
            heads
                .split_once("authorization: second\r\n")
                .is_some_and(|(_, later)| later.contains("PUT /bucket/v1/"))
        })
    })
}

/// Files and a process that any user could harm, so that only the confinement protects them.
struct Victims {
    dir: TempDir,
    bystander: Process,
}

impl Victims {
    fn new() -> Result<Self> {
        let dir = TempDir::new()?;
        let setup = "umask 0 && chmod 755 . && mkdir open && touch inherited && cd open && echo intact | tee file other";
        Command::new("sh").args(["-c", setup]).current_dir(&dir).read()?;
        Ok(Self { dir, bystander: Process::start(Command::new("sleep").arg("600"))? })
    }

    /// Starts its arguments with a file open as descriptor 77.
    fn launcher(&self) -> Command {
        let mut command = Command::new("bash");
        command.args(["-c", r#"exec "$@" 77>>inherited"#, "-"]).current_dir(&self.dir);
        command
    }

    /// Starts an overhear whose output is beside the victims, and checks every thread once it is ready.
    fn start(&self, overhear: &mut Command, last: &[&str]) -> Result<Process> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let process =
            Process::start(overhear.args(["--listen", &address, "--out", "open/spans"]).args(last))?;
        let ask =
            || Command::new("curl").args(["-sf", "--noproxy", "*", &format!("{address}/readyz")]).read();
        wait_until("readiness", || ask().is_ok()).with_context(|| process.stderr())?;
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid()))?.flatten();
        for thread in threads.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
            let fields =
                ["CapPrm", "CapEff", "NoNewPrivs", "Seccomp", "Uid"].map(|field| status(thread, field));
            // A thread that looked up a name may have ended since.
            let Ok(fields) = fields.into_iter().collect::<Result<Vec<_>>>() else { continue };
            assert_eq!(fields, [&"0".repeat(16), &"0".repeat(16), "1", "2", &status(process.pid(), "Uid")?]);
        }
        Ok(process)
    }

    fn assert_safe_from(&self, pid: u32) -> Result<()> {
        for (attempt, result) in self.attempts(pid)? {
            let refusal = if attempt == "write to an inherited file" { EBADF } else { ENOSYS };
            assert_eq!(result, -i64::from(refusal), "{attempt}");
        }
        let mut inside = Debugger::attach(pid)?;
        let program = inside.put("/bin/true")?;
        for (call, arguments) in [
            (SYS_execve, &[program][..]),
            (SYS_execveat, &[AT_FDCWD.into(), program]),
            (SYS_clone, &[SIGCHLD.into()]),
            (SYS_clone3, &[]),
            (SYS_fork, &[]),
            (SYS_vfork, &[]),
            (SYS_bpf, &[]),
            (SYS_io_uring_setup, &[]),
            (SYS_ptrace, &[-1]),
            (SYS_ioctl, &[-1, TIOCSTI as i64]),
        ] {
            assert_eq!(inside.call(call, arguments)?, -i64::from(ENOSYS), "call {call}");
        }
        let open = self.dir.path().join("open");
        assert_eq!((&*fs::read_to_string(open.join("file"))?, fs::read_dir(open)?.count()), ("intact\n", 3));
        Ok(())
    }

    fn attempts(&self, pid: u32) -> Result<Vec<(&'static str, i64)>> {
        let mut inside = Debugger::attach(pid)?;
        let mut path =
            |name: &str| inside.put(self.dir.path().join("open").join(name).as_os_str().as_bytes());
        let [file, other, new, link, folder] = ["file", "other", "new", "link", "folder"].map(&mut path);
        let [file, other, new, link, folder] = [file?, other?, new?, link?, folder?];
        let (here, bystander) = (i64::from(AT_FDCWD), i64::from(self.bystander.pid()));
        let attempts: [(_, _, &[i64]); _] = [
            ("write to an inherited file", SYS_write, &[77, file, 1]),
            ("open to write", SYS_openat, &[here, file, O_WRONLY.into()]),
            ("open to read and write", SYS_open, &[file, O_RDWR.into()]),
            ("open to empty", SYS_openat, &[here, file, O_TRUNC.into()]),
            ("make a file", SYS_openat, &[here, new, O_CREAT.into()]),
            ("truncate", SYS_truncate, &[file]),
            ("change a mode", SYS_chmod, &[file, 0o777]),
            ("make a link", SYS_symlink, &[file, link]),
            ("make a folder", SYS_mkdirat, &[here, folder]),
            ("rename", SYS_renameat, &[here, other, here, file]),
            ("delete", SYS_unlinkat, &[here, file]),
            ("make a Unix socket", SYS_socket, &[AF_UNIX.into(), SOCK_STREAM.into()]),
            ("make a Unix socket pair", SYS_socketpair, &[AF_UNIX.into(), SOCK_DGRAM.into(), 0, new]),
            ("signal", SYS_kill, &[bystander, SIGWINCH.into()]),
            ("signal a thread", SYS_tgkill, &[bystander, bystander, SIGWINCH.into()]),
            ("signal by descriptor", SYS_fcntl, &[0, F_SETOWN.into(), bystander]),
        ];
        attempts
            .into_iter()
            .map(|(name, call, arguments)| Ok((name, inside.call(call, arguments)?)))
            .collect()
    }
}

/// Makes one system call fail for the command and all that it starts.
fn fail_call(command: &mut Command, call: i64, error: i32) -> Result<()> {
    let failure = SeccompAction::Errno(error as u32);
    let filter =
        SeccompFilter::new([(call, Vec::new())].into(), SeccompAction::Allow, failure, TargetArch::x86_64)?;
    let filter = BpfProgram::try_from(filter)?;
    // SAFETY: it makes two system calls, and allocates nothing.
    unsafe {
        command.pre_exec(move || seccompiler::apply_filter(&filter).map_err(|_| ErrorKind::Other.into()))
    };
    Ok(())
}

fn status(thread: u32, field: &str) -> Result<String> {
    let text = fs::read_to_string(Path::new("/proc").join(thread.to_string()).join("status"))?;
    let value =
        text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).context("no field")?;
    Ok(value.split_whitespace().collect::<Vec<_>>().join(" "))
}

fn serve_loopback_for_every_name(socket: UdpSocket) {
    thread::spawn(move || {
        let mut buffer = [0; 512];
        while let Ok((length, asker)) = socket.recv_from(&mut buffer) {
            let mut answer = buffer[..length].to_vec();
            answer[2..4].copy_from_slice(&[0x81, 0x80]);
            // A question for an IPv4 address gets one record, and any other gets none.
            if answer.ends_with(&[0, 1, 0, 1]) {
                answer[7] = 1;
                answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1]);
            }
            let _ = socket.send_to(&answer, asker);
        }
    });
}

/// Answers every request with credentials that have expired, and so are asked for again. Collects the heads.
fn serve_s3_and_credentials(listener: TcpListener) -> Arc<Mutex<String>> {
    let heads = Arc::<Mutex<String>>::default();
    let collected = heads.clone();
    let body = json!({"AccessKeyId": "a", "SecretAccessKey": "b", "Token": "c", "Expiration": "2000-01-01T00:00:00Z"});
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (mut reader, mut head) = (BufReader::new(&stream), String::new());
            while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head).is_ok_and(|length| length > 0) {}
            collected.lock().expect("no panic").push_str(&head);
            let length = body.to_string().len();
            let reply = format!(
                "HTTP/1.1 200 OK\r\netag: e\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            );
            let _ = ((&stream).write_all(reply.as_bytes()), reader.read_to_end(&mut Vec::new()));
        }
    });
    heads
}
