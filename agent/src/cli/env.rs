//! `tegralens-agent env`: what loads the probe, for a shell or a unit, for `docker run`, or for Compose.

use std::ffi::OsStr;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tegralens_common::cupti_discovery::FALLBACK_VARIABLE;
use tegralens_common::probe_socket;
use tegralens_common::text::printable;
use tegralens_protocol::TraceMode;

use super::variables::{self, Extras, Variables};
use crate::host::directories::{self, Directories};
use crate::host::tracing_support::TracingSupport;

use super::messages::notify;
use super::probe_file;

/// Where a container gets the probe and the host's libcupti: apart from anything that an image has.
const MOUNTS: &str = "/opt/tegralens";

#[derive(clap::Args)]
pub(super) struct Env {
    /// What to record at first; `trace` and the window can change it
    #[arg(long, value_name = "MODE", value_parser = variables::mode_parser(), default_value = "memory")]
    trace: TraceMode,
    #[command(flatten)]
    extras: Extras,
    /// Print mounts and variables as flags: docker run $(tegralens-agent env --docker) IMAGE
    #[arg(long, conflicts_with = "compose")]
    docker: bool,
    /// Print them as a Compose file for these services, to be saved as compose.override.yaml [default: app]
    #[arg(long, value_name = "SERVICE", num_args = 0.., default_missing_value = "app", value_parser = parse_service)]
    compose: Option<Vec<String>>,
}

fn parse_service(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    is_name.then(|| text.to_owned()).ok_or("a service's name has only letters, digits, dots, dashes and underscores")
}

impl Env {
    pub(super) fn text(&self, directories: &Directories, root: &Path) -> anyhow::Result<String> {
        if !self.docker && self.compose.is_none() {
            let variables = plain_variables(&variables::for_probe(directories, root, self.trace, &self.extras)?)?;
            return Ok(variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect());
        }
        let (mounts, variables) = self.for_container(directories, root)?;
        let variables = plain_variables(&variables)?;
        let Some(services) = &self.compose else {
            let mounts = mounts.iter().map(|mount| format!("-v {mount}"));
            let flags: Vec<_> =
                mounts.chain(variables.iter().map(|(name, value)| format!("-e {name}={value}"))).collect();
            return Ok(flags.join(" ") + "\n");
        };
        let mut text = String::from("services:\n");
        for service in services {
            writeln!(text, "  \"{service}\":\n    volumes:")?;
            mounts.iter().try_for_each(|mount| writeln!(text, "      - \"{mount}\""))?;
            writeln!(text, "    environment:")?;
            variables.iter().try_for_each(|(name, value)| writeln!(text, "      {name}: \"{value}\""))?;
        }
        Ok(text)
    }

    /// The probe and the socket are mounted by their directories, since an upgrade and a restart replace the files.
    fn for_container(&self, directories: &Directories, root: &Path) -> anyhow::Result<(Vec<String>, Variables)> {
        let (probe, inner) = (probe_file::provide(directories)?, Path::new(MOUNTS).join("probe"));
        let mut variables = variables::that_load(&inner.join(probe_file::FILE_NAME), self.trace, &self.extras);
        let sockets = directories.runtime_in_use();
        // Docker would create the directory as root's. Where this user may not create it, that is right.
        drop(directories::create_directory(&sockets));
        let mut mounts = vec![
            mount(probe.parent().unwrap_or(&probe), &inner)?,
            mount(&sockets, probe_socket::SYSTEM_DIRECTORY.as_ref())?,
        ];

        match TracingSupport::check(root)
            .library
            .and_then(|path| path.canonicalize().map_err(|error| error.to_string()))
        {
            Ok(library) => {
                let inner = PathBuf::from(MOUNTS).join("libcupti.so");
                mounts.push(mount(&library, &inner)?);
                variables.push((FALLBACK_VARIABLE, inner.into()));
            }
            Err(problem) => {
                notify(&format!("{}. Until then, only an image that has its own is traced.", printable(&problem)));
            }
        }
        Ok((mounts, variables))
    }
}

/// A mount for Docker. It is read-only, which keeps nobody from connecting to a socket.
fn mount(outer: &Path, inner: &Path) -> anyhow::Result<String> {
    Ok(format!("{}:{}:ro", plain(std::path::absolute(outer)?.as_os_str(), "/._-+@")?, inner.display()))
}

fn plain_variables(variables: &Variables) -> anyhow::Result<Vec<(&'static str, String)>> {
    variables.iter().map(|(name, value)| Ok((*name, plain(value, "/._-+@:,")?.to_owned()))).collect()
}

/// No quoting reads alike to systemd, Docker and a shell, so a value that needs it is refused.
fn plain<'a>(value: &'a OsStr, marks: &str) -> anyhow::Result<&'a str> {
    let advice = || format!("{value:?} needs quoting. Name a plainer path with --state-dir");
    let text = value.to_str().with_context(advice)?;
    ensure!(text.chars().all(|letter| letter.is_alphanumeric() || marks.contains(letter)), advice());
    Ok(text)
}
