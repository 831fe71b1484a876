//! Writes a table as Parquet, with a type for each column and the units in the file's metadata.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding, LogicalType, Repetition, TimeUnit, Type as PhysicalType, ZstdLevel};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnPath, Type};
use rayon::prelude::*;

use super::parquet_dictionary::Dictionary;
use super::writer::{Cell, Column, Kind, TableWriter};
use crate::clock::WallClock;
use crate::store::Store;

// A row group ends at any of these limits. It then takes some 20 MiB.
const GROUP_CELLS: usize = 2 << 20;
const GROUP_PATTERNS: u32 = 1 << 16;
const GROUP_DICTIONARY_BYTES: usize = 16 << 20;

/// A column whose cells do not repeat. Only the list of its own type has values.
struct Values {
    /// The column's place among the cells of a row, and among those of the file.
    cell: usize,
    place: usize,
    kind: Kind,
    /// Whether each row has a value, as 0 or 1.
    levels: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    flags: Vec<bool>,
}

impl Values {
    #[inline]
    fn push(&mut self, cell: Cell<'_>, zero_ns: i64, clock: &WallClock) {
        let cell = match (cell, self.kind) {
            (Cell::Integer(time_ns), Kind::Seconds) => Cell::Float((time_ns - zero_ns) as f64 / 1e9),
            (Cell::Integer(time_ns), Kind::ExactSeconds) => Cell::Integer(time_ns - zero_ns),
            // A log without dates has its times before 1970.
            (Cell::Integer(time_ns), Kind::TimeOfDay) => {
                Cell::integer(clock.wall_ns(time_ns).filter(|wall_ns| *wall_ns >= 0).map(|wall_ns| wall_ns / 1000))
            }
            (cell, _) => cell,
        };
        match cell {
            Cell::Integer(value) => self.integers.push(value),
            Cell::Float(value) => self.floats.push(value),
            Cell::Flag(value) => self.flags.push(value),
            Cell::Absent | Cell::Text(_) => return self.levels.push(0),
        }
        self.levels.push(1);
    }

    /// Encodes the values, and forgets them.
    fn encode(
        &mut self,
        column: ColumnDescPtr,
        properties: WriterPropertiesPtr,
    ) -> Result<(Bytes, ColumnCloseResult), ParquetError> {
        let (mut output, levels) = (TrackedWrite::new(Vec::new()), Some(&self.levels[..]));
        let mut writer = get_column_writer(column, properties, Box::new(SerializedPageWriter::new(&mut output)));
        match &mut writer {
            ColumnWriter::Int64ColumnWriter(writer) => writer.write_batch(&self.integers, levels, None),
            ColumnWriter::DoubleColumnWriter(writer) => writer.write_batch(&self.floats, levels, None),
            ColumnWriter::BoolColumnWriter(writer) => writer.write_batch(&self.flags, levels, None),
            _ => Err(ParquetError::General("a column has a type that no table has".to_owned())),
        }?;
        let closed = writer.close()?;
        self.levels.clear();
        self.integers.clear();
        self.floats.clear();
        self.flags.clear();
        Ok((output.into_inner()?.into(), closed))
    }
}

pub(super) struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    own: Vec<Values>,
    /// The columns that repeat, each with its place among the cells of a row and among those of the file.
    repeating: Vec<(usize, usize, Dictionary)>,
    /// The pattern of each row of the group, and that of each key.
    patterns: Vec<u32>,
    patterns_by_key: HashMap<u64, u32>,
    pattern_count: u32,
    zero_ns: i64,
    clock: WallClock,
    rows: u64,
}

