//! The layers of all programs, in bounded room. A layer is known by the index of its totals.

use foldhash::HashMap;
use tegralens_common::kernel_names::Label;
use tegralens_common::text::{cut, without_numbers};

use super::path::SEPARATOR;
use crate::index::GpuWork;
use crate::store::activity::table::Table;
use crate::store::activity::totals::AllTotals;

/// A program has room for this many layers by their own names. The largest engines have about 2,000.
const MAX_EXACT_LAYERS: usize = 4096;

/// After those it has room for so many names without numbers, and for so many rows that stand for the rest.
const MAX_FOLDED_LAYERS: usize = 512;
const MAX_LAYERS_OF_ALL: usize = 1 << 15;
const MAX_OWN_WORK: usize = 1 << 18;

const OTHER_LAYERS: &str = "(other layers)";

/// What one kernel or copy came to directly in one layer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OwnWork {
    pub(crate) layer: u32,
    /// The totals of the kernel, or `None` for those that had no room.
    pub(crate) kernel: Option<u32>,
    pub(crate) work: GpuWork,
}

#[derive(Debug, Default)]
pub(super) struct LayerTree {
    /// Each layer by its program, its parent and its name.
    by_name: HashMap<(usize, Option<u32>, String), u32>,
    /// Each layer with its parent, which comes before it.
    pub(super) layers: Vec<(u32, Option<u32>)>,
    counts_by_program: HashMap<usize, usize>,
    pub(super) own_work: Table<(u32, Option<u32>), OwnWork>,
    /// Whether some layers have had to share a row.
    pub(super) has_overflowed: bool,
}

impl LayerTree {
    /// Returns the layer with a name beneath `parent`, or one that stands for it, or `None` if there is no room at all.
    pub(super) fn child(
        &mut self,
        totals: &mut AllTotals,
        program: usize,
        parent: Option<u32>,
        name: &str,
    ) -> Option<u32> {
        let mut find = |tree: &mut Self, name: &str, most_layers: usize| {
            let key = (program, parent, name.to_owned());
            if let Some(&known) = tree.by_name.get(&key) {
                return Some(known);
            }
            let count = tree.counts_by_program.entry(program).or_default();
            if *count >= most_layers || tree.layers.len() >= MAX_LAYERS_OF_ALL {
                tree.has_overflowed = true;
                return None;
            }
            let outer = parent.map(|parent| cut(&totals.table.entries[parent as usize].label.full, 2048));
            let full = Vec::from_iter(outer.into_iter().chain([name])).join(SEPARATOR);
            let layer = totals.add_layer(program, Label { full, ..Label::plain(name) })? as u32;
            *count += 1;
            tree.layers.push((layer, parent));
            tree.by_name.insert(key, layer);
            Some(layer)
        };
        find(self, name, MAX_EXACT_LAYERS)
            .or_else(|| find(self, &without_numbers(name), MAX_EXACT_LAYERS + MAX_FOLDED_LAYERS))
            .or_else(|| find(self, OTHER_LAYERS, MAX_EXACT_LAYERS + 2 * MAX_FOLDED_LAYERS))
    }

    /// Returns the index in `own_work` for a kernel in a layer.
    pub(super) fn own_work_index(&mut self, layer: u32, kernel: u32) -> Option<usize> {
        let mut find = |kernel, limit| {
            self.own_work.index((layer, kernel), limit, || OwnWork { layer, kernel, work: GpuWork::default() })
        };
        find(Some(kernel), MAX_OWN_WORK).or_else(|| find(None, usize::MAX))
    }
}
