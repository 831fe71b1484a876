//! The names under which an agent announces itself by DNS-SD (RFC 6763). An announcement holds no secret, and a viewer
//! trusts nothing in it.

/// The service type.
pub const SERVICE: &str = "_tegralens._udp.local";

/// The TXT key of the fingerprint, in hexadecimal.
pub const KEY: &str = "key";

/// The TXT key of the board's host name.
pub const NAME: &str = "name";

/// The TXT key of the board's model, which may be missing.
pub const MODEL: &str = "model";
