//! Each generation's tree gives the values that were worked out for it.

use serde_json::Value;
use tegralens_tests::{Rig, asset, boards, expectations, lay_over, output_of};

use super::ledger::assert_adds_up;
use crate::{GPU_LOAD_FILE, ORIN};

/// NVML starts on Orin too, so every tree gets one that answers.
fn with_nvml(board: &str) -> Rig {
    let rig = Rig::new(board);
    rig.compile("nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    rig
}

/// A metric, its gap's cause, or a key such as `board.l4t`, `process.PID.name` or `container.NAME.cpu_bytes`.
fn look_up(status: &Value, name: &str) -> Value {
    let in_list = |list: &str, key: &str, id: Value, field: &str| {
        status[list].as_array().unwrap().iter().find(|row| row[key] == id).unwrap().get(field).unwrap().clone()
    };
    match name.split('.').collect::<Vec<_>>()[..] {
        ["board", key] => status["board"].get(key).unwrap().clone(),
        ["process", pid, field] => in_list("processes", "pid", pid.parse::<u32>().unwrap().into(), field),
        ["container", name, field] => in_list("containers", "name", name.into(), field),
        _ => status["unavailable"][name]
            .as_str()
            .map_or(status["metrics"][name].clone(), |gap| gap.split(':').next().into()),
    }
}

fn agrees(found: &Value, expected: &str) -> bool {
    let (number, unit) = expected.split_once(' ').unwrap_or((expected, ""));
    let scale = [("KiB", 1024.0), ("MiB", 1024.0 * 1024.0), ("MHz", 1e6), ("", 1.0)]
        .into_iter()
        .find(|(name, _)| *name == unit);
    match (found, number.parse::<f64>().ok().zip(scale)) {
        (Value::Number(found), Some((number, (_, scale)))) => (found.as_f64().unwrap() - number * scale).abs() < 1e-4,
        (Value::Null, _) => expected == "null",
        _ => found == expected,
    }
}

#[test]
fn each_tree_gives_what_it_expects_and_no_other_rail_zone_or_engine() {
    assert_eq!(boards().len(), 7);
    for board in boards() {
        let (status, mut expected) = (with_nvml(&board).status(), expectations(&board));
        assert_adds_up(&status);
        let depends_on_pages =
            |name: &str| ["pool", "unexplained", "headroom", "block"].iter().any(|part| name.contains(part));
        expected.retain(|(name, _)| procfs::page_size() == 4096 || !depends_on_pages(name));

        let wrong = expected.iter().filter(|(name, value)| !agrees(&look_up(&status, name), value));
        let wrong: Vec<_> =
            wrong.map(|(name, value)| format!("{name} is {}, not {value}", look_up(&status, name))).collect();
        let names = ["metrics", "unavailable"].into_iter().flat_map(|key| status[key].as_object().unwrap().keys());
        let listed = names.filter(|name| {
            ["power.", "temperature.", "engine.", "throttle_point."].iter().any(|start| name.starts_with(start))
        });
        let unexpected: Vec<_> = listed.filter(|name| expected.iter().all(|(known, _)| known != *name)).collect();
        assert!(wrong.is_empty() && unexpected.is_empty(), "{board}: {wrong:#?}, and also {unexpected:?}");
    }
}

#[test]
fn each_tree_has_the_files_and_keys_of_its_releases_stock_kernel() {
    for board in boards() {
        let (rig, release) = (Rig::new(&board), board.rsplit_once("-r").unwrap().1.parse::<u32>().unwrap());
        let has = |path: &str| rig.path("root").join(path).exists();
        let has_key = |key| rig.get("proc/meminfo").contains(key);
        let has_nvmap_table = has(crate::NVMAP_FILE) && !board.contains("thor");
        assert_eq!(
            [
                has("proc/vmstat"),
                has("proc/pressure"),
                has_key("NvMapMemUsed"),
                has_key("KReclaimable"),
                has(crate::NVMAP_COUNTER_FILE)
            ],
            [true, false, release <= 32, release > 32, has_nvmap_table],
            "{board}"
        );
    }
}

#[test]
fn the_containers_of_snaps_docker_and_of_microk8s_have_their_names() {
    let rig = Rig::new(ORIN);
    for pid in ["4100", "4200"] {
        rig.set(&format!("proc/{pid}/stat"), &rig.get("proc/900/stat").replace("900", pid));
    }
    let overlay = std::fs::read_to_string(asset("data/cases/snap-containers.tree")).unwrap();
    lay_over(&overlay, &rig.path("root"));
    let status = rig.status();
    let containers = [4100, 4200, 900].map(|pid| look_up(&status, &format!("process.{pid}.container")));
    assert_eq!(containers, ["vision".into(), "planner-0/ros".into(), Value::Null]);
}

#[test]
fn thors_processes_without_any_memory_are_not_zero_use() {
    let rig = Rig::new("agx-thor-r38");
    rig.compile("nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC", "-DGIBIBYTE=0"]);
    let status = rig.status();
    assert!(status["unavailable"]["gpu.memory"].as_str().unwrap().contains("without their memory"), "{status}");
    assert!(status["processes"][0]["gpu_bytes"].is_null());
}

