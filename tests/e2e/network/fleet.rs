//! What many boards need: a configuration file, keys of their own, a list on the laptop, and `/metrics`.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};
use tegralens_link::Ticket;
use tegralens_tests::{Rig, Running, asset, boards, error_of, output_of, wait_until};

use crate::{GPU_LOAD_FILE, ORIN};

const GET: &str = "GET /metrics HTTP/1.1\r\n\r\n";

/// A board whose kernel has been built with PSI, which the stock ones lack.
fn rig_with_pressure(board: &str) -> Rig {
    let rig = Rig::new(board);
    rig.set("proc/pressure/memory", "some avg10=0.00 avg60=0.00 avg300=0.00 total=0\n");
    rig
}

fn serve_metrics(rig: &Rig) -> Running {
    rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--prometheus", "127.0.0.1:0"])).0
}

#[test]
fn a_file_configures_a_flag_beats_it_and_a_fault_names_its_line() {
    let rig = rig_with_pressure(ORIN);
    let text = "\u{feff}listen = 127.0.0.1:0\r\nrate = 5\r\nblack_box = \"1 MiB\"\r\n";
    std::fs::write(rig.path("agent.conf"), text).unwrap();
    let _agent = rig.start(&mut rig.agent(&["serve", "--config", "agent.conf", "--rate", "7"]));
    let log = std::fs::read_to_string(rig.path("agent.log")).unwrap();
    assert!(log.starts_with("Sampling at 7 Hz and serving on UDP 127.0.0.1:") && !log.contains("metrics"), "{log}");
    wait_until(|| rig.path("state/black-box").exists());

    std::fs::write(rig.path("agent.conf"), format!("{text}\x1b[2Jrate = 1")).unwrap();
    let output = rig.agent(&["serve", "--config", "agent.conf"]).output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert!(error.contains("agent.conf, line 4: there is no setting `\\u{1b}[2jrate`"), "{error}");
    assert_eq!(output.status.code(), Some(2));
}

#[test]
fn a_cloned_card_gets_its_own_key_and_secret_and_keeps_them() {
    let rig = Rig::new(ORIN);
    let start_on = |serial: &str| {
        rig.set("proc/device-tree/serial-number", serial);
        let ticket: Ticket = rig.serve().1.parse().unwrap();
        (ticket.fingerprint, ticket.secret)
    };
    let original = start_on("1421021000001\0");
    assert_eq!([start_on("1421021000001\0"), start_on("")], [original; 2], "also if the serial cannot be read once");
    let clone = start_on("1421021000002\0");
    assert!(std::fs::read_to_string(rig.path("agent.log")).unwrap().contains("was made on another board"));
    assert!(clone.0 != original.0 && clone.1 != original.1);
    assert_eq!(start_on("1421021000002\0"), clone);
}

#[test]
fn the_golden_key_is_its_boards_alone() {
    let golden = std::fs::read_to_string(asset("data/golden/1/identity")).unwrap();
    for (serial, is_kept) in [("1421021000001", true), ("1421021000002", false)] {
        let rig = Rig::new(ORIN);
        rig.set("proc/device-tree/serial-number", serial);
        std::fs::create_dir(rig.path("state")).unwrap();
        std::fs::write(rig.path("state/identity"), &golden).unwrap();
        drop(rig.serve());
        assert_eq!(std::fs::read_to_string(rig.path("state/identity")).unwrap() == golden, is_kept);
    }
}

#[test]
fn boards_are_added_renamed_listed_without_secrets_and_forgotten() {
    let (rig, other) = (Rig::new(ORIN), Rig::new(ORIN));
    let ((_agent, ticket), (_, stopped)) = (rig.serve(), other.serve());
    let names = || {
        let listed: Value = serde_json::from_str(&output_of(&mut rig.laptop(&["boards", "--json"]))).unwrap();
        json!(listed["boards"].as_array().unwrap().iter().map(|board| &board["name"]).collect::<Vec<_>>())
    };
    output_of(&mut rig.laptop(&["boards", "add", &ticket]));
    let taken = error_of(&mut rig.laptop(&["boards", "add", &stopped, "--name", "orin-01"]));
    assert!(taken.contains("`tegralens boards forget orin-01`"), "{taken}");
    output_of(&mut rig.laptop(&["boards", "add", &stopped, "--name", "shelf"]));
    output_of(&mut rig.laptop(&["boards", "add", "orin-01", "--name", "rover"]));
    assert_eq!(names(), json!(["rover", "shelf"]));

    output_of(&mut rig.laptop(&["boards", "forget", "shelf"]));
    assert!(error_of(&mut rig.laptop(&["boards", "forget", "shelf"])).contains("those are: rover"));
    let address = ticket.parse::<Ticket>().unwrap().addresses.remove(0);
    assert_eq!(output_of(&mut rig.laptop(&["boards"])), format!("rover  {address}\n"));
}

