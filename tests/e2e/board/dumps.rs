//! Files that users published from real boards. They are other people's, so `tests/system/dumps.sh` names their
//! directory.

use serde_json::{Value, json};
use tegralens_tests::Rig;

use super::ledger::assert_adds_up;
use crate::NVMAP_FILE;

fn dump(name: &str) -> String {
    let directory = std::path::PathBuf::from(std::env::var_os("TEGRALENS_DUMPS").unwrap());
    std::fs::read_to_string(directory.join(name)).unwrap()
}

/// Of a tree that holds only these files.
fn status_with(files: &[(&str, &str)]) -> Value {
    let rig = Rig::new(crate::ORIN);
    std::fs::remove_dir_all(rig.path("root")).unwrap();
    rig.set("proc/stat", "");
    files.iter().for_each(|(path, content)| rig.set(path, content));
    rig.status()
}

#[test]
#[ignore = "needs the dumps"]
fn meminfo() {
    let names = [
        "used",
        "cuda_used",
        "ledger.gpu",
        "ledger.gpu_pool",
        "ledger.programs",
        "ledger.cache",
        "ledger.kernel",
        "ledger.unexplained",
    ];
    for (board, release, kibibytes) in [
        ("nano-r32", 32, json!([3_324_672, 3_745_548, 244_748, 1024, 2_678_648, 381_332, 195_288, 204_964])),
        ("tx2-r32", 32, json!([2_269_712, 3_187_736, 805_068, 94_784, 976_304, 809_344, 185_196, 208_360])),
        ("tx2-r28", 28, json!([365_780, 668_788, null, null, 118_368, 287_460, 75_116, 172_296])),
        ("orin-nano-r36", 36, json!([1_306_956, 1_557_140, null, null, 108_724, 2_670_828, 314_720, 883_512])),
    ] {
        let release = format!("# R{release} (release), REVISION: 1.0,");
        let status = status_with(&[
            ("proc/meminfo", &dump(&format!("meminfo-{board}.txt"))),
            ("etc/nv_tegra_release", &release),
        ]);
        let found =
            names.map(|name| status["metrics"][format!("memory.{name}")].as_f64().map(|bytes| bytes as u64 / 1024));
        assert_eq!(json!(found), kibibytes, "{board}");
        assert_adds_up(&status);
    }
}

#[test]
#[ignore = "needs the dumps"]
fn tegrastats_of_the_same_board_moments_apart() {
    let (line, status) = (
        dump("meminfo-orin-nano-r36.tegrastats.txt"),
        status_with(&[("proc/meminfo", &dump("meminfo-orin-nano-r36.txt"))]),
    );
    for (field, names) in [("RAM ", ["memory.used", "memory.total"]), ("SWAP ", ["swap.used", "swap.total"])] {
        let figures = line.split_once(field).unwrap().1.split_once("MB").unwrap().0.split('/');
        for (mebibytes, name) in figures.zip(names) {
            let ours = status["metrics"][name].as_f64().unwrap() / f64::from(1 << 20);
            assert!((ours - mebibytes.parse::<f64>().unwrap()).abs() < 4.0, "{name} is {ours}");
        }
    }
}

#[test]
#[ignore = "needs the dumps"]
fn nvmap_tables() {
    for (name, total_kibibytes, rows) in [
        (
            "gpu-burn",
            23_549_320_u64,
            json!([[7979, "gpu_burn", 23_525_644], [2651, "Xorg", 17_876], [8119, "gnome_shell", 5800]]),
        ),
        ("orin-trtexec", 111_604, json!([[1_366_348, "trtexec", 111_604]])),
        ("r36-vllm", 14_617_792, json!([[1_792_595, "VLLM::EngineCor", 14_617_792]])),
    ] {
        let status = status_with(&[(NVMAP_FILE, &dump(&format!("nvmap-clients-{name}.txt")))]);
        let row =
            |process: &Value| json!([process["pid"], process["name"], process["gpu_bytes"].as_u64().unwrap() / 1024]);
        assert_eq!(status["processes"].as_array().unwrap().iter().map(row).collect::<Value>(), rows);
        assert_eq!(status["metrics"]["gpu.memory"], 1024.0 * total_kibibytes as f64);
    }
}

#[test]
#[ignore = "needs the dumps"]
fn releases_and_power_modes() {
    for (name, releases) in [
        ("orin-nano-r36.4.7", ["36.4.7", "6.2.1"]),
        ("thor-r38.2", ["38.2.0", "7.0"]),
        ("thor-r38.4", ["38.4.0", "7.1"]),
    ] {
        let board = &status_with(&[("etc/nv_tegra_release", &dump(&format!("nv_tegra_release-{name}.txt")))])["board"];
        assert_eq!([&board["l4t"], &board["jetpack"]], releases);
    }
    for (name, id, mode) in [("nano-r32", 0, "MAXN"), ("nano-r32", 2, "5W2"), ("custom-mode17", 17, "MODE_17")] {
        let (configuration, status) = (dump(&format!("nvpmodel-{name}.conf")), format!("pmode:{id:04}"));
        assert_eq!(
            status_with(&[("etc/nvpmodel.conf", &configuration), ("var/lib/nvpmodel/status", &status)])["board"]["power_mode"],
            mode
        );
    }
}

#[test]
#[ignore = "needs the dumps"]
fn thermal_zones() {
    // Each listing has one file of each zone, so the other is made up.
    let temperatures = |listing: &str, [listed, other]: [&str; 2], made_up: &str| {
        let listing = dump(listing);
        let files = listing.lines().enumerate().flat_map(|(zone, line)| {
            let path = |file| format!("sys/class/thermal/thermal_zone{zone}/{file}");
            [
                (path(listed), line.split_once(": ").unwrap().1.to_owned()),
                (path(other), made_up.replace('N', &zone.to_string())),
            ]
        });
        let files: Vec<_> = files.collect();
        let mut metrics =
            status_with(&files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>())["metrics"].take();
        let zones = metrics
            .as_object_mut()
            .unwrap()
            .iter()
            .filter_map(|(name, value)| Some(format!("{}={value}", name.strip_prefix("temperature.")?)));
        zones.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        temperatures("thermal-types-nano-r32.txt", ["type", "temp"], "N000"),
        "ao=0.0 cpu=1.0 gpu=2.0 pll=3.0 pmic-die=4.0 thermal-fan-est=5.0"
    );
    assert_eq!(
        temperatures("thermal-temps-orin-nano-r36.txt", ["temp", "type"], "zN"),
        "z0=56.531 z1=55.812 z5=55.5 z6=55.531 z7=55.062 z8=56.718"
    );
}
