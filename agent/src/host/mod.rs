//! This machine: its files, directories, accounts, addresses, sockets and clock.

pub(crate) mod accounts;
pub(crate) mod addresses;
pub mod clock;
pub mod directories;
pub(crate) mod files;
pub(crate) mod hardware_ids;
pub(crate) mod identity_store;
pub(crate) mod lock;
pub(crate) mod ports;
pub(crate) mod sockets;
pub(crate) mod tracing_support;
pub(crate) mod versions;
