//! The rails that add up to a module's total power, for a board and for its tegrastats log alike.

/// The rails that make up a module's total, by generation. The first set of which the board has one rail applies.
const TOTALS: [&[&str]; 5] = [
    // On Thor, VIN includes the carrier board, and the other rails miss a third of it.
    &["VIN"],
    // TX1, TX2, and the NX and Nano modules from Xavier on have one input rail.
    &["VDD_IN"],
    &["POM_5V_IN"],
    // On AGX Orin, VDDQ_VDD2_1V8AO is within VIN_SYS_5V0.
    &["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"],
    // AGX Xavier has six rails.
    &["GPU", "CPU", "SOC", "CV", "VDDRQ", "SYS5V"],
];

/// The rails whose sum is the total. `has` says whether the board has a rail; the board may lack some of those
/// returned.
pub fn parts_of_total(has: impl Fn(&str) -> bool) -> Option<&'static [&'static str]> {
    TOTALS.into_iter().find(|parts| parts.iter().any(|name| has(name)))
}
