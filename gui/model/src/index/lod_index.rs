//! The level-of-detail index: a growing list whose items lie in the leaves of trees, with a summary at each node.
//!
//! A walk opens only the nodes whose summary is not enough for it, so its cost follows the pixels and not the items.
//! Nodes never change, so a copy for another thread shares them. Items need only be roughly in order: a summary has the
//! true times of what lies below it, and disorder costs speed alone.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::Evictable;

/// A walk reads at most this many items for each pixel, where a summary would be too wide.
pub(crate) const RUN_ITEMS: usize = 32;

/// With this many items in a leaf, the headers of its columns cost under half a byte an item.
pub(crate) const LEAF_ITEMS: usize = 512;
const CHILDREN: usize = 8;

pub(crate) trait Item: Copy + Debug {
    /// A small summary, which is kept for each run, leaf and node.
    type Summary: Copy + Debug;
    /// A large summary, such as one tally for each name, which is kept from `BREAKDOWN_HEIGHT` up.
    type Breakdown: Clone + Debug;
    type Packed: Debug;

    /// A leaf has the height 0. Lower trees are never evicted, since no breakdown stands for their items.
    const BREAKDOWN_HEIGHT: u8;

    fn summary(&self) -> Self::Summary;
    /// Summarizes one or more items.
    fn summarize(items: &[Self]) -> Self::Summary {
        joined::<Self>(items[0].summary(), items[1..].iter().map(Self::summary))
    }
    fn join(earlier: &Self::Summary, later: &Self::Summary) -> Self::Summary;
    fn first_and_last_ns(summary: &Self::Summary) -> (i64, i64);

    fn breakdown(below: &LodIndex<Self>) -> Self::Breakdown;
    fn breakdown_bytes(breakdown: &Self::Breakdown) -> usize;

    /// Packs a leaf's items, and may reorder them.
    fn pack(items: &mut [Self]) -> Self::Packed;
    fn unpack(packed: &Self::Packed, row: usize) -> Self;
    fn packed_bytes(packed: &Self::Packed) -> usize;
}

/// What a walk meets. For a group, the visitor answers whether to open it.
pub(crate) enum Part<'a, T: Item> {
    Group(&'a T::Summary, Option<&'a T::Breakdown>),
    /// The visitor wanted to open a group whose content has been evicted.
    Evicted(&'a T::Summary, Option<&'a T::Breakdown>),
    /// The visitor opened a group of [`RUN_ITEMS`], which are packed here from this row on. A visitor that needs only
    /// some of their columns can read those, and answer that it wants no items.
    Run(&'a T::Packed, usize),
    Item(T),
}

pub(crate) enum Found<'a, T: Item> {
    Item(T),
    Evicted(&'a T::Summary),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Forwards,
    Backwards,
}

impl Direction {
    #[inline(always)]
    fn indexes(self, count: usize) -> impl Iterator<Item = usize> {
        (0..count).map(move |index| if self == Self::Forwards { index } else { count - 1 - index })
    }
}

#[derive(Debug)]
struct Leaf<T: Item> {
    runs: [T::Summary; LEAF_ITEMS / RUN_ITEMS],
    packed: T::Packed,
}

#[derive(Clone, Debug)]
enum Content<T: Item> {
    /// The children lie side by side in memory, since a walk spends its time on cache misses.
    Children(Arc<[Node<T>]>),
    Leaf(Arc<Leaf<T>>),
    Evicted,
}

#[derive(Clone, Debug)]
struct Node<T: Item> {
    summary: T::Summary,
    breakdown: Option<T::Breakdown>,
    content: Content<T>,
    height: u8,
    /// The size of the node and all below it. `detail_bytes` is the part of that in leaves.
    bytes: usize,
    detail_bytes: usize,
}

fn joined<T: Item>(first: T::Summary, rest: impl Iterator<Item = T::Summary>) -> T::Summary {
    rest.fold(first, |all, next| T::join(&all, &next))
}

