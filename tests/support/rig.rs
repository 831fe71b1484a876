//! A temporary directory with a board tree, and the real binaries set up to stay within it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use rustix::process::{Pid, Signal};
use serde_json::Value;

use crate::{asset, tree, wait_until};

/// Cargo builds only a package's own binaries for its tests, so the others are built here, once.
fn binary(name: &str) -> PathBuf {
    static DIRECTORIES: [OnceLock<PathBuf>; 3] = [const { OnceLock::new() }; 3];
    // A benchmark measures the programs as a board gets them.
    let has_flag = |flag: &str| std::env::args().any(|argument| argument == flag);
    let for_board = match name {
        "tegralens-agent" if has_flag("--bench") => Some((1, "--features=probe")),
        "tegralens" if has_flag("--on-board") => Some((2, "--no-default-features")),
        _ => None,
    };
    let directory = DIRECTORIES[for_board.map_or(0, |(place, _)| place)].get_or_init(|| {
        let directory = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned();
        let target = directory.parent().unwrap();
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--quiet", "--bins"]).current_dir(asset("..")).env("CARGO_TARGET_DIR", target);
        // What cargo tells a test about its package would make build scripts run again.
        for (name, _) in std::env::vars_os().filter(|(name, _)| {
            ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
        }) {
            build.env_remove(name);
        }
        match for_board {
            Some((_, features)) => build.args(["--package", name, features, "--profile=board"]),
            None if directory.ends_with("release") => build.args(["--workspace", "--profile=release"]),
            None => build.args(["--workspace", "--profile=dev"]),
        };
        assert!(build.status().unwrap().success());
        if for_board.is_some() { target.join("board") } else { directory.clone() }
    });
    directory.join(name)
}

/// Runs a command that must succeed, and gives what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// `status --json` of an agent's command.
#[track_caller]
pub fn status_of(agent: &mut Command) -> Value {
    serde_json::from_str(&output_of(agent.args(["status", "--json"]))).unwrap()
}

/// Runs a command that must fail with exit code 1 and one line of error, and gives that line.
#[track_caller]
pub fn error_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
    error
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Asks it to stop, and waits.
    pub fn terminate(mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.0.wait().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

/// One board and one laptop.
pub struct Rig {
    directory: tempfile::TempDir,
    /// The agent that this rig runs in place of the workspace's.
    agent_copy: Option<PathBuf>,
}

impl Rig {
    /// With the tree `tests/data/boards/NAME.tree` as the agent's root.
    pub fn new(board: &str) -> Self {
        let rig = Self { directory: tempfile::tempdir().unwrap(), agent_copy: None };
        tree::unpack(board, &rig.path("root"));
        rig
    }

    /// Copies `program` into the rig, and runs that copy for every command of the agent.
    pub fn with_agent_copy(mut self, program: &Path) -> Self {
        std::fs::copy(program, self.path("agent")).unwrap();
        self.agent_copy = Some(self.path("agent"));
        self
    }

    /// A path within the rig.
    pub fn path(&self, path: &str) -> PathBuf {
        self.directory.path().join(path)
    }

    /// Replaces a file of the tree at once, as the kernel would.
    pub fn set(&self, path: &str, content: &str) {
        let path = self.path("root").join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(self.path("root/draft"), content).unwrap();
        std::fs::rename(self.path("root/draft"), path).unwrap();
    }

    /// A file of the tree.
    pub fn get(&self, path: &str) -> String {
        std::fs::read_to_string(self.path("root").join(path)).unwrap()
    }

    /// `status --json` on the tree.
    #[track_caller]
    pub fn status(&self) -> Value {
        status_of(&mut self.agent(&[]))
    }

    /// `tegralens-agent` on the tree. Mocks that were built come first in its library path.
    pub fn agent(&self, arguments: &[&str]) -> Command {
        let mut command = self.agent_without_root(&["--root", "root"]);
        command.args(arguments);
        command
    }

    /// `tegralens-agent` on this machine itself.
    pub fn agent_without_root(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(self.agent_copy.clone().unwrap_or_else(|| binary("tegralens-agent")));
        command
            .current_dir(self.directory.path())
            .env_remove("TEGRALENS_RUNTIME_DIR")
            .env("LD_LIBRARY_PATH", self.directory.path());
        command.args(["--state-dir", "state"]).args(arguments);
        command
    }

    /// `tegralens`, without a display. To it, the rig's agent is that of this machine.
    pub fn laptop(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary("tegralens"));
        command.current_dir(self.directory.path()).env("TEGRALENS_CONFIG_DIR", self.path("config")).args(arguments);
        command
            .env("TZ", "UTC")
            .env("COLUMNS", "160")
            .env("TEGRALENS_RUNTIME_DIR", self.path("state/run"))
            .env_remove("TEGRALENS_TICKET")
            .env_remove("TEGRALENS_WEBHOOK")
            .env_remove("DISPLAY")
            .env_remove("WAYLAND_DISPLAY")
            .env_remove("WAYLAND_SOCKET");
        command
    }

    /// Starts the agent on a free loopback port, and gives its ticket.
    pub fn serve(&self) -> (Running, String) {
        self.start(&mut self.agent(&["serve", "--listen", "127.0.0.1:0"]))
    }

    /// Starts an agent, and gives its ticket. It logs to `agent.log`.
    pub fn start(&self, serve: &mut Command) -> (Running, String) {
        let log = std::fs::File::create(self.path("agent.log")).unwrap();
        let agent = Running(serve.stderr(log).stdout(Stdio::null()).spawn().unwrap());
        wait_until(|| self.agent(&["ticket"]).output().unwrap().status.success());
        (agent, output_of(&mut self.agent(&["ticket"])).trim().to_owned())
    }

    /// Sends `request` to the `--prometheus` address of the agent that was started last, and gives the whole answer.
    pub fn http(&self, request: &str) -> String {
        let mut stream = TcpStream::connect(self.metrics_address()).unwrap();
        let mut answer = String::new();
        stream.write_all(request.as_bytes()).unwrap();
        // What is refused before it is read whole ends in a reset.
        drop(stream.read_to_string(&mut answer));
        answer
    }

    /// As the agent has logged it.
    pub fn metrics_address(&self) -> String {
        let log = std::fs::read_to_string(self.path("agent.log")).unwrap();
        log.split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned()
    }

    /// The value of one series at `/metrics`.
    pub fn scrape(&self, series: &str) -> Option<f64> {
        let page = self.http("GET /metrics HTTP/1.1\r\n\r\n");
        page.lines()
            .find_map(|line| line.strip_prefix("tegralens_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Starts `tegralens record`, and waits until it is connected.
    pub fn record(&self, board: &str, file: &str) -> Running {
        let recorder =
            Running(self.laptop(&["record", board, "--output", file]).stderr(Stdio::null()).spawn().unwrap());
        wait_until(|| self.path(file).metadata().is_ok_and(|file| file.len() > 0));
        recorder
    }

    /// `tegralens report --json`. The file may still be growing.
    #[track_caller]
    pub fn report(&self, file: impl AsRef<Path>) -> Value {
        serde_json::from_str(&output_of(self.laptop(&["report", "--json"]).arg(file.as_ref()))).unwrap()
    }

    /// Builds `tests/support/mocks/SOURCE` as `output` within the rig.
    pub fn compile(&self, source: &str, output: &str, flags: &[&str]) {
        output_of(
            Command::new("cc")
                .current_dir(self.directory.path())
                .arg(asset("support/mocks").join(source))
                .args(["-o", output])
                .args(flags),
        );
    }
}
