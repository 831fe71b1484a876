//! What a module draws in all, the same for a board and for its tegrastats log.

/// The rails that make up a module's total, by generation. The first set of which the board has one rail applies.
const TOTALS: [&[&str]; 5] = [
    // Thor. It includes the carrier board, and the other rails miss a third of it.
    &["VIN"],
    // TX1, TX2, and the NX and Nano modules from Xavier on.
    &["VDD_IN"],
    &["POM_5V_IN"],
    // AGX Orin. VDDQ_VDD2_1V8AO is within VIN_SYS_5V0.
    &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"],
    // AGX Xavier.
    &["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"],
];

/// The rails whose sum is the total, on a board that has those for which `has` holds. It may lack some of them.
pub fn parts_of_total(has: impl Fn(&str) -> bool) -> Option<&'static [&'static str]> {
    TOTALS.into_iter().find(|parts| parts.iter().any(|name| has(name)))
}
