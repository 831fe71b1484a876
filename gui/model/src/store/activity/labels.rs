//! Demangles each kernel's name once.

use std::sync::Arc;

use foldhash::HashMap;
use tegralens_common::kernel_names::Label;

/// This limit is far above real use.
const MAX_NAME_BYTES: usize = 64 << 20;

/// The labels of kernels, by their mangled names.
#[derive(Clone, Debug, Default)]
pub(crate) struct KernelLabels {
    by_mangled: HashMap<String, Arc<Label>>,
    name_bytes: usize,
}

impl KernelLabels {
    /// Returns a kernel's label, or `None` if the name is new and there are too many.
    pub(crate) fn get(&mut self, mangled: &str) -> Option<Arc<Label>> {
        if !self.by_mangled.contains_key(mangled) && self.name_bytes < MAX_NAME_BYTES {
            let label = Label::of_kernel(mangled);
            self.name_bytes += mangled.len() + label.full.len() + size_of::<Label>();
            self.by_mangled.insert(mangled.to_owned(), label.into());
        }
        self.by_mangled.get(mangled).cloned()
    }
}
