//! Finds hwmon devices by name, since their numbers vary from boot to boot.

use crate::host::files::Files;

/// The directory and the name of each device.
pub(super) fn devices(files: &Files) -> Vec<(String, String)> {
    named(files, files.paths_in("sys/class/hwmon", |_| true))
}

/// The directory and the name of each device on the I2C bus, found without the links of their class.
pub(super) fn i2c_devices(files: &Files) -> Vec<(String, String)> {
    let parents = ["sys/bus/i2c/drivers/ina3221", "sys/bus/i2c/devices"].into_iter();
    let clients = parents.flat_map(|parent| files.paths_in(parent, |name| name.contains("-004")));
    named(files, clients.flat_map(|client| files.paths_in(&format!("{client}/hwmon"), |_| true)).collect())
}

fn named(files: &Files, directories: Vec<String>) -> Vec<(String, String)> {
    let name = |directory: &String| files.label(&format!("{directory}/name")).ok();
    directories.into_iter().filter_map(|directory| name(&directory).map(|name| (directory, name))).collect()
}
