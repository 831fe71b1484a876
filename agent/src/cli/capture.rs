//! Packs what the sensors read into a tar file that works as a root.
//!
//! It notes each file while the real sensors run, so it touches none that they would not, and knows no board's layout.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use tegralens_common::text::{printable, process_name};
use tegralens_protocol::GapCause;

use crate::collect::sampler::Sampler;
use crate::collect::sensors::{POWER_CONFIGURATION, POWER_CONFIGURATION_POINTER, names_power_mode};
use crate::host::files::Root;
use crate::host::lock::lock;
use crate::host::versions::DPKG_STATUS;

/// These files are captured unchanged, as is all of sysfs.
const HARMLESS: [&str; 9] = [
    "proc/meminfo",
    "proc/stat",
    "proc/buddyinfo",
    "proc/pressure/memory",
    "proc/vmstat",
    "proc/diskstats",
    "proc/device-tree/model",
    "proc/device-tree/compatible",
    "var/lib/nvpmodel/status",
];

type Entries = BTreeMap<String, Option<Vec<u8>>>;

/// The files of the board under `root`, and whether some were closed to this user.
fn collect(root: &Path) -> anyhow::Result<(Entries, bool)> {
    let root = Arc::new(Root::with_journal(root));
    let latest = Sampler::sample_once(Arc::clone(&root))?;
    let seen = root.journal.as_ref().map(|journal| std::mem::take(&mut *lock(journal))).unwrap_or_default();
    let needs_root = latest.readings().any(|(_, raw)| raw.as_ref().is_err_and(|gap| gap.cause == GapCause::NeedsRoot));
    Ok((without_personal_data(&seen, latest.board.l4t.as_deref()), needs_root))
}

/// Captures the board on standard output, and says what that holds.
pub(crate) fn print(root: &Path) -> anyhow::Result<String> {
    ensure!(!io::stdout().is_terminal(), "a tar file is not for a terminal. Redirect standard output, or name a file");
    let (entries, needs_root) = collect(root)?;
    pack(&entries, &mut io::stdout())?;
    Ok(summary(&entries, "standard output", needs_root))
}

/// Captures the board in the new file `output`, and says what that holds.
pub(crate) fn write(root: &Path, output: &Path) -> anyhow::Result<String> {
    let (entries, needs_root) = collect(root)?;
    let shown = printable(&output.display().to_string());
    let mut file = match File::create_new(output) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} exists. Remove it, or choose another name")
        }
        file => file.with_context(|| {
            format!("cannot create {shown}. Choose a directory that exists and that you can write to")
        })?,
    };
    let packed = match shown.ends_with("gz") {
        true => {
            let mut compressed = flate2::write::GzEncoder::new(file, Default::default());
            pack(&entries, &mut compressed).and_then(|()| compressed.try_finish())
        }
        false => pack(&entries, &mut file),
    };
    packed.inspect_err(|_| drop(std::fs::remove_file(output))).with_context(|| format!("cannot write {shown}"))?;
    Ok(summary(&entries, &shown, needs_root))
}

fn summary(entries: &Entries, shown: &str, needs_root: bool) -> String {
    format!(
        "Wrote {} files to {shown}. They hold the names of running programs, but no host name, user, command line, \
         container, address or log.\nUnpack it into an empty directory with `tar xf`, and give that as --root.{}",
        entries.values().flatten().count(),
        if needs_root { "\nSome files were closed to this user. Run this with sudo to get them too." } else { "" }
    )
}

/// Keeps only what is known to be harmless.
fn without_personal_data(seen: &Entries, l4t: Option<&str>) -> Entries {
    let text = |path: &str| seen.get(path)?.as_deref().map(String::from_utf8_lossy);
    let lines = |path: &str, is_kept: &dyn Fn(&str) -> bool| {
        Some(text(path)?.split_inclusive('\n').filter(|line| is_kept(line)).collect::<String>())
    };
    let mut entries = Entries::new();
    for (path, content) in seen {
        let of_process = path
            .strip_prefix("proc/")
            .and_then(|rest| rest.split_once('/'))
            .filter(|(pid, _)| pid.parse::<u32>().is_ok());
        let is_harmless = matches!(of_process, Some((_, "stat")))
            || path.starts_with("sys/") && !path.contains("/../")
            || HARMLESS.contains(&path.as_str());
        if is_harmless {
            entries.insert(path.clone(), content.clone());
            continue;
        }
        let edited = match (path.as_str(), of_process) {
            (_, Some((_, "status"))) => lines(path, &|line| line.starts_with("Rss")),
            (_, Some((_, "smaps_rollup"))) => lines(path, &|line| line.starts_with("Anonymous:")),
            ("etc/nv_tegra_release", _) => lines(path, &|line| line.starts_with("# R")),
            ("proc/net/dev", _) => {
                text(path).map(|table| table.split_inclusive('\n').enumerate().map(without_address).collect())
            }
            _ => None,
        };
        entries.extend(edited.map(|edited| (path.clone(), Some(edited.into_bytes()))));
    }

    // A process that has rewritten its title may have arguments in its name, also in the driver's tables.
    for (path, stat) in seen.keys().filter_map(|path| Some((path.strip_suffix("/stat")?, text(path)?))) {
        let comm = stat.split_once('(').and_then(|(_, rest)| rest.rsplit_once(')')).map_or("", |(comm, _)| comm);
        let name = process_name(comm, &text(&format!("{path}/cmdline")).unwrap_or_default());
        for content in entries.values_mut().flatten().filter(|_| name != comm) {
            if let Some(with_name) = str::from_utf8(content).ok().filter(|text| text.contains(comm)) {
                *content = with_name.replace(comm, name).into_bytes();
            }
        }
    }

    // The configuration may lie in a home directory, and have comments.
    let named = text(POWER_CONFIGURATION_POINTER).map(|path| path.trim().trim_start_matches('/').to_owned());
    let modes = named
        .and_then(|path| lines(&path, &names_power_mode))
        .or_else(|| lines(POWER_CONFIGURATION, &names_power_mode));
    let package = l4t.filter(|_| !entries.contains_key("etc/nv_tegra_release"));
    let package = package.map(|l4t| format!("Package: nvidia-l4t-core\nVersion: {l4t}\n"));
    for (path, content) in [(POWER_CONFIGURATION, modes), (DPKG_STATUS, package), ("dev/kmsg", Some(String::new()))] {
        entries.extend(content.map(|content| (path.to_owned(), Some(content.into_bytes()))));
    }
    entries
}

/// Renames a USB adapter, whose name holds its MAC address, as in `enx0242ac110002`.
fn without_address((index, line): (usize, &str)) -> String {
    match line.split_once(':').map(|(name, counts)| (name.trim(), counts)) {
        Some((name, counts)) if name.starts_with("enx") || name.starts_with("wlx") => {
            format!("{}{index}:{counts}", &name[..3])
        }
        _ => line.to_owned(),
    }
}

fn pack(entries: &Entries, output: &mut dyn Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(output);
    for (path, content) in entries {
        let bytes = content.as_deref().unwrap_or_default();
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if content.is_some() { tar::EntryType::Regular } else { tar::EntryType::Directory });
        header.set_mode(if content.is_some() { 0o644 } else { 0o755 });
        header.set_size(bytes.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        // GNU tar warns of a time of zero.
        header.set_mtime(1 << 30);
        archive.append_data(&mut header, path, bytes)?;
    }
    archive.into_inner()?.flush()
}
