//! What the pages show, and what the keys do.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use tegralens_common::text::quantity;
use tegralens_protocol::{FrameSplitter, Payload, ProbeStatus, SetTracing, TraceMode, metric};
use tegralens_tests::{BusyOrin, Rig, asset, boards, monotonic_ns, wait_until};

use super::top;
use crate::{GPU_LOAD_FILE, ORIN};

fn check_board(board: &str) {
    let rig = Rig::new(board);
    rig.compile("nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    let (status, _agent) = (rig.status(), rig.serve());
    let (metrics, mut top) = (status["metrics"].as_object().unwrap(), top(&rig, &[], 80, 24));
    let shown = |name: &str, unit: &str| quantity(metrics[name].as_f64().unwrap(), unit);
    let shown_or_not =
        |name: &str, unit: &str| if metrics.contains_key(name) { shown(name, unit) } else { String::new() };
    let load = metrics.get("gpu.load").map_or("GPU off".to_owned(), |load| format!("{:.0}%", load.as_f64().unwrap()));
    let is_throttled = metrics.get("throttle.active").is_some_and(|count| count != 0.0);
    let largest = &status["processes"][0];
    let first_page = [
        if is_throttled { "Throttled for heat|THROTTLED" } else { "No warnings since" }.to_owned(),
        load,
        shown_or_not("gpu.clock", metric::HERTZ),
        format!("{} of {}", shown("memory.used", metric::BYTES), shown("memory.total", metric::BYTES)),
        format!("GPU {}", shown_or_not("memory.ledger.gpu", metric::BYTES)),
        format!("Power {}", shown_or_not("power.total", metric::WATTS)),
        largest["name"].as_str().map_or("lists no processes".to_owned(), |name| format!("{} {name}", largest["pid"])),
        largest["gpu_bytes"].as_f64().map(|bytes| quantity(bytes, metric::BYTES)).unwrap_or_default(),
        "CPU all|°C|q quit".to_owned(),
    ];
    top.wait_for(&first_page.join("|"));

    // Each rail, zone and clock that `status` has is on the page Board.
    let families =
        [("power.", "", metric::WATTS), ("temperature.", "", metric::CELSIUS), ("", ".clock", metric::HERTZ)];
    let sensors = families.into_iter().flat_map(|(prefix, suffix, unit)| {
        let parts =
            metrics.keys().filter_map(move |name| Some((name, name.strip_prefix(prefix)?.strip_suffix(suffix)?)));
        parts.map(move |(name, part)| format!("{} {}", if prefix.is_empty() { "" } else { part }, shown(name, unit)))
    });
    let known = ["power_mode", "jetpack", "l4t", "model"]
        .map(|key| status["board"][key].as_str().unwrap_or_default().to_owned());
    top.resize(160, 60).press("3").wait_for(&Vec::from_iter(sensors.chain(known)).join("|"));
    for (page, says) in [
        ("2", "Used, by tegrastats"),
        ("4", "No program is traced"),
        ("7", if is_throttled { "Linux throttled" } else { "No findings since" }),
        ("8", "No watcher runs"),
    ] {
        top.press(page).wait_for(says);
    }
    assert!(top.press("q").wait().success());
    wait_until(|| top.is_restored());
}

#[test]
fn each_board_is_shown_as_status_has_it() {
    std::thread::scope(|scope| boards().into_iter().for_each(|board| _ = scope.spawn(move || check_board(&board))));
}

#[test]
fn keys_sort_filter_pause_and_save() {
    let rig = Rig::new(ORIN);
    rig.set(
        "var/lib/dpkg/status",
        "Package: libnvinfer10\nStatus: install ok installed\nVersion: 10.3.0.30-1+cuda12.5\n",
    );
    let _agent = rig.serve();
    let mut top = top(&rig, &[], 80, 24);
    let is_before = |one: &'static str, other: &'static str| {
        move |screen: &str| screen.find(one).zip(screen.find(other)).is_some_and(|(one, other)| one < other)
    };
    top.wait_until(is_before("yolo server", "sshd"));
    top.press("r").wait_until(is_before("sshd", "yolo server"));
    top.press("rssssss").wait_for("PID↓");
    top.wait_until(is_before("camera_node", "yolo server"));
    top.press("/YOLO\r")
        .wait_until(|screen| screen.contains("filter: YOLO") && screen.contains("yolo") && !screen.contains("sshd"));
    top.press("\r").wait_for("yolo server (4242)|Container vision");
    top.press("?").wait_for("Pause the picture|Leave.");
    top.press("3").wait_for("TensorRT 10.3.0.30");

    top.press("1p").wait_for("PAUSED|12% at");
    rig.set(GPU_LOAD_FILE, "770\n");
    let mut other = super::top(&rig, &[], 80, 24);
    other.wait_for("77% at");
    top.press("3").wait_for("GPU 12.5%");
    top.press("p").wait_for("GPU 77.0%");

    top.press("w").wait_for("Saved");
    let saved = rig
        .path("")
        .read_dir()
        .unwrap()
        .flatten()
        .find(|entry| entry.path().extension().is_some_and(|it| it == "mcap"));
    let report = rig.report(saved.unwrap().path());
    assert_eq!([&report["metrics"]["gpu.load"]["min"], &report["metrics"]["gpu.load"]["max"]], [12.5, 77.0]);
}

#[test]
fn a_key_switches_the_tracing_of_a_program() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    let mut probe = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
    let status = ProbeStatus { program: "infer".into(), ..ProbeStatus::default() };
    probe.write_all(status.to_frame(monotonic_ns()).unwrap().as_bytes()).unwrap();
    let mut top = top(&rig, &[], 80, 24);
    top.press("6").wait_for("records no kernels. The key t changes that");
    top.press("t").wait_for("Trace infer");
    top.press("g").wait_for("Asked infer");

    let (mut splitter, mut buffer) = (FrameSplitter::default(), [0; 256]);
    let request = loop {
        match splitter.pop().unwrap().map(|frame| SetTracing::from_frame(&frame)) {
            Some(Ok(request)) => break request,
            Some(Err(_)) => {}
            None => {
                let length = probe.read(&mut buffer).unwrap();
                splitter.push(&buffer[..length]);
            }
        }
    };
    assert_eq!(request.tracing.mode, TraceMode::Graphs);
}

