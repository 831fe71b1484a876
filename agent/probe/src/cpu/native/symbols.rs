//! Names addresses. Each library's symbols are scanned once for all addresses of a batch that are still unknown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as LE;
use object::elf::{STT_FUNC, Sym64};
use tegralens_protocol::{Function, Origin};

use super::library::Library;
use super::names;

/// When more functions are known, all are forgotten. They take about 250 B each.
const MAX_FUNCTIONS: usize = 16_384;

/// The functions that have been named, by their library's place in memory and their start in its file.
#[derive(Default)]
pub(in crate::cpu) struct Symbols {
    functions: BTreeMap<(usize, u64), (u64, Arc<Function>)>,
    /// A library is kept while its functions are, so that no other can get its key.
    libraries: BTreeMap<usize, Arc<Library>>,
}

fn key(library: &Arc<Library>) -> usize {
    Arc::as_ptr(library).addr()
}

fn function(library: &Library, name: String) -> Arc<Function> {
    Arc::new(Function { name, file: library.name.clone(), origin: library.origin })
}

impl Symbols {
    /// Returns the function of an address that has been learnt.
    pub(in crate::cpu) fn function(&self, library: &Arc<Library>, address: u64) -> Option<&Arc<Function>> {
        let (_, (end, function)) = self.functions.range((key(library), 0)..=(key(library), address)).next_back()?;
        (address < *end).then_some(function)
    }

    pub(in crate::cpu) fn learn<'a>(&mut self, addresses: impl Iterator<Item = (&'a Arc<Library>, u64)>) {
        if self.functions.len() > MAX_FUNCTIONS {
            *self = Self::default();
        }
        let mut unknown = BTreeMap::<usize, Vec<u64>>::new();
        for (library, address) in addresses {
            if self.function(library, address).is_none() {
                self.libraries.entry(key(library)).or_insert_with(|| Arc::clone(library));
                let addresses = unknown.entry(key(library)).or_default();
                if let Err(place) = addresses.binary_search(&address) {
                    addresses.insert(place, address);
                }
            }
        }
        for (key, addresses) in unknown {
            self.learn_library(&Arc::clone(&self.libraries[&key]), &addresses);
        }
    }

    /// `addresses` are in order.
    fn learn_library(&mut self, library: &Arc<Library>, addresses: &[u64]) {
        // Python's stacks tell what its interpreter runs, and the interpreter's own functions would only bury that.
        if names::is_interpreter(&library.name) {
            self.functions.insert((key(library), 0), (u64::MAX, function(library, library.name.clone())));
            return;
        }
        let range_of = |symbol: &Sym64<LE>| {
            symbol.st_value.get(LE)..symbol.st_value.get(LE).saturating_add(symbol.st_size.get(LE))
        };
        let mut symbols = vec![None::<Sym64<LE>>; addresses.len()];
        let source = library.open().and_then(|elf| elf.symbol_table().map(|table| (elf, table)));
        if let Some((elf, table)) = &source {
            elf.scan(table, &mut |symbol| {
                if symbol.st_type() == STT_FUNC {
                    let Range { start, end } = range_of(symbol);
                    let first = addresses.partition_point(|&address| address < start);
                    let count = addresses[first..].iter().take_while(|&&address| address < end).count();
                    // Exported names come last in the table, and so replace a function's internal ones.
                    symbols[first..first + count].fill(Some(*symbol));
                }
            });
        }
        for (&address, symbol) in addresses.iter().zip(symbols) {
            if self.function(library, address).is_some() {
                continue;
            }
            let named = source.as_ref().zip(symbol).and_then(|((elf, table), symbol)| {
                Some((range_of(&symbol), names::of_function(&elf.name_of(table, &symbol)?)))
            });
            let (range, name) = named.unwrap_or_else(|| unnamed(library, address));
            self.functions.insert((key(library), range.start), (range.end, function(library, name)));
        }
    }
}

/// The owner of a stripped file can look an address up. In somebody else's library, addresses would only split it.
fn unnamed(library: &Library, address: u64) -> (Range<u64>, String) {
    match library.function_around(address) {
        Some(range) if library.origin == Origin::Program => {
            let name = format!("{}+{:#x}", library.name, range.start);
            (range, name)
        }
        range => (range.unwrap_or(address..address.saturating_add(1)), library.name.clone()),
    }
}
