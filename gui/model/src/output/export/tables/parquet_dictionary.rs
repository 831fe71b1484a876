//! Encodes the columns of a Parquet file whose cells repeat together.
//!
//! The library looks each cell up in its dictionary, which for 23 columns with names of a KiB takes longer than all else.
//! Here a row is only the number of a *pattern*, which is looked up once.

use bytes::Bytes;
use foldhash::HashMap;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::writer::Cell;

/// One column of a row group.
#[derive(Default)]
pub(super) struct Dictionary {
    /// The different values, as Parquet's plain encoding has them.
    plain: Vec<u8>,
    indexes: HashMap<Box<[u8]>, u32>,
    /// The index of each pattern's value, or `None` if it has none.
    of_pattern: Vec<Option<u32>>,
}

/// Appends the header of a run of Parquet's hybrid encoding: a number of 7 bits a byte, whose lowest bit tells the sort.
fn push_run_header(page: &mut Vec<u8>, count: usize, is_bit_packed: bool) {
    let mut rest = count << 1 | usize::from(is_bit_packed);
    while rest >= 0x80 {
        page.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    page.push(rest as u8);
}

impl Dictionary {
    /// Adds the cell of a new pattern.
    pub(super) fn add_pattern(&mut self, cell: Cell<'_>) {
        let index = match cell {
            Cell::Integer(value) => Some(self.index(&value.to_le_bytes(), false)),
            Cell::Text(text) => Some(self.index(text.as_bytes(), true)),
            Cell::Absent | Cell::Float(_) | Cell::Flag(_) => None,
        };
        self.of_pattern.push(index);
    }

    fn index(&mut self, value: &[u8], has_length: bool) -> u32 {
        self.indexes.get(value).copied().unwrap_or_else(|| {
            self.plain.extend(has_length.then(|| (value.len() as u32).to_le_bytes()).into_iter().flatten());
            self.plain.extend_from_slice(value);
            let index = self.indexes.len() as u32;
            self.indexes.insert(value.into(), index);
            index
        })
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.plain.len()
    }

    /// Returns a page's content: which rows have a value, and then the indexes of those values.
    fn data_page(&self, patterns: &[u32]) -> Vec<u8> {
        let index_of = |pattern: &u32| self.of_pattern[*pattern as usize];
        let mut page = vec![0; 4];
        if self.indexes.is_empty() || self.of_pattern.iter().all(Option::is_some) {
            push_run_header(&mut page, patterns.len(), false);
            page.push(u8::from(!self.indexes.is_empty()));
        } else {
            push_run_header(&mut page, patterns.len().div_ceil(8), true);
            let bits = |rows: &[u32]| rows.iter().rfold(0, |bits, row| bits << 1 | u8::from(index_of(row).is_some()));
            page.extend(patterns.chunks(8).map(bits));
        }
        let levels_bytes = (page.len() - 4) as u32;
        page[..4].copy_from_slice(&levels_bytes.to_le_bytes());

        // Indexes take whole bytes, in which zstd finds the repeats of a loop.
        let width_bytes = [1, 2].into_iter().find(|bytes| self.indexes.len() <= 1 << (8 * bytes)).unwrap_or(4);
        page.push(8 * width_bytes as u8);
        if self.indexes.len() <= 1 {
            push_run_header(&mut page, patterns.len(), false);
            page.push(0);
            return page;
        }
        let (indexes, mut packed) =
            (patterns.iter().filter_map(index_of), Vec::with_capacity(patterns.len() * width_bytes));
        match width_bytes {
            1 => indexes.for_each(|index| packed.push(index as u8)),
            2 => indexes.for_each(|index| packed.extend_from_slice(&(index as u16).to_le_bytes())),
            _ => indexes.for_each(|index| packed.extend_from_slice(&index.to_le_bytes())),
        }
        let groups = packed.len().div_ceil(8 * width_bytes);
        packed.resize(groups * 8 * width_bytes, 0);
        push_run_header(&mut page, groups, true);
        page.extend(packed);
        page
    }

    /// Encodes the column. `patterns` has the pattern of each row.
    pub(super) fn encode(&self, column: ColumnDescPtr, patterns: &[u32]) -> Result<(Bytes, ColumnCloseResult)> {
        let (data, level) = (self.data_page(patterns), ZstdLevel::default());
        let compressed = |plain: &[u8]| zstd::bulk::compress(plain, level.compression_level()).map(Bytes::from);
        let dictionary_page = Page::DictionaryPage {
            buf: compressed(&self.plain)?,
            num_values: self.indexes.len() as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        let data_page = Page::DataPage {
            buf: compressed(&data)?,
            num_values: patterns.len() as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut output = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut output);
        let first = pages.write_page(CompressedPage::new(dictionary_page, self.plain.len()))?;
        let second = pages.write_page(CompressedPage::new(data_page, data.len()))?;
        let bytes_written = first.bytes_written + second.bytes_written;
        let metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(level))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_num_values(patterns.len() as i64)
            .set_total_compressed_size(bytes_written as i64)
            .set_total_uncompressed_size((first.uncompressed_size + second.uncompressed_size) as i64)
            .set_dictionary_page_offset(Some(first.offset as i64))
            .set_data_page_offset(second.offset as i64)
            .build()?;
        let (rows_written, bloom_filter, column_index, offset_index) = (patterns.len() as u64, None, None, None);
        let closed =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        Ok((output.into_inner()?.into(), closed))
    }
}
