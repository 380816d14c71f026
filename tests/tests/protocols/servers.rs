//! Real database servers on their usual ports, with the mock's certificate. Start them in a private network.

use std::fs::{self, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use overhear_tests::*;
use tempfile::TempDir;

const PASSWORD: &str = "MARKER-password";

pub struct Server {
    _process: Process,
    _dir: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Flavour {
    Mariadb,
    Mysql,
}

impl Server {
    pub fn postgres(mock: &Mock) -> Result<Self> {
        let prefix = from_conda()?;
        let dir = home(mock)?;
        // It refuses to run as root.
        let as_nobody = |program: &str| {
            let mut command = Command::new("unshare");
            command.args(["--user", "--map-user=nobody"]).arg(prefix.join("bin").join(program));
            command.args(["-D", "data"]).current_dir(&dir);
            command
        };
        fs::write(dir.path().join("password"), PASSWORD)?;
        as_nobody("initdb")
            .args(["-U", "shop", "-A", "scram-sha-256", "--pwfile=password", "--no-sync"])
            .read()?;
        let mut server = as_nobody("postgres");
        server.args([
            "--ssl=on",
            "--ssl_cert_file=../server.pem",
            "--ssl_key_file=../server.pem",
            "--fsync=off",
        ]);
        let server = Self::start(server.arg("--unix_socket_directories="), 5432, dir)?;
        let mut setup = Command::new(prefix.join("bin/psql"));
        setup.args([
            &format!("postgresql://shop:{PASSWORD}@127.0.0.1/postgres"),
            "-c",
            "CREATE EXTENSION vector",
        ]);
        wait_until("PostgreSQL's extension", || setup.read().is_ok())?;
        Ok(server)
    }

    pub fn mysql(mock: &Mock, flavour: Flavour) -> Result<Self> {
        let dir = home(mock)?;
        let option = |name: &str, file: &str| format!("--{name}={}", dir.path().join(file).display());
        let common =
            ["--no-defaults".into(), "--user=root".into(), option("datadir", "data"), option("tmpdir", "")];
        let mut server;
        if flavour == Flavour::Mariadb {
            let prefix = mariadb()?.join("usr");
            let libraries = prefix.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
            let base = format!("--basedir={}", prefix.display());
            let mut install = Command::new(prefix.join("bin/mariadb-install-db"));
            install.args(&common).args([&base, "--skip-test-db", "--skip-name-resolve"]);
            install.env("LD_LIBRARY_PATH", &libraries).read()?;
            server = Command::new(prefix.join("sbin/mariadbd"));
            server.args(&common).arg(base).env("LD_LIBRARY_PATH", libraries);
        } else {
            let program = from_conda()?.join("bin/mysqld");
            Command::new(&program).args(&common).arg("--initialize-insecure").read()?;
            server = Command::new(program);
            server.args(&common).arg("--mysqlx=off");
        }
        let setup = format!(
            "CREATE DATABASE shop;\nCREATE USER shop IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON shop.* TO shop;\n"
        );
        fs::write(dir.path().join("setup.sql"), setup)?;
        server.args([
            option("init-file", "setup.sql"),
            option("socket", "socket"),
            option("pid-file", "pid"),
        ]);
        server.args([option("ssl-cert", "server.pem"), option("ssl-key", "server.pem")]);
        server.args([
            "--bind-address=127.0.0.1",
            "--local-infile=1",
            "--max-allowed-packet=64M",
            "--skip-name-resolve",
        ]);
        Self::start(&mut server, 3306, dir)
    }

    /// It takes TLS on the next port.
    pub fn redis(mock: &Mock) -> Result<Self> {
        let dir = home(mock)?;
        let mut server = Command::new(from_conda()?.join("bin/redis-server"));
        server.args(["--bind", "127.0.0.1", "--save", "", "--requirepass", PASSWORD, "--tls-port", "6380"]);
        server.args([
            "--tls-cert-file",
            "server.pem",
            "--tls-key-file",
            "server.pem",
            "--tls-auth-clients",
            "no",
        ]);
        Self::start(server.current_dir(&dir), 6380, dir)
    }

    fn start(command: &mut Command, port: u16, dir: TempDir) -> Result<Self> {
        let process = Process::start(command)?;
        wait_until("the server's port", || TcpStream::connect(("127.0.0.1", port)).is_ok())
            .with_context(|| process.stdout() + &process.stderr())?;
        Ok(Self { _process: process, _dir: dir })
    }
}

fn home(mock: &Mock) -> Result<TempDir> {
    let dir = tempfile::tempdir()?;
    let key = dir.path().join("server.pem");
    fs::copy(mock.server_pem_file(), &key)?;
    fs::set_permissions(&key, Permissions::from_mode(0o600))?;
    Ok(dir)
}

/// Fetches the servers, which a private network cannot.
pub fn install() -> Result<()> {
    from_conda().and(mariadb()).map(drop)
}

fn from_conda() -> Result<PathBuf> {
    conda("databases", &["postgresql=18.6", "pgvector=0.8.1", "mysql-server=9.6.0", "redis-server=8.8.0"])
}

/// Debian's packages, unpacked and not installed, so that no service starts.
fn mariadb() -> Result<PathBuf> {
    let packages =
        ["mariadb-server-core", "mariadb-server", "mariadb-client-core", "libaio1", "libnuma1", "liburing2"];
    cached("mariadb", packages, |dir| {
        Command::new("apt-get").arg("download").args(packages).current_dir(dir).read()?;
        Command::new("sh")
            .args(["-ec", r#"for deb in *.deb; do dpkg-deb -x "$deb" .; done"#])
            .current_dir(dir)
            .run()
    })
}
