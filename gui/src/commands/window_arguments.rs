//! The window's arguments. A build without the window has them too, so that it has the same command line.
#![cfg_attr(not(feature = "window"), allow(dead_code, reason = "only the window reads them"))]

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::arguments::{FrameArguments, LogArguments, path_parser};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Theme {
    #[default]
    System,
    Dark,
    Light,
}

/// A view of the window, as the user chooses it among the tabs.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Page {
    #[default]
    Overview,
    Memory,
    Kernels,
    Power,
    Findings,
    Compare,
}

impl Page {
    pub(crate) fn has_tracks(self) -> bool {
        !matches!(self, Self::Findings | Self::Compare)
    }
}

#[derive(clap::Args)]
pub(crate) struct WindowArguments {
    /// The view to start on [default: the last one]
    #[arg(long, value_enum)]
    pub(crate) view: Option<Page>,
    /// The theme for this window [default: the last one chosen]
    #[arg(long, value_enum)]
    pub(crate) theme: Option<Theme>,
    /// The most memory for each board or file. Beyond it, the oldest data is kept only as summaries
    #[arg(long, value_name = "SIZE", default_value = "2GiB", value_parser = parse_budget)]
    pub(crate) memory: usize,
    /// Save the window as a PNG once it has data, and exit
    #[arg(long, value_name = "FILE", value_parser = path_parser())]
    pub(crate) screenshot: Option<PathBuf>,
    /// Replace that file if it exists
    #[arg(long, requires = "screenshot")]
    pub(crate) force: bool,
    #[command(flatten)]
    pub(crate) logs: LogArguments,
    #[command(flatten)]
    pub(crate) frames: FrameArguments,
}

fn parse_budget(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.filter(|&bytes| bytes >= 16 << 20).ok_or("write it like 500MiB or 4GiB, and give at least 16MiB")
}