#[test]
fn a_board_that_has_just_started_is_remembered_by_its_name_whichever_file_holds_up_its_first_sample() {
    for slow_file in [GPU_LOAD_FILE, "proc/meminfo", "var/lib/nvpmodel/status"] {
        let rig = Rig::new(ORIN);
        let path = rig.path("root").join(slow_file);
        std::fs::remove_file(&path).unwrap();
        output_of(Command::new("mkfifo").arg(path));
        let (_agent, ticket) = rig.serve();
        output_of(&mut rig.laptop(&["boards", "add", &ticket]));
        let listed = output_of(&mut rig.laptop(&["boards"]));
        assert_eq!(listed.split(' ').next(), Some("orin-01"), "while {slow_file} hangs");
    }
}

#[test]
fn levels_are_in_base_units_rises_add_up_and_a_gap_is_no_zero() {
    let rig = Rig::new(ORIN);
    rig.set(GPU_LOAD_FILE, "904\n");
    let _agent = serve_metrics(&rig);
    wait_until(|| rig.scrape("over_current_events_total") == Some(0.0));
    assert_eq!(rig.scrape("gpu_load_ratio"), Some(0.904));
    let status = rig.status();
    assert_eq!(rig.scrape(r#"temperature_celsius{zone="cpu"}"#), status["metrics"]["temperature.cpu"].as_f64());
    let holder = &status["processes"][0];
    let series = format!("process_gpu_memory_bytes{{name={},container={}}}", holder["name"], holder["container"]);
    assert_eq!(rig.scrape(&series.replace(",container=null", "")), Some(holder["gpu_bytes"].as_f64().unwrap()));

    for (count, total) in [("9028", 28.0), ("9030", 30.0)] {
        rig.set("sys/class/hwmon/hwmon4/oc3_event_cnt", count);
        wait_until(|| rig.scrape(r#"over_current_alarm_events_total{alarm="oc3"}"#) == Some(total));
    }
    rig.set(GPU_LOAD_FILE, "nonsense\n");
    wait_until(|| rig.scrape(r#"metric_unavailable{metric="gpu.load",cause="failed"}"#) == Some(1.0));
    assert_eq!(rig.scrape("gpu_load_ratio"), None);
}

/// A name that leaves this list breaks someone's dashboard.
#[test]
fn the_names_are_the_released_ones() {
    let lists =
        [include_str!("../../data/golden/1/prometheus.txt"), include_str!("../../data/added-prometheus-names.txt")];
    let released: BTreeSet<_> = lists.into_iter().flat_map(str::lines).map(String::from).collect();
    let names_of = |board: String| {
        let rig = rig_with_pressure(&board);
        // A load needs counters that move.
        drop(std::fs::remove_file(rig.path("root/proc/stat")));
        std::os::unix::fs::symlink("/proc/stat", rig.path("root/proc/stat")).unwrap();
        let _agent = serve_metrics(&rig);
        output_of(&mut rig.agent_without_root(&["doctor"]));
        let page = rig.http(GET);
        page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).map(String::from).collect::<Vec<_>>()
    };
    let threads: Vec<_> = boards().into_iter().map(|board| std::thread::spawn(move || names_of(board))).collect();
    let names: BTreeSet<_> = threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
    // These need a sampler or a trace of the GPU, and are tested with those.
    let others = ["counter", "gpu_switches_lost", "gpu_unattributed", "process_gpu_load"];
    let is_other = |name: &String| others.iter().any(|start| name.starts_with(&format!("tegralens_{start}")));
    assert_eq!(names, released.into_iter().filter(|name| !is_other(name)).collect());
}

#[test]
fn idle_connections_and_bad_requests_keep_no_scrape_out() {
    let rig = Rig::new(ORIN);
    let _agent = serve_metrics(&rig);
    let _idle: Vec<_> = (0..40).map(|_| TcpStream::connect(rig.metrics_address()).unwrap()).collect();
    let status_of = |request: &str| rig.http(request).split(' ').nth(1).map(String::from).unwrap_or_default();
    let requests = [
        GET,
        "GET /metrics?a=b HTTP/1.0\n\n",
        "GET /../identity HTTP/1.1\n\n",
        "PUT /metrics HTTP/1.1\n\n",
        "\x16\x03",
    ];
    assert_eq!(requests.map(status_of), ["200", "200", "404", "405", "400"]);
    assert_ne!(status_of(&format!("GET /metrics?{} HTTP/1.1\n\n", "a".repeat(9000))), "200");
    assert!(rig.http("HEAD /metrics HTTP/1.1\n\n").ends_with("\r\n\r\n"));
    let second = ["serve", "--listen", "127.0.0.1:0", "--prometheus", &rig.metrics_address()];
    assert!(error_of(&mut Rig::new(ORIN).agent(&second)).contains("choose another with --prometheus"));
}
