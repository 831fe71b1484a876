//! Recognizes other tools' traces. A build that cannot read them still says what they are.

use std::io::Read;

use memchr::memmem;

use super::importer::{Bytes, Context, FrameReader, Importer, InputError, head};
#[cfg(feature = "other-formats")]
use super::{nsight::open as open_nsight, pytorch::open as open_pytorch};
#[cfg(not(feature = "other-formats"))]
use left_out as open_nsight;
#[cfg(not(feature = "other-formats"))]
use left_out as open_pytorch;

/// PyTorch lists the GPUs and the process groups before its events, which on a large cluster takes some 100 KiB.
const JSON_HEAD_BYTES: usize = 1 << 20;

pub(super) const NSIGHT_SQLITE: Importer =
    Importer { recognizes: |start| starts_with(start, b"SQLite format 3\0"), open: open_nsight };

pub(super) const NSIGHT_REPORT: Importer =
    Importer { recognizes: |start| starts_with(start, b"NVIDIA Tegra Profiler Report"), open: refuse_report };

pub(super) const CHROME_TRACE: Importer = Importer { recognizes: is_chrome_trace, open: open_pytorch };

fn starts_with(start: &mut dyn Read, magic: &[u8]) -> bool {
    head(start, magic.len()) == magic
}

/// A brace alone is not enough, since Docker and journald keep tegrastats's lines in JSON.
fn is_chrome_trace(start: &mut dyn Read) -> bool {
    let head = head(start, JSON_HEAD_BYTES);
    let text = head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head).trim_ascii_start();
    let has = |key: &str| memmem::find(text, key.as_bytes()).is_some();
    matches!(text.first(), Some(b'{' | b'['))
        && ["\"traceEvents\"", "\"deviceProperties\"", "\"ph\""].into_iter().any(has)
}

fn refuse_report(_: Bytes, context: Context) -> Result<Box<dyn FrameReader>, InputError> {
    // A name that a shell would not take as one word is left for the user to fill in.
    let is_plain = |path: &&str| {
        !path.starts_with('-') && path.chars().all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter))
    };
    let report = context.path.as_ref().and_then(|path| path.to_str()).filter(is_plain).unwrap_or("REPORT.nsys-rep");
    let export = std::path::Path::new(report).with_extension("sqlite");
    Err(InputError::Refused(format!(
        "it is a report of Nsight Systems, which only that program can read. Open what this writes: \
         nsys export --type sqlite --output {} {report}",
        export.display()
    )))
}

#[cfg(not(feature = "other-formats"))]
fn left_out(_: Bytes, _: Context) -> Result<Box<dyn FrameReader>, InputError> {
    let text = "this build, which is made for the board, leaves out the traces of Nsight Systems and PyTorch to stay \
                small. Open the file with tegralens on a laptop";
    Err(InputError::Refused(text.to_owned()))
}