#[test]
fn a_live_program_has_its_loop_and_its_kernels() {
    let rig = Rig::new(ORIN);
    let _agent = rig.serve();
    let (mut board, mut top) = (BusyOrin::new(&rig, true), top(&rig, &[], 80, 24));
    for (page, says) in [("1", "15.0 Hz, 0 dropped"), ("4", "the NVTX range \"frame\""), ("6", "nchwToNhwcKernel")] {
        top.press(page);
        wait_until(|| {
            board.trace(3000);
            top.screen().contains(says)
        });
    }
}

#[test]
fn recordings_and_logs_have_their_pages() {
    let rig = Rig::new(ORIN);
    for (file, keys, says) in [
        ("fixtures/cpu/hiccup.mcap", "1", "4 frames of python3|8 dropped"),
        ("fixtures/cpu/hiccup.mcap", "7\r", "flush_detections|Frames 52, 152, 252 and 352|Next"),
        ("fixtures/loops/robot.mcap", "4", "30.0 Hz 1 |10.0 Hz 0 "),
        ("fixtures/loops/llm.mcap", "4", "tokens/s|First token"),
        ("fixtures/layers/tensorrt.mcap", "5", "Per frame|(no layer)"),
        ("fixtures/resnet50.mcap", "6", "nchwToNhwcKernel|in all"),
        ("tegrastats/orin.log", "1", "at its end|This source lists no processes|Power"),
    ] {
        let mut top = top(&rig, &[asset(&format!("data/{file}")).to_str().unwrap()], 100, 40);
        top.wait_until(|screen| screen.contains("RAM") && !screen.contains("Looking for findings"));
        top.press(keys).wait_for(says);
        top.press("<").wait_until(|screen| !screen.contains("at its end"));
    }
}