/// Keeps the cause of a failed write, such as a full disk or a closed pipe.
fn io_from_parquet(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

/// Returns a column as the file has it, unless the file goes without it.
fn stored(column: &Column) -> Option<Column> {
    match column.kind {
        Kind::SpreadsheetTime => None,
        Kind::ExactSeconds => Some(Column::new(&format!("{}_ns", column.name.strip_suffix("_s")?), column.kind)),
        _ => Some(column.clone()),
    }
}

fn field(column: &Column, clock: &WallClock) -> Result<Arc<Type>, ParquetError> {
    let (physical, logical) = match column.kind {
        Kind::Integer | Kind::ExactSeconds => (PhysicalType::INT64, None),
        Kind::Float | Kind::Seconds => (PhysicalType::DOUBLE, None),
        Kind::Text => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Flag => (PhysicalType::BOOLEAN, None),
        Kind::TimeOfDay | Kind::SpreadsheetTime => {
            (PhysicalType::INT64, Some(LogicalType::timestamp(!clock.is_zoneless(), TimeUnit::MICROS)))
        }
    };
    let builder = Type::primitive_type_builder(&column.name, physical).with_repetition(Repetition::OPTIONAL);
    Ok(builder.with_logical_type(logical).build()?.into())
}

fn properties(columns: &[(usize, Column)], store: &Store) -> io::Result<WriterProperties> {
    let units: BTreeMap<_, _> = columns.iter().filter_map(|(_, it)| Some((&it.name, it.unit.as_ref()?))).collect();
    let metadata = [
        ("units", serde_json::to_string(&units)?),
        ("complete", store.is_complete().to_string()),
        ("warnings", serde_json::to_string(&store.loss_notices())?),
    ];
    let mut builder = WriterProperties::builder()
        .set_created_by(concat!("tegralens version ", env!("CARGO_PKG_VERSION")).to_owned())
        .set_key_value_metadata(Some(metadata.map(|(key, value)| KeyValue::new(key.to_owned(), value)).into()))
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_data_page_row_count_limit(GROUP_CELLS)
        .set_offset_index_disabled(true);
    // What rises is smallest as its steps. Durations and readings recur, and stay with the default of a dictionary.
    let rises = |it: &Column| {
        matches!(it.kind, Kind::ExactSeconds | Kind::TimeOfDay) || ["correlation", "frame"].contains(&&*it.name)
    };
    for (_, column) in columns.iter().filter(|(_, column)| rises(column) && column.kind != Kind::Float) {
        let path = ColumnPath::new(vec![column.name.clone()]);
        builder = builder
            .set_column_dictionary_enabled(path.clone(), false)
            .set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
    }
    Ok(builder.build())
}

impl<W: Write + Send> ParquetWriter<W> {
    pub(super) fn new(output: W, columns: &[Column], store: &Store) -> io::Result<Self> {
        let columns: Vec<_> = columns.iter().enumerate().filter_map(|(cell, it)| Some((cell, stored(it)?))).collect();
        let fields = columns.iter().map(|(_, column)| field(column, store.clock())).collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
        let (mut own, mut repeating) = (Vec::new(), Vec::new());
        for (place, &(cell, Column { kind, repeats, .. })) in columns.iter().enumerate() {
            if repeats {
                repeating.push((cell, place, Dictionary::default()));
            } else {
                let (levels, integers, floats, flags) = Default::default();
                own.push(Values { cell, place, kind, levels, integers, floats, flags });
            }
        }
        let file = SerializedFileWriter::new(output, schema.into(), properties(&columns, store)?.into());
        Ok(Self {
            file: file.map_err(io_from_parquet)?,
            own,
            repeating,
            patterns: Vec::new(),
            patterns_by_key: HashMap::default(),
            pattern_count: 0,
            zero_ns: store.zero_ns().unwrap_or(0),
            clock: store.clock().clone(),
            rows: 0,
        })
    }

    fn end_row(&mut self, pattern: u32, is_group_full: bool) -> io::Result<()> {
        self.patterns.push(pattern);
        self.rows += 1;
        if is_group_full || self.patterns.len() * self.own.len().max(8) >= GROUP_CELLS {
            self.write_group().map_err(io_from_parquet)?;
        }
        Ok(())
    }

    fn write_group(&mut self) -> Result<(), ParquetError> {
        let (schema, properties, patterns) = (self.file.schema_descr(), self.file.properties(), &self.patterns);
        let own =
            self.own.par_iter_mut().map(|it| Ok((it.place, it.encode(schema.column(it.place), properties.clone())?)));
        let repeating = self.repeating.par_iter_mut().map(|(_, place, dictionary)| {
            Ok((*place, std::mem::take(dictionary).encode(schema.column(*place), patterns)?))
        });
        let chunks = own.chain(repeating).with_max_len(1).collect::<Result<BTreeMap<_, _>, ParquetError>>()?;
        let mut group = self.file.next_row_group()?;
        for (bytes, closed) in chunks.into_values() {
            group.append_column(&bytes, closed)?;
        }
        group.close()?;
        self.patterns.clear();
        self.patterns_by_key.clear();
        self.pattern_count = 0;
        Ok(())
    }
}

impl<W: Write + Send> TableWriter for ParquetWriter<W> {
    fn row(&mut self, cells: &[Cell<'_>], key: Option<u64>) -> io::Result<()> {
        self.own.iter_mut().for_each(|values| values.push(cells[values.cell], self.zero_ns, &self.clock));
        self.repeating.iter_mut().for_each(|(cell, _, dictionary)| dictionary.add_pattern(cells[*cell]));
        let pattern = self.pattern_count;
        self.pattern_count += 1;
        self.patterns_by_key.extend(key.map(|key| (key, pattern)));
        let bytes: usize = self.repeating.iter().map(|(.., dictionary)| dictionary.size_bytes()).sum();
        self.end_row(pattern, self.pattern_count == GROUP_PATTERNS || bytes >= GROUP_DICTIONARY_BYTES)
    }

    fn repeat(&mut self, own_cells: &[Cell<'_>], key: u64) -> io::Result<bool> {
        let Some(&pattern) = self.patterns_by_key.get(&key) else { return Ok(false) };
        self.own.iter_mut().zip(own_cells).for_each(|(values, cell)| values.push(*cell, self.zero_ns, &self.clock));
        self.end_row(pattern, false).map(|()| true)
    }

    fn finish(&mut self) -> io::Result<u64> {
        if !self.patterns.is_empty() {
            self.write_group().map_err(io_from_parquet)?;
        }
        self.file.finish().map_err(io_from_parquet)?;
        Ok(self.rows)
    }
}
