//! nvgpu's device for its trace of context switches. The numbers are those of `include/uapi/linux/nvgpu.h`.
//!
//! It has one reader at a time, and keeps the GPU from powering down until it is closed.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use nix::libc;
use tegralens_protocol::{Gap, GapCause};

use super::switch_records::RECORD_BYTES;
use crate::host::files::{self, Files};
use crate::host::tracing_support::SWITCH_TRACES as TRACES;

const CONTROLS: [&str; 2] = ["dev/nvhost-ctrl-gpu", "dev/nvgpu/igpu0/ctrl"];

const ENABLE: u32 = 0x4301;
const SET_UP_RING: u32 = 0xC004_4303;
const DRAIN_HARDWARE: u32 = 0x4306;
const GET_GPU_TIME: u32 = 0xC010_4719;

/// The most that the driver gives. It lasts for five seconds of the shortest time slices.
const RING_BYTES: usize = 128 * 4096;

pub(super) struct SwitchDevice {
    trace: File,
    control: File,
}

/// Each of our requests reads and writes at most 16 bytes.
fn request(file: &File, number: u32, argument: &mut [u64; 2]) -> io::Result<()> {
    // SAFETY: the argument has room for what the request's number says.
    let outcome = unsafe { libc::ioctl(file.as_raw_fd(), number as libc::Ioctl, argument.as_mut_ptr()) };
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn gap(path: &str, error: &io::Error) -> Gap {
    match error.raw_os_error() {
        Some(libc::EBUSY) => {
            Gap::new(GapCause::Failed, format!("another program, such as Nsight Systems, is reading /{path}. End it"))
        }
        Some(libc::ENODEV) => Gap::new(GapCause::NotOnBoard, "this GPU's driver cannot trace its context switches"),
        _ => files::gap_from_io(path, error),
    }
}

fn open_first(files: &Files, paths: [&str; 2]) -> Result<File, Gap> {
    let path = paths.into_iter().find(|path| files.exists(path)).unwrap_or(paths[0]);
    // The service may read any file and write none, and the driver asks for no more.
    let open = || File::options().read(true).custom_flags(libc::O_NONBLOCK).open(files.on_disk(path));
    files.watched(path, || open().map_err(|error| gap(path, &error)))
}

impl SwitchDevice {
    pub(super) fn open(files: &Files) -> Result<Self, Gap> {
        let (control, trace) = (open_first(files, CONTROLS)?, open_first(files, TRACES)?);
        // Opening wakes the GPU and enabling does not, so that follows at once.
        let enable = || {
            request(&trace, SET_UP_RING, &mut [RING_BYTES as u64, 0])?;
            request(&trace, ENABLE, &mut [0; 2])
        };
        files.watched(TRACES[0], || enable().map_err(|error| gap(TRACES[0], &error)))?;
        Ok(Self { trace, control })
    }

    /// Returns the new records, and the GPU's clock after the last of them.
    pub(super) fn read(&self, files: &Files) -> Result<(Vec<u8>, u64), Gap> {
        let read = || {
            request(&self.trace, DRAIN_HARDWARE, &mut [0; 2])?;
            let (mut records, mut buffer) = (Vec::new(), [0; 256 * RECORD_BYTES]);
            while records.len() < RING_BYTES {
                match (&self.trace).read(&mut buffer) {
                    Ok(length @ 1..) => records.extend(&buffer[..length]),
                    Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                    _ => break,
                }
            }
            let mut time = [0; 2];
            request(&self.control, GET_GPU_TIME, &mut time)?;
            Ok((records, time[0]))
        };
        files.watched(TRACES[0], || read().map_err(|error| gap(TRACES[0], &error)))
    }
}