impl<T: Item> Node<T> {
    fn new(summary: T::Summary, height: u8, breakdown: Option<T::Breakdown>, content: Content<T>) -> Self {
        /// This covers the counts of the `Arc`, and the allocator's share of two blocks.
        const OVERHEAD_BYTES: usize = 48;

        let (below_bytes, detail_bytes) = match &content {
            Content::Children(all) => (all.iter().map(|it| it.bytes).sum(), all.iter().map(|it| it.detail_bytes).sum()),
            Content::Leaf(leaf) => [size_of::<Leaf<T>>() + T::packed_bytes(&leaf.packed) + OVERHEAD_BYTES; 2].into(),
            Content::Evicted => (0, 0),
        };
        let bytes = below_bytes + size_of::<Self>() + breakdown.as_ref().map_or(0, T::breakdown_bytes);
        Self { summary, breakdown, content, height, bytes, detail_bytes }
    }

    fn leaf(items: &mut [T]) -> Self {
        let packed = T::pack(items);
        let runs = std::array::from_fn(|run| T::summarize(&items[run * RUN_ITEMS..][..RUN_ITEMS]));
        let summary = joined::<T>(runs[0], runs[1..].iter().copied());
        Self::new(summary, 0, None, Content::Leaf(Arc::new(Leaf { runs, packed })))
    }

    fn parent(children: Vec<Self>) -> Self {
        let summary = joined::<T>(children[0].summary, children[1..].iter().map(|child| child.summary));
        let height = children[0].height + 1;
        let below = LodIndex { roots: children, newest: Vec::new() };
        let breakdown = (height >= T::BREAKDOWN_HEIGHT).then(|| T::breakdown(&below));
        Self::new(summary, height, breakdown, Content::Children(below.roots.into()))
    }

