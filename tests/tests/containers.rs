//! Files that only the observed process can reach: in containers, deleted or replaced.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use overhear_tests::*;
use tempfile::TempDir;

const CALLS: usize = 3;

#[test]
fn five_containers_on_one_layer_give_each_call_once() -> Result<()> {
    in_private_mounts(|| {
        let (mock, folder) = (echo_mock()?, TempDir::new()?);
        let layer = image(&mock, folder.path())?;
        let (scope, elsewhere) = (Cgroup::new()?, Cgroup::new()?);
        let ids: Vec<_> =
            (1..=5).map(|number| format!("{:032x}{number:032x}", mock.address().port())).collect();
        let watch = Observer::new().listen().watch(["--cgroup".as_ref(), scope.path()])?;

        // One alone, for which every file is new, and then the others together.
        container(&mock, &layer, &scope, &ids[0])?.read()?;
        let mut others = Vec::new();
        for id in &ids[1..] {
            others.push(Process::start(&mut container(&mock, &layer, &scope, id)?)?);
        }
        for mut other in others {
            other.wait()?.success()?;
        }
        container(&mock, &layer, &elsewhere, &"e".repeat(64))?.read()?;

        for cgroup in [&scope, &elsewhere] {
            // runc leaves these parents behind in the version 1 hierarchies.
            let inner = cgroup.path().strip_prefix(unified()?)?;
            let twins = fs::read_dir("/sys/fs/cgroup")?.flatten().map(|root| root.path().join(inner));
            twins.filter(|twin| twin != cgroup.path()).for_each(|twin| drop(fs::remove_dir(twin)));
        }
        assert_eq!(watch.metrics()?.sum("overhear_late_attaches_total", &[]), 0.0);
        let spans = watch.stop()?.spans;
        let calls_of = |id: &str| {
            let own: Vec<_> =
                spans.models().into_iter().filter(|span| span["gen_ai.request.model"] == id).collect();
            assert!(own.iter().all(|span| span.resource["container.id"] == id));
            own.iter().filter(|span| span["gen_ai.usage.output_tokens"].is_u64()).count()
        };
        assert_eq!(ids.iter().map(|id| calls_of(id)).collect::<Vec<_>>(), [CALLS; 5]);
        assert_eq!(calls_of(&"e".repeat(64)), 0, "it is out of scope");
        Ok(())
    })
}

#[test]
fn a_library_that_was_replaced_on_disk_is_still_read() -> Result<()> {
    let (mock, library) = (echo_mock()?, PrivateLibssl::new()?);
    let script = "import os, ssl, sys, urllib.request as http
os.unlink(sys.argv[1]); open(sys.argv[1], 'w').write('the next version')
body = b'{\"model\": \"gpt-4o\", \"messages\": [{\"role\": \"user\", \"content\": \"hi\"}]}'
http.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', body).read()";
    let mut client = Command::new("/usr/bin/python3");
    client.args(["-c", script]).arg(library.path()).envs(mock.env()).envs(library.env());
    Observer::new().run(&client)?.spans.assert_matches(&mock.ledger());
    assert_eq!(mock.ledger().calls.len(), 1);
    Ok(())
}

/// A layer of private copies: the client, its libraries and the mock's certificate.
fn image(mock: &Mock, folder: &Path) -> Result<PathBuf> {
    let (layer, client) = (folder.join("layer"), openssl_client_path()?);
    let libraries = Command::new("ldd").arg(&client).read()?;
    let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
    for file in libraries.chain([client, mock.ca_file()]) {
        let copy = layer.join(file.strip_prefix("/")?);
        fs::create_dir_all(copy.parent().unwrap())?;
        fs::copy(file, copy)?;
    }
    // It enters the scope before it starts the client, so it too must be private.
    fs::copy("/usr/sbin/runc", folder.join("runc"))?;
    Ok(layer)
}

/// Runs the client on an overlay of its own, asking for a model that is named as the container is.
fn container(mock: &Mock, layer: &Path, parent: &Cgroup, id: &str) -> Result<Command> {
    let bundle = layer.with_file_name(id);
    for name in ["upper", "work", "rootfs"] {
        fs::create_dir_all(bundle.join(name))?;
    }
    let options = format!("lowerdir={},upperdir=upper,workdir=work", layer.display());
    Command::new("mount")
        .current_dir(&bundle)
        .args(["-t", "overlay", "overlay", "-o", &options, "rootfs"])
        .read()?;
    let environment: Vec<_> = mock.env().iter().map(|(name, value)| format!("{name}={value}")).collect();
    let (client, calls) = (openssl_client_path()?.display().to_string(), CALLS.to_string());
    let arguments = [&client, "--model", id, "--calls", &calls];
    let cgroup =
        Path::new("/").join(parent.path().strip_prefix(unified()?)?).join(format!("docker-{id}.scope"));
    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "args": arguments,
            "env": environment,
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
        },
        "mounts": [{"destination": "/proc", "type": "proc", "source": "proc"}],
        "linux": {"namespaces": [{"type": "pid"}, {"type": "mount"}], "cgroupsPath": cgroup},
    });
    fs::write(bundle.join("config.json"), config.to_string())?;
    let mut runc = Command::new(layer.with_file_name("runc"));
    runc.arg("--root").arg(layer.with_file_name("state")).args(["run", "--bundle"]).arg(bundle).arg(id);
    Ok(runc)
}

fn unified() -> Result<String> {
    Ok(Command::new("findmnt").args(["-nf", "-t", "cgroup2", "-o", "TARGET"]).read()?.trim().to_owned())
}
