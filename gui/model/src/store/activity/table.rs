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
    /// Returns the index of a key's entry. A new key is added only while there are fewer than `limit` entries.
    pub(super) fn index(&mut self, key: K, limit: usize, new: impl FnOnce() -> V) -> Option<usize> {
        if let Some(&index) = self.indexes.get(&key) {
            return Some(index);
        }
        if self.entries.len() >= limit {
            return None;
        }
        self.indexes.insert(key, self.entries.len());
        self.entries.push(new());
        Some(self.entries.len() - 1)
    }
}
