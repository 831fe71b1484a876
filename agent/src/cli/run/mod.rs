//! `tegralens-agent run`.

mod child;
mod collector;
mod descendants;
mod sudo;
mod summary;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, anyhow, bail, ensure};
use tegralens_common::probe_socket;
use tegralens_common::text::printable;
use tegralens_protocol::{Remark, TraceMode};

use self::child::Signals;
use self::collector::RunCollector;
use self::descendants::Descendants;
use self::sudo::SudoUser;
use super::messages::notify;
use super::settings::BadSetting;
use super::variables::{self, CUDA_INJECTION, Extras, NVTX_INJECTION, OPENCL_LAYERS};
use crate::host::directories::Directories;
use crate::host::tracing_support::TracingSupport;

pub(super) use self::child::exit_like;

#[derive(clap::Args)]
pub(super) struct Run {
    /// What to record at first; `trace` and the window can change it
    #[arg(long, value_name = "MODE", value_parser = variables::mode_parser(), default_value = "kernels")]
    trace: TraceMode,
    #[command(flatten)]
    extras: Extras,
    /// Also record the program and the board to this file, usually NAME.mcap
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Run the program as root, which tracing needs on JetPack 4 to 6, with your PATH, venv and ROS variables
    #[arg(long)]
    sudo: bool,
    /// End with the program, even if it leaves traced processes running
    #[arg(long)]
    no_wait: bool,
    #[arg(long, hide = true)]
    caller: Option<PathBuf>,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Run {
    pub(super) fn execute(mut self, directories: &Directories, root: &Path) -> anyhow::Result<ExitStatus> {
        if self.trace != TraceMode::Off {
            self.extras.cpu.default_to_on();
        }
        if self.output.as_ref().is_some_and(|path| path.as_os_str() == "-") {
            bail!(BadSetting("standard output belongs to the program, so --output must name a file".into()));
        }
        let is_elevating = self.sudo && !rustix::process::geteuid().is_root();
        if self.caller.is_none() {
            self.check(root, is_elevating)?;
        }
        if is_elevating {
            return self.elevate(directories, root);
        }
        let mut signals = Signals::hold()?;
        let caller =
            self.caller.as_deref().map(SudoUser::ask).transpose().context("cannot get the caller's environment")?;
        let mut variables = variables::for_probe(directories, root, self.trace, &self.extras)?;
        let of_caller = caller.iter().flat_map(|it| &it.environment).find(|(name, _)| name == OPENCL_LAYERS);
        let layers = of_caller.map(|(_, layers)| layers.clone()).or_else(|| std::env::var_os(OPENCL_LAYERS));
        variables::keep_layers(&mut variables, &layers.unwrap_or_default());
        let output = self.output.as_deref().map(|path| self.draft(path, caller.as_ref())).transpose()?;
        let collector =
            RunCollector::start(root, output.as_ref().map(|draft| draft.as_file().try_clone()).transpose()?)?;

        let (program, arguments) = self.command.split_first().context("name a program after --")?;
        let mut command = Command::new(program);
        if let Some(mut caller) = caller {
            command.env_clear().envs(std::mem::take(&mut caller.environment));
            caller.relay_signals()?;
        }
        command.args(arguments).envs(variables).env(probe_socket::RUN_SOCKET_VARIABLE, collector.socket());
        let descendants = Descendants::adopt();
        let child = signals.spawn(&mut command).map_err(|error| {
            anyhow!("cannot run {}: {error}. Check its name and that it is executable", program.display())
        })?;
        // The file takes its name only now, so that a mistyped command does not cost an earlier recording.
        let kept = output.zip(self.output.as_ref()).map(|(draft, path)| draft.persist(path).map(drop));

        let status = signals.wait(&child, |signal| child::signal(child.id(), signal))?;
        child::ending(status).into_iter().for_each(|event| collector.add_event(event));
        if !self.no_wait {
            descendants.wait(&mut signals, || collector.has_probes())?;
        }
        let names = signals.reap_children().then(|| descendants.names()).flatten();
        let left_running = names.map(|names| Remark {
            text: format!(
                "The trace ends while {names} still ran, so it lacks whatever the GPU did for them after that."
            ),
            is_loss: collector.has_probes(),
        });
        let (summary, written) = collector.finish(left_running)?;
        notify(&format!("{} has ended.\n{}", printable(&program.to_string_lossy()), summary.to_string().trim_end()));
        if let Some((path, kept)) = self.output.as_ref().zip(kept) {
            let path = printable(&path.display().to_string());
            match kept.map_err(|failure| failure.error).and(written) {
                Ok(()) => notify(&format!("saved {path}. `tegralens report` and the window open it.")),
                Err(error) if status.success() => bail!("cannot write {path}: {error}. What was written can be opened"),
                Err(error) => notify(&format!("cannot write {path}: {error}. What was written can be opened.")),
            }
        }
        Ok(status)
    }

    fn check(&self, root: &Path, is_elevating: bool) -> anyhow::Result<()> {
        let support = TracingSupport::check(root);
        if let Some(problem) = support.privilege_problem().filter(|_| !is_elevating && self.trace != TraceMode::Off) {
            ensure!(matches!(support.opencl_loader, Some(Ok(_))), problem);
            notify(&format!("only OpenCL is traced: for CUDA, {problem}."));
        }
        if let Err(problem) = support.library {
            notify(&format!(
                "{}. Until then, CUDA is traced only in a program that brings its own.",
                printable(&problem)
            ));
        }
        if let Some(Err(problem)) = support.opencl_loader {
            notify(&format!("{}.", printable(&problem)));
        }
        for name in [CUDA_INJECTION, NVTX_INJECTION] {
            if std::env::var_os(name)
                .is_some_and(|other| !other.is_empty() && !super::probe_file::is_probe(other.as_ref()))
            {
                notify(&format!("only one tool can be loaded, so the one in {name} is left out of this run."));
            }
        }
        Ok(())
    }

    fn elevate(&self, directories: &Directories, root: &Path) -> anyhow::Result<ExitStatus> {
        let valued = |flag: &str, value: &Path| [flag.as_ref(), value.as_os_str()].join(OsStr::new("="));
        let mut arguments = vec!["run".into(), valued("--trace", self.trace.name().as_ref()), valued("--root", root)];
        arguments.extend(directories.state_directory.as_deref().map(|directory| valued("--state-dir", directory)));
        arguments.extend(self.output.as_deref().map(|file| valued("--output", file)));
        let switches = [("--nvtx", self.extras.nvtx), ("--no-wait", self.no_wait), ("--force", self.force)];
        arguments.push(if self.extras.cpu.choice() == Some(true) { "--cpu" } else { "--no-cpu" }.into());
        arguments.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));

        // Root's programs would not look for an agent that the caller runs.
        let agent = directories.runtime_of_running_agent();
        sudo::rerun(
            &arguments,
            &self.command,
            agent.map(|directory| (probe_socket::DIRECTORY_VARIABLE, directory.into())),
        )
    }

    /// A new file beside `path`, which takes its place once the program runs.
    fn draft(&self, path: &Path, caller: Option<&SudoUser>) -> anyhow::Result<tempfile::NamedTempFile<File>> {
        use std::os::unix::fs::PermissionsExt;

        let shown = path.display();
        match path.symlink_metadata() {
            Ok(found) if !found.is_file() => bail!("{shown} is not a plain file. Choose another name"),
            Ok(_) if !self.force => bail!("{shown} exists. Choose another name, or add --force to replace it"),
            _ => {}
        }
        let directory = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
        let draft = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(directory);
        let draft = draft.map_err(|error| anyhow!("cannot create {shown}: {}. Choose another place", error.kind()))?;
        if let Some(&SudoUser { uid_and_gid: (uid, gid), .. }) = caller {
            // Some file systems have no owners.
            drop(std::os::unix::fs::fchown(draft.as_file(), Some(uid), Some(gid)));
        }
        Ok(draft)
    }
}
