//! Reads the SQLite export of Nsight Systems.
//!
//! Only the tables that are named here are read. The export also holds the program's environment, command line and
//! output, which may be secret.

mod activity;
mod database;
mod gpu_metrics;
#[cfg(test)]
mod tests;

use std::io;

use tegralens_protocol::Device;

use super::importer::{Bytes, Context, FrameReader, InputError};
use super::traces::{Description, Trace, TraceReader, gpus};
use database::Database;

const MAX_GPUS: usize = 64;

pub(super) fn open(bytes: Bytes, Context { path, progress, .. }: Context) -> Result<Box<dyn FrameReader>, InputError> {
    let collect = {
        let progress = std::sync::Arc::clone(&progress);
        move || collect(&Database::open(bytes, path.as_deref(), progress)?)
    };
    Ok(Box::new(TraceReader::new(progress, collect)))
}

fn collect(database: &Database) -> io::Result<Trace> {
    let mut about = Description::default();
    (about.title, about.has_ids_by_process) = ("Nsight Systems trace", true);
    about.unix_offset_ns = unix_offset_ns(database)?;
    read_gpus(database, &mut about)?;

    let mut trace = Trace::new(about);
    read_names(database, &mut trace)?;
    database.expect_rows_of(&[&activity::TABLES[..], &[gpu_metrics::TABLE]].concat());
    activity::read(database, &mut trace)?;
    gpu_metrics::read(database, &mut trace)?;
    if trace.is_empty() {
        return Err(io::Error::other(if database.is_damaged() {
            "it is an SQLite file that is cut or damaged before any kernel, call or range. Copy or export it again"
        } else if database.has("META_DATA_EXPORT") || database.has("StringIds") {
            "it is an export of Nsight Systems without kernels, calls or ranges. Profile with `nsys profile --trace cuda,nvtx`"
        } else {
            "it is an SQLite file, but not one that Nsight Systems exported. Make one with `nsys export --type sqlite`"
        }));
    }
    add_remarks(database, &mut trace.about)?;
    Ok(trace)
}

/// Events count from the session's start, plus what the export was asked to add. `--ts-normalize` adds that start itself.
fn unix_offset_ns(database: &Database) -> io::Result<Option<i64>> {
    let (mut start_ns, mut is_normalized, mut asked_ns, mut added_ns) = (None, false, None, None);
    database.scan("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", |row| {
        start_ns = start_ns.or(row.integer(0));
        Ok(())
    })?;
    for table in ["META_DATA_EXPORT", "EXPORT_META_DATA"] {
        database.scan(table, "name value", |row| {
            let value = row.text(1).unwrap_or_default();
            match row.text(0).as_deref() {
                Some("EXPORT_PARAM_TIME_NORMALIZE") => is_normalized = value == "true",
                Some("EXPORT_PARAM_TIME_SHIFT") => asked_ns = value.parse::<i64>().ok(),
                Some("EXPORT_CONFIG_TIME_SHIFT") => added_ns = value.parse::<i64>().ok(),
                _ => {}
            }
            Ok(())
        })?;
    }
    let asked_ns = asked_ns.unwrap_or(0);
    Ok(match (start_ns, added_ns) {
        _ if is_normalized => asked_ns.checked_neg(),
        (Some(start_ns), added_ns) => start_ns.checked_sub(added_ns.unwrap_or(asked_ns)),
        (None, _) => None,
    })
}

fn read_gpus(database: &Database, about: &mut Description) -> io::Result<()> {
    const COLUMNS: &str = "name computeMajor computeMinor smCount maxWarpsPerSm threadsPerWarp maxBlocksPerSm \
                           maxRegistersPerSm maxShmemPerSm";

    let mut all = Vec::new();
    database.scan("TARGET_INFO_GPU", COLUMNS, |row| {
        let compute_capability = [row.small(1), row.small(2)];
        let device = Device {
            id: 0,
            compute_capability,
            multiprocessors: row.small(3),
            max_threads: row.small(4).saturating_mul(row.small(5)),
            max_blocks: row.small(6),
            registers: row.small(7),
            shared_bytes: row.small(8),
            reserved_shared_bytes: gpus::reserved_shared_bytes(compute_capability),
        };
        let is_known = (3..=8).all(|index| row.small(index) > 0);
        let name = row.text(0).map(|name| tegralens_common::text::cut(&name, 128).to_owned());
        all.extend((all.len() < MAX_GPUS).then_some((name, is_known.then_some(device))));
        Ok(())
    })?;
    // Each process may number the GPUs in its own way, which does not matter where they are all alike.
    if let Some((name, device)) = all.first().filter(|first| all.iter().all(|gpu| gpu == *first)) {
        about.gpu_name = name.clone();
        about.devices = (0..all.len() as u32).filter_map(|id| Some(Device { id, ..(*device)? })).collect();
    }
    Ok(())
}

fn read_names(database: &Database, trace: &mut Trace) -> io::Result<()> {
    database.scan("PROCESSES", "globalPid name", |row| {
        if let Some((id, name)) = row.integer(0).zip(row.text(1)) {
            // Some releases have the whole command line here.
            let program = name.split(' ').next().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
            trace.name_process(activity::thread(id).pid, program);
        }
        Ok(())
    })?;
    let mut text_of = database.strings()?;
    database.scan("ThreadNames", "globalTid nameId", |row| {
        if let Some((id, name)) = row.integer(0).zip(text_of(row.integer(1))) {
            trace.name_thread(activity::thread(id), &name);
        }
        Ok(())
    })
}

fn add_remarks(database: &Database, about: &mut Description) -> io::Result<()> {
    about.remark(
        "Of an Nsight Systems trace, CUDA's work and calls, NVTX ranges and GPU metrics are read. It has no readings of the \
         board, and no layers within a CUDA graph.",
    );
    if about.devices.is_empty() {
        about.remark("The trace does not describe its GPU, or has several kinds, so occupancy is unknown.");
    }
    if database.has(activity::GRAPHS) {
        about.remark("CUDA graphs were traced as wholes, without their kernels. `nsys profile --cuda-graph-trace=node` records those.");
    }
    if database.has("CUDA_GPU_MEMORY_USAGE_EVENTS") {
        about.remark("The trace's allocations are left out.");
    }
    // Nsight's own words may hold paths and arguments, so only their sense is taken over.
    let (mut has_dropped, mut may_lack_end) = (false, false);
    database.scan("DIAGNOSTIC_EVENT", "text severity", |row| {
        let text =
            row.text(0).filter(|_| matches!(row.integer(1), Some(2 | 3))).unwrap_or_default().to_ascii_lowercase();
        let is_about_activity = ["cuda", "cupti", "nvtx"].iter().any(|word| text.contains(word));
        has_dropped |= is_about_activity && ["dropped", "lost"].iter().any(|word| text.contains(word));
        may_lack_end |= is_about_activity && text.contains("not all");
        Ok(())
    })?;
    if has_dropped {
        about.note_loss("Nsight Systems says that it has dropped events, so the totals are too low.");
    } else if may_lack_end {
        about.remark("Nsight Systems says that it may lack events, as it does when a program is stopped from outside.");
    }
    if database.is_damaged() {
        about.note_loss("The file is cut or damaged, and was read as far as it goes.");
    }
    Ok(())
}
