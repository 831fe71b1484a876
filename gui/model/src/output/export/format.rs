//! What an export can be.

/// A table of a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    /// A row for each moment, and a column for each metric.
    Metrics,
    /// A row for each kernel, copy, call and range.
    Kernels,
    /// A row for each frame of each loop.
    Frames,
    /// A row for each layer.
    Layers,
    /// A row for each process at each moment.
    Processes,
    /// A row for each request to a language model.
    Requests,
}

impl Table {
    /// All tables.
    pub const ALL: [Self; 6] =
        [Self::Metrics, Self::Kernels, Self::Frames, Self::Layers, Self::Processes, Self::Requests];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        ["metrics", "kernels", "frames", "layers", "processes", "requests"][self as usize]
    }
}

/// What to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// A table for a spreadsheet.
    Csv(Table),
    /// A table for a notebook.
    Parquet(Table),
    /// The JSON trace that Perfetto opens.
    Perfetto,
    /// An MCAP file that Foxglove plots.
    Foxglove,
    /// A page to send.
    Html,
}

impl Format {
    /// The extension of its files.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv(_) => "csv",
            Self::Parquet(_) => "parquet",
            Self::Perfetto => "json",
            Self::Foxglove => "mcap",
            Self::Html => "html",
        }
    }

    /// The table that it holds, if it is one.
    pub fn table(self) -> Option<Table> {
        if let Self::Csv(table) | Self::Parquet(table) = self { Some(table) } else { None }
    }

    /// Fails if this build cannot write it.
    pub fn check_built_in(self) -> std::io::Result<()> {
        if cfg!(feature = "other-formats") || !matches!(self, Self::Parquet(_) | Self::Foxglove) {
            return Ok(());
        }
        Err(std::io::Error::other(
            "this build, which is made for the board, leaves out Parquet and Foxglove to stay small. Export with \
             tegralens on a laptop, or as CSV",
        ))
    }

    /// Whether it holds single executions.
    pub(super) fn has_work(self) -> bool {
        self == Self::Perfetto || self.table() == Some(Table::Kernels)
    }
}
