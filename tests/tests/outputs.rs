//! Output files that another user has tampered with, or that block.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{OpenOptionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use overhear_tests::*;
use tempfile::TempDir;

const OTHER: u32 = 47_114;
const INVOKER: u32 = 47_113;
/// Each way to make overhear write to the path that follows.
const WRITERS: [&[&str]; 4] = [
    &["report", "spans", "-o"],
    &["read", "empty.pcap", "--out"],
    &["read", "empty.pcap", "--hash-key"],
    &["read", "empty.pcap", "--content-store"],
];

#[test]
fn another_user_s_link_is_refused_in_any_part_of_the_path() -> Result<()> {
    let scene = Scene::new()?;
    scene.link("shared/to-file", "../private/file", OTHER)?;
    scene.link("shared/to-nothing", "../private/new", OTHER)?;
    scene.link("shared/to-folder", "../private", OTHER)?;
    scene.link("mine", "shared/to-file", 0)?;
    for writer in WRITERS {
        for path in ["shared/to-file", "shared/to-nothing", "shared/to-folder/new", "mine"] {
            scene.assert_refused(scene.overhear(writer).arg(path), "another user's symbolic link")?;
        }
    }
    scene.assert_refused(&mut scene.overhear(&["generate", "shared/to-folder"]), "symbolic link")?;
    fs::create_dir(scene.path("shared/store"))?;
    scene.link("shared/store/v1", "../../private", OTHER)?;
    scene.assert_refused(scene.overhear(WRITERS[3]).arg("shared/store"), "symbolic link")
}

#[test]
fn planted_hard_links_fifos_and_files_are_refused() -> Result<()> {
    let scene = Scene::new()?;
    fs::hard_link(scene.path("private/file"), scene.path("shared/hard"))?;
    scene.shell(&format!(
        "cd shared && mkfifo -m 666 fifo && touch file && chmod 666 file && chown {OTHER} fifo file"
    ))?;
    for writer in &WRITERS[..3] {
        for (path, cause) in
            [("shared/hard", "hard link"), ("shared/fifo", "FIFO"), ("shared/file", "shared folder")]
        {
            scene.assert_refused(scene.overhear(writer).arg(path), cause)?;
        }
    }
    Ok(())
}