    fn walk(&self, direction: Direction, visit: &mut impl FnMut(Part<'_, T>) -> bool) {
        if !visit(Part::Group(&self.summary, self.breakdown.as_ref())) {
            return;
        }
        match &self.content {
            Content::Children(all) => direction.indexes(all.len()).for_each(|index| all[index].walk(direction, visit)),
            Content::Leaf(leaf) => {
                for run in direction.indexes(leaf.runs.len()) {
                    if visit(Part::Group(&leaf.runs[run], None)) && visit(Part::Run(&leaf.packed, run * RUN_ITEMS)) {
                        for index in direction.indexes(RUN_ITEMS) {
                            visit(Part::Item(T::unpack(&leaf.packed, run * RUN_ITEMS + index)));
                        }
                    }
                }
            }
            Content::Evicted => drop(visit(Part::Evicted(&self.summary, self.breakdown.as_ref()))),
        }
    }

    fn detail_bytes_until(&self, until_ns: i64) -> usize {
        match (T::first_and_last_ns(&self.summary), &self.content) {
            ((_, last_ns), _) if last_ns <= until_ns => self.detail_bytes,
            ((first_ns, _), Content::Children(all)) if first_ns <= until_ns && self.detail_bytes > 0 => {
                all.iter().map(|child| child.detail_bytes_until(until_ns)).sum()
            }
            _ => 0,
        }
    }

    /// Evicts the content of the highest nodes for which `goes` holds. It looks only into nodes for which `matters`
    /// holds.
    fn prune(node: &mut Self, matters: &impl Fn(&Self) -> bool, goes: &impl Fn(&Self) -> bool) {
        let content = match &node.content {
            _ if !matters(node) => return,
            _ if goes(node) => Content::Evicted,
            Content::Children(children) => {
                let mut children = children.to_vec();
                children.iter_mut().for_each(|child| Self::prune(child, matters, goes));
                Content::Children(children.into())
            }
            _ => return,
        };
        *node = Self::new(node.summary, node.height, node.breakdown.clone(), content);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LodIndex<T: Item> {
    /// The trees, the oldest first, which is also the highest first.
    roots: Vec<Node<T>>,
    /// The newest items, which are too few for a leaf.
    newest: Vec<T>,
}

impl<T: Item> Default for LodIndex<T> {
    fn default() -> Self {
        Self { roots: Vec::new(), newest: Vec::new() }
    }
}

impl<T: Item> LodIndex<T> {
    #[inline]
    pub(crate) fn push(&mut self, item: T) {
        self.newest.push(item);
        if self.newest.len() == LEAF_ITEMS {
            self.seal();
        }
    }

    fn seal(&mut self) {
        self.roots.push(Node::leaf(&mut self.newest));
        self.newest.clear();

        while let Some(first) = self.roots.len().checked_sub(CHILDREN)
            && self.roots[first].height == self.roots[first + CHILDREN - 1].height
        {
            let parent = Node::parent(self.roots.split_off(first));
            self.roots.push(parent);
        }
    }

    pub(crate) fn walk(&self, direction: Direction, mut visit: impl FnMut(Part<'_, T>) -> bool) {
        for index in direction.indexes(self.roots.len() + self.newest.len()) {
            match self.roots.get(index) {
                Some(root) => root.walk(direction, &mut visit),
                None => drop(visit(Part::Item(self.newest[index - self.roots.len()]))),
            }
        }
    }

    /// Walks forwards like [`walk`](Self::walk). Of the newest items, which have no summaries to skip by, it visits only
    /// those that begin in a span and one on either side. The items must be in order.
    pub(crate) fn walk_around(&self, range_ns: &RangeInclusive<i64>, mut visit: impl FnMut(Part<'_, T>) -> bool) {
        self.roots.iter().for_each(|root| root.walk(Direction::Forwards, &mut visit));
        let start_ns = |item: &T| T::first_and_last_ns(&item.summary()).0;
        let first = self.newest.partition_point(|item| start_ns(item) < *range_ns.start()).saturating_sub(1);
        let later = &self.newest[first..];
        let count = later.partition_point(|item| start_ns(item) <= *range_ns.end()) + 2;
        later.iter().take(count).for_each(|item| _ = visit(Part::Item(*item)));
    }

    /// Returns the last item that begins at or before `time_ns`. The items must be in order.
    pub(crate) fn last_until(&self, time_ns: i64) -> Option<Found<'_, T>> {
        let has_begun = |summary: &T::Summary| T::first_and_last_ns(summary).0 <= time_ns;
        if let Some(index) = self.newest.partition_point(|item| has_begun(&item.summary())).checked_sub(1) {
            return Some(Found::Item(self.newest[index]));
        }
        let mut nodes = &self.roots[..];
        loop {
            let node = &nodes[nodes.partition_point(|node| has_begun(&node.summary)).checked_sub(1)?];
            match &node.content {
                Content::Children(children) => nodes = children,
                Content::Evicted => return Some(Found::Evicted(&node.summary)),
                Content::Leaf(leaf) => {
                    let mut index = leaf.runs.partition_point(has_begun).checked_sub(1)? * RUN_ITEMS;
                    for step in (0..RUN_ITEMS.ilog2()).rev().map(|power| 1 << power) {
                        index += if has_begun(&T::unpack(&leaf.packed, index + step).summary()) { step } else { 0 };
                    }
                    return Some(Found::Item(T::unpack(&leaf.packed, index)));
                }
            }
        }
    }

    fn prune(&mut self, matters: impl Fn(&Node<T>) -> bool, goes: impl Fn(&Node<T>) -> bool) {
        let evictable = self.roots.iter_mut().filter(|root| root.height >= T::BREAKDOWN_HEIGHT);
        evictable.for_each(|root| Node::prune(root, &matters, &goes));
    }
}

impl<T: Item> Evictable for LodIndex<T> {
    fn bytes(&self) -> usize {
        self.roots.iter().map(|root| root.bytes).sum::<usize>() + self.newest.capacity() * size_of::<T>()
    }

    fn detail_bytes_until(&self, until_ns: i64) -> usize {
        let evictable = self.roots.iter().filter(|root| root.height >= T::BREAKDOWN_HEIGHT);
        evictable.map(|root| root.detail_bytes_until(until_ns)).sum()
    }

    fn evict_detail_until(&mut self, until_ns: i64) {
        self.prune(
            |node| node.detail_bytes > 0 && T::first_and_last_ns(&node.summary).0 <= until_ns,
            |node| node.height == 0 && T::first_and_last_ns(&node.summary).1 <= until_ns,
        );
    }

    fn coarsen(&mut self, height: u8) {
        self.prune(
            |node| node.height >= height && !matches!(node.content, Content::Evicted),
            |node| node.height == height && node.detail_bytes == 0,
        );
    }
}
