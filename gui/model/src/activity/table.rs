//! A bounded list in which each key has one entry.

use std::hash::Hash;

use foldhash::HashMap;

#[derive(Debug)]
pub(super) struct Table<K, V> {
    indexes: HashMap<K, usize>,
    pub(super) entries: Vec<V>,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { indexes: HashMap::default(), entries: Vec::new() }
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    /// A new key is taken only while there are fewer than `limit` entries.
    pub(super) fn index(&mut self, key: K, limit: usize, new: impl FnOnce() -> V) -> Option<usize> {
        if let Some(&index) = self.indexes.get(&key) {
            return Some(index);
        }
        (self.entries.len() < limit).then(|| {
            self.indexes.insert(key, self.entries.len());
            self.entries.push(new());
            self.entries.len() - 1
        })
    }
}