#[test]
fn one_s_own_links_and_standard_output_work() -> Result<()> {
    let scene = Scene::new()?;
    scene.link("shared/folder", "../private", 0)?;
    for (writer, name) in WRITERS.into_iter().zip(["report", "out", "key", "store"]) {
        scene.link(&format!("shared/{name}"), &format!("folder/{name}"), 0)?;
        Process::start(scene.overhear(writer).arg(format!("shared/{name}")))?.wait()?.success()?;
        assert!(scene.path("private").join(name).exists(), "{name}");
    }
    assert!(scene.overhear(WRITERS[0]).arg("/dev/stdout").read()?.contains("<html"));

    let mock = echo_mock()?;
    for redirection in ["/dev/stdout", "/dev/fd/7 7>&1"] {
        let mut shell = Command::new("sh");
        let script = format!(r#""$0" run --out {redirection} -- sh -c '"$@" >/dev/null' - "$@" | cat"#);
        wrap(shell.args(["-c", &script]).arg(overhear_path()), &curl_chat(&mock, "gpt-4o"));
        assert_eq!(Spans::parse(&Process::start(&mut shell)?.wait()?.success()?.stdout)?.models().len(), 1);
    }
    Ok(())
}

#[test]
fn under_sudo_the_user_s_links_lead_only_to_the_user_s_folders() -> Result<()> {
    let scene = Scene::new()?;
    scene.shell(&format!("mkdir home && chown {INVOKER} home"))?;
    scene.link("home/near", "report.html", INVOKER)?;
    scene.link("home/far", "../private/file", INVOKER)?;
    let report = |path| {
        let mut command = scene.overhear(WRITERS[0]);
        command.arg(path).envs(["SUDO_UID", "SUDO_GID"].map(|name| (name, INVOKER.to_string())));
        command
    };
    report("home/near").read()?;
    assert!(scene.path("home/report.html").is_file());
    scene.assert_refused(&mut report("home/far"), "symbolic link")
}

#[test]
fn a_link_that_comes_and_goes_is_never_followed() -> Result<()> {
    let (scene, done) = (Scene::new()?, AtomicBool::new(false));
    fs::create_dir(scene.path("shared/a"))?;
    scene.link("shared/b", "../private", OTHER)?;
    let written = thread::scope(|threads| {
        threads.spawn(|| {
            use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
            let [a, b] = ["shared/a", "shared/b"].map(|name| scene.path(name));
            while !done.load(Relaxed)
                && renameat2(AT_FDCWD, &a, AT_FDCWD, &b, RenameFlags::RENAME_EXCHANGE).is_ok()
            {}
        });
        let written =
            (0..60).filter(|_| scene.overhear(WRITERS[0]).arg("shared/a/file").read().is_ok()).count();
        done.store(true, Relaxed);
        written
    });
    assert!((1..60).contains(&written), "{written}");
    scene.assert_untouched()
}

#[test]
fn a_link_planted_after_the_start_is_refused_and_no_span_is_lost() -> Result<()> {
    let (scene, mock) = (Scene::new()?, echo_mock()?);
    fs::create_dir(scene.path("shared/logs"))?;
    let mut client = Process::start(&mut openssl_client(&mock, "--stepwise --calls 2")?)?;
    client.wait_for("ready.")?;
    let mut command =
        scene.overhear(&["watch", "--out", "shared/logs/new", "--content-store", "shared/logs/store"]);
    let mut watch = Process::start(command.args(["--pid", &client.pid().to_string()]))?;
    watch.wait_for("watching")?;
    fs::remove_dir_all(scene.path("shared/logs"))?;
    scene.link("shared/logs", "../private", OTHER)?;
    client.send_line("")?;
    for output in ["the --out file", "the content store"] {
        watch.wait_for(&format!("{output}: \"logs\" is another user's symbolic link"))?;
    }
    scene.assert_untouched()?;

    fs::remove_file(scene.path("shared/logs"))?;
    fs::create_dir_all(scene.path("shared/logs"))?;
    client.send_line("")?;
    client.wait()?;
    watch.wait()?.success()?;
    Spans::parse(&fs::read_to_string(scene.path("shared/logs/new"))?)?.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn a_lock_on_the_file_delays_nothing_and_loses_nothing() -> Result<()> {
    let scene = Scene::new()?;
    for command in ["run", "watch"] {
        let (mock, holder) = (echo_mock()?, File::create(scene.path(command))?);
        holder.lock()?;
        let ended = scene.observe(command, &["--out", command], &mock, 3)?;
        assert!(!ended.stderr.contains("warning"), "{}", ended.stderr);
        Spans::parse(&fs::read_to_string(scene.path(command))?)?.assert_matches(&mock.ledger());
    }
    Ok(())
}

#[test]
fn a_fifo_that_nobody_reads_holds_up_neither_the_end_nor_another_output() -> Result<()> {
    let scene = Scene::new()?;
    scene.shell("mkfifo unopened unread")?;
    let _reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(scene.path("unread"))?;
    for fifo in ["unopened", "unread"] {
        let (mock, receiver) = (echo_mock()?, Receiver::start()?);
        let ended = scene.observe("watch", &["--out", fifo, "--otlp", &receiver.url()], &mock, 200)?;
        assert!(ended.stderr.contains("did not reach the --out file"), "{}", ended.stderr);
        receiver.spans()?.assert_matches(&mock.ledger());
    }
    Ok(())
}

#[test]
fn a_fifo_s_late_reader_gets_every_span() -> Result<()> {
    let (scene, mock) = (Scene::new()?, echo_mock()?);
    scene.shell("mkfifo fifo")?;
    let mut command = scene.overhear(&["run", "--out", "fifo", "--", "sh", "-c", r#""$@"; echo done."#, "-"]);
    let mut run = Process::start(wrap(&mut command, &openssl_client(&mock, "--calls 200")?))?;
    run.wait_for("done.")?;
    let mut text = String::new();
    File::open(scene.path("fifo"))?.read_to_string(&mut text)?;
    run.wait()?.success()?;
    Spans::parse(&text)?.assert_matches(&mock.ledger());
    Ok(())
}

#[test]
fn a_full_pipe_that_is_standard_error_too_does_not_hold_up_the_end() -> Result<()> {
    let (scene, mock) = (Scene::new()?, echo_mock()?);
    scene.shell("mkfifo fifo")?;
    let _reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(scene.path("fifo"))?;
    let mut client = Process::start(&mut openssl_client(&mock, "--stepwise --calls 200")?)?;
    client.wait_for("ready.")?;
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"exec "$0" watch --pid "$1" --out /dev/stdout >fifo 2>&1"#]).arg(overhear_path());
    let mut watch = Process::start(shell.arg(client.pid().to_string()).current_dir(&scene.dir))?;
    let mut first = String::new();
    BufReader::new(File::open(scene.path("fifo"))?).read_line(&mut first)?;
    assert_eq!(first, "overhear: watching\n");
    client.send(&"\n".repeat(200))?;
    client.wait()?;
    watch.wait()?.success().map(drop)
}

/// A folder `shared` that anyone can write to, and root's `private` with an empty `file`.
struct Scene {
    dir: TempDir,
}

impl Scene {
    fn new() -> Result<Self> {
        let scene = Self { dir: TempDir::new()? };
        scene.shell("chmod 755 . && mkdir -m 777 shared && mkdir private && touch private/file")?;
        fs::copy(project_dir().join("agent/export/tests/stored/0.1.0.jsonl"), scene.path("spans"))?;
        // A capture file's header: version 2.4, Ethernet.
        let header = [0xa1b2_c3d4_u32, 0x0004_0002, 0, 0, 65_535, 1].map(u32::to_le_bytes);
        fs::write(scene.path("empty.pcap"), header.concat())?;
        Ok(scene)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    fn shell(&self, script: &str) -> Result<()> {
        Command::new("sh").args(["-c", script]).current_dir(&self.dir).run()
    }

    fn link(&self, name: &str, target: &str, owner: u32) -> Result<()> {
        symlink(target, self.path(name))?;
        Ok(lchown(self.path(name), Some(owner), None)?)
    }

    fn overhear(&self, words: &[&str]) -> Command {
        let mut command = overhear();
        command.args(words).current_dir(&self.dir).env_remove("SUDO_UID");
        command
    }

    /// Observes a client to its end, with `run` or `watch`.
    fn observe(&self, command: &str, flags: &[&str], mock: &Mock, calls: usize) -> Result<Ended> {
        let mut client = openssl_client(mock, &format!("--stepwise --calls {calls}"))?;
        let mut overhear = self.overhear(&[&[command], flags].concat());
        if command == "run" {
            let mut run = Process::start(wrap(overhear.arg("--"), &client))?;
            run.send(&"\n".repeat(calls))?;
            return run.wait()?.success();
        }
        let mut client = Process::start(&mut client)?;
        client.wait_for("ready.")?;
        let mut watch = Process::start(overhear.args(["--pid", &client.pid().to_string()]))?;
        watch.wait_for("watching")?;
        client.send(&"\n".repeat(calls))?;
        client.wait()?;
        watch.wait()?.success()
    }

    fn assert_refused(&self, overhear: &mut Command, cause: &str) -> Result<()> {
        let Ended { status, stderr, .. } = Process::start(overhear)?.wait()?;
        assert!(status.code() == Some(1) && stderr.contains(cause), "{overhear:?}: {status}\n{stderr}");
        self.assert_untouched()
    }

    fn assert_untouched(&self) -> Result<()> {
        assert_eq!(fs::read_dir(self.path("private"))?.count(), 1);
        assert_eq!(fs::read_to_string(self.path("private/file"))?, "");
        Ok(())
    }
}