#[test]
fn the_tx2_gets_both_numbers_and_why_they_differ() {
    let screen = output_of(&mut Rig::new("tx2-r32").agent(&["status"]));
    let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "Used, by tegrastats 4455 MiB",
        "Used, by cudaMemGetInfo 5260 MiB (estimate)",
        "says 805 MiB more than tegrastats because it counts cache and shared memory as used",
        "The GPU really holds 2100 MiB",
        "4.00 MiB (519 of that size)",
    ] {
        assert!(words.contains(part), "{part:?} is not in\n{screen}");
    }
}

#[test]
fn an_unknown_board_or_release_is_only_a_label() {
    let rig = Rig::new(ORIN);
    let sensors = |status: Value| {
        let mut metrics = status["metrics"].as_object().unwrap().clone();
        metrics.retain(|name, _| !name.starts_with("agent."));
        (metrics, status["board"].clone())
    };
    let (known, _) = sensors(rig.status());
    rig.set("etc/nv_tegra_release", "# R47 (release), REVISION: 1.0, GCID: 1\n");
    rig.set("proc/device-tree/compatible", "nvidia,p9999-0000\0nvidia,tegra999\0");
    let (metrics, board) = sensors(rig.status());
    assert_eq!(
        (&metrics, &board["l4t"], &board["jetpack"], &board["soc"]),
        (&known, &"47.1.0".into(), &Value::Null, &"tegra999".into())
    );

    // As in a container.
    for hidden in ["sys/firmware", "etc", "var/lib/nvpmodel"] {
        std::fs::remove_dir_all(rig.path("root").join(hidden)).unwrap();
    }
    let (metrics, board) = sensors(rig.status());
    assert!(metrics == known && board.as_object().unwrap().values().all(Value::is_null), "{board}");
}

#[test]
fn without_nvml_thors_empty_nvmap_table_is_not_zero_use() {
    let rig = Rig::new("agx-thor-r38");
    std::fs::write(rig.path("libnvidia-ml.so.1"), "").unwrap();
    let status = rig.status();
    assert!(status["metrics"].get("gpu.memory").is_none() && status["processes"][0]["gpu_bytes"].is_null());
    assert_adds_up(&status);
}

#[test]
fn sampling_spawns_nothing_and_loads_no_cuda() {
    let rig = with_nvml("agx-thor-r38");
    rig.compile("driver.c", "libcuda.so.1", &["-shared", "-fPIC"]);
    let (agent, ticket) = rig.serve();
    tegralens_tests::Watcher::new(&ticket)
        .wait_until(|seen| seen.value("agent.cpu").and(seen.value("gpu.memory")).is_some());

    let maps = std::fs::read_to_string(format!("/proc/{}/maps", agent.0.id())).unwrap();
    assert!(maps.contains("libnvidia-ml") && !maps.contains("libcuda"));
    // A child that has ended leaves its page faults with its parent.
    let mut stats = procfs::process::all_processes().unwrap().flatten().flat_map(|process| process.stat());
    let pid = agent.0.id() as i32;
    assert!(stats.all(|stat| stat.ppid != pid && (stat.pid != pid || stat.cminflt == 0)));
}

#[test]
fn doctor_says_what_works_and_how_to_fix_the_rest() {
    let rig = Rig::new(ORIN);
    std::fs::write(rig.path("libcupti.so.12"), "").unwrap();
    rig.set("dev/nvhost-prof-gpu", "");
    let doctor = || output_of(&mut rig.agent(&["doctor"]));
    let healthy = doctor();
    let (needed, optional) = healthy.split_once("OpenCL tracing").unwrap();
    assert!(
        needed.lines().skip(2).all(|line| line[23..].starts_with("working") && !line.contains("in part")),
        "{healthy}"
    );
    assert!(optional.contains("GPU time by process    not on this board"), "{optional}");
    assert!(optional.contains("Hardware counters      off\n    `serve --counters` turns them on"), "{optional}");

    std::fs::remove_dir_all(rig.path("root/sys/kernel/debug")).unwrap();
    rig.set(GPU_LOAD_FILE, "much\n");
    let ailing = doctor().split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "GPU memory not on this board debugfs is not mounted; run `sudo mount -t debugfs none /sys/kernel/debug`",
        "GPU load and clock failed gpu.load: /sys/devices/platform/gpu.0/load does not hold a number from 0 to 1000",
        "Power rails working",
    ] {
        assert!(ailing.contains(part), "{part:?} is not in {ailing}");
    }
}
