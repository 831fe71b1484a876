//! One kernel, copy, memset, call or range, before it is encoded.

use tegralens_protocol::Operation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Execution {
    pub(crate) operation: Operation,
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) correlation: u32,
    /// CUPTI's id for its node, or 0 outside a graph.
    pub(crate) node: u64,
}
