//! The black box, filled on a clock of the test's own, and fetched from a real agent.

mod evidence;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tegralens_agent::serve::black_box::BlackBoxOptions;
use tegralens_agent::serve::simulation::SimulatedAgent;
use tegralens_model::store::Store;
use tegralens_protocol::recording::Writer;
use tegralens_protocol::{ActivityEncoder, CudaMemory, FailedAllocation, Frame, Kind, MemoryLevel, Payload};
use tegralens_tests::{BusyOrin, Rig, Running, Workload, error_of, frames_of, output_of, wait_until};

use crate::network::relay::Relay;
use crate::{GPU_LOAD_FILE, ORIN};

const SECOND_NS: u64 = 1_000_000_000;
const STEP_NS: u64 = SECOND_NS / 2;

/// One boot of the board, whose GPU load counts the seconds, in permille.
struct Boot<'a> {
    rig: &'a Rig,
    simulation: SimulatedAgent,
    now_ns: u64,
    /// What a viewer would have had.
    live: Store,
}

impl<'a> Boot<'a> {
    fn new(rig: &'a Rig, id: &str, size_bytes: u64, keeps_all_kernels: bool) -> Self {
        rig.set("proc/sys/kernel/random/boot_id", id);
        let (options, now_ns) = (BlackBoxOptions { size_bytes, keeps_all_kernels }, 20 * SECOND_NS);
        let simulation =
            SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, Duration::from_nanos(STEP_NS), now_ns);
        Self { rig, simulation, now_ns, live: Store::default() }
    }

    fn run(&mut self, seconds: u64) {
        (0..2 * seconds).for_each(|_| self.step());
    }

    fn step(&mut self) {
        self.now_ns += STEP_NS;
        self.rig.set(GPU_LOAD_FILE, &format!("{}\n", self.now_ns / SECOND_NS));
        self.simulation.sample(self.now_ns);
        self.simulation.write(self.now_ns).iter().for_each(|frame| self.live.ingest(frame));
    }

    /// Stops the agent and the board cleanly, and gives what a viewer would have had.
    fn shut_down(self) -> Store {
        self.simulation.stop(self.now_ns);
        self.rig.set("proc/sys/kernel/random/boot_id", "the next");
        self.live
    }

    /// A program that runs 2,000 kernels in each second, and connects anew for each.
    fn trace(&mut self, workload: &mut Workload, seconds: u64, fails_in: &[u64]) {
        for second in 0..seconds {
            let (mut encoder, end_ns) = (ActivityEncoder::default(), self.now_ns + SECOND_NS);
            let mut frames = vec![workload.status.to_frame(self.now_ns).unwrap()];
            for until_ns in [end_ns - STEP_NS, end_ns] {
                frames.extend(workload.run(&mut encoder, 2000, until_ns).into_iter().map(|(frame, _)| frame));
            }
            let level = |time_ns, mebibytes: u64| MemoryLevel { time_ns, bytes: [mebibytes << 20, 0, 0, 0, 0, 0, 0] };
            let failure =
                FailedAllocation { time_ns: end_ns, count: 1, call: "cuMemAlloc".into(), asked_bytes: None, error: 2 };
            let failures = fails_in.contains(&second).then_some(failure).into_iter().collect();
            let levels = vec![level(end_ns - 9, 1), level(end_ns - 8, 100 + second), level(end_ns - 7, 2)];
            frames.push(CudaMemory { levels, failures, ..CudaMemory::default() }.to_frame(end_ns).unwrap());
            let bytes: Vec<_> = frames.iter().flat_map(Frame::as_bytes).copied().collect();
            self.simulation.receive_from_probe(4242, &bytes, end_ns).unwrap().unwrap();
            self.run(1);
        }
    }
}

fn files(rig: &Rig) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(rig.path("state/black-box")).into_iter().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn serve(rig: &Rig) -> std::process::Command {
    rig.agent(&["serve", "--listen", "127.0.0.1:0", "--black-box", "64MiB"])
}

fn pull(rig: &Rig, ticket: &str, span: &[&str]) -> Value {
    output_of(rig.laptop(&["pull", ticket, "--output", "pulled.mcap", "--force"]).args(span));
    rig.report("pulled.mcap")
}

fn store_of(rig: &Rig, file: &str) -> Store {
    let mut store = Store::default();
    frames_of(&rig.path(file)).iter().for_each(|frame| store.ingest(frame));
    store
}

/// Count, total, least and most by name.
fn totals(store: &Store) -> BTreeMap<String, [u64; 4]> {
    let of_gpu = store.activity().totals().iter().filter(|totals| totals.category.is_on_gpu());
    of_gpu
        .map(|it| (it.label.full.clone(), &it.durations))
        .map(|(name, it)| (name, [it.count, it.total_ns, it.min_ns, it.max_ns]))
        .collect()
}

fn marks(report: &Value) -> Vec<&str> {
    let kinds = report["events"].as_array().unwrap().iter().map(|event| event["kind"].as_str().unwrap());
    kinds.filter(|kind| ["reboot", "agent_restart"].contains(kind)).collect()
}

#[test]
fn it_stays_within_its_size_and_at_each_moment_lacks_under_five_seconds() {
    const SIZE_BYTES: u64 = 256 << 10;

    let rig = Rig::new(ORIN);
    let mut boot = Boot::new(&rig, "first", SIZE_BYTES, false);
    std::fs::create_dir_all(rig.path("state/black-box")).unwrap();
    std::fs::write(rig.path("state/black-box/0-mine.mcap"), "").unwrap();
    for _ in 0..900 {
        boot.run(1);
        let files = files(&rig);
        assert!(
            files.iter().map(|file| file.metadata().unwrap().len().next_multiple_of(4096)).sum::<u64>() <= SIZE_BYTES
        );
        let newest_ns = frames_of(files.last().unwrap()).iter().map(Frame::time_ns).max().unwrap();
        assert!(boot.now_ns - newest_ns <= 3 * SECOND_NS);
    }

    let files = files(&rig);
    let (foreign, closed) = (&files[0], &files[1..files.len() - 1]);
    assert!(foreign.ends_with("0-mine.mcap") && closed.len() >= 6);
    let reports: Vec<_> = closed.iter().map(|file| rig.report(file)).collect();
    assert!(
        reports
            .iter()
            .all(|it| it["complete"] == true && it["lost"]["readings"] == 0 && it["board"]["name"] == "orin-01")
    );
    let loads = |key| reports.iter().map(move |report| report["metrics"]["gpu.load"][key].as_f64().unwrap());
    let [first, last] = [loads("min").next().unwrap(), loads("max").next_back().unwrap()];
    assert!(first > 10.0, "the oldest files have gone");
    assert!((loads("count").sum::<f64>() - 20.0 * (last - first)).abs() <= 2.01, "each reading is shown by one file");
}

#[test]
fn a_day_of_all_sensors_at_ten_hertz_takes_under_100_mb_here_and_in_a_recording() {
    const SECONDS: u64 = 60;

    let (rig, options) = (Rig::new(ORIN), BlackBoxOptions { size_bytes: 64 << 20, keeps_all_kernels: false });
    let mut simulation =
        SimulatedAgent::new(&rig.path("root"), rig.path("state"), options, Duration::from_millis(100), SECOND_NS);
    let (mut board, mut writer) = (BusyOrin::new(&rig, false), Writer::new(Vec::new()).unwrap());
    for second in 1..=SECONDS {
        for now_ns in (0..10).map(|tenth| second * SECOND_NS + tenth * SECOND_NS / 10) {
            board.step();
            simulation.sample(now_ns);
            simulation.write(now_ns).iter().for_each(|frame| writer.write(frame).unwrap());
        }
        writer.flush().unwrap();
    }
    drop(simulation);
    let (file, report) = (&files(&rig)[0], rig.report(&files(&rig)[0]));
    assert!(report["metrics"].as_object().unwrap().len() > 80 && report["duration_s"].as_f64() > Some(56.0));
    for bytes in [file.metadata().unwrap().len(), writer.finish().unwrap().len() as u64] {
        assert!(bytes * 86_400 / SECONDS < 100_000_000, "{bytes}");
    }
}

#[test]
fn kernels_are_summed_exactly_and_kept_singly_only_around_a_failure() {
    let rig = Rig::new(ORIN);
    // So small that the detail frame is more than a file's worth.
    let mut boot = Boot::new(&rig, "first", 1200 << 10, false);
    boot.trace(&mut Workload::default().started("detector", boot.now_ns), 50, &[29, 34]);
    boot.run(4);
    let live = boot.shut_down();
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    let (report, pulled) = (pull(&rig, &ticket, &[]), store_of(&rig, "pulled.mcap"));

    assert_eq!(totals(&pulled), totals(&live));
    assert_eq!(
        json!([report["complete"], report["lost"]["kernels"], report["kernels"][0]["p99_ns"]]),
        json!([true, 0, null])
    );
    assert_eq!(report["programs"][0]["cuda_memory"]["peak_bytes"], 149 << 20);
    assert_eq!(report["programs"][0]["gpu_busy_ns"], live.activity().programs()[0].busy.total_ns());

    // The failures were at 50 s and 55 s.
    let nanoseconds = |[from_s, to_s]: [f64; 2]| (from_s * 1e9) as i64..=(to_s * 1e9) as i64;
    let has_bars =
        |span_s| pulled.activity().lanes().iter().any(|lane| !lane.cells(&nanoseconds(span_s), 1).bars.is_empty());
    assert_eq!(
        [[20.0, 36.0], [45.0, 45.2], [52.0, 52.2], [57.0, 57.2], [60.0, 70.0]].map(has_bars),
        [false, true, true, true, false]
    );
    for span_s in [[0.0, 99.0], [25.0, 48.5], [49.31, 49.37]] {
        let selected = |store: &Store| {
            let statistics = store.activity().snapshot().statistics(&nanoseconds(span_s), None);
            let of_gpu = store.activity().totals().iter().enumerate().filter(|(_, it)| it.category.is_on_gpu());
            of_gpu.filter_map(|(index, _)| statistics.tally(index)).map(|tally| tally.total_ns).sum::<u64>()
        };
        assert_eq!(selected(&pulled), selected(&live), "{span_s:?}");
    }

    output_of(&mut rig.laptop(&[
        "export",
        "pulled.mcap",
        "--format",
        "csv",
        "--table",
        "kernels",
        "-o",
        "kernels.csv",
    ]));
    let csv = std::fs::read_to_string(rig.path("kernels.csv")).unwrap();
    let rows = csv.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>()).filter(|row| row[7] != "range");
    assert_eq!(rows.map(|row| row[2].parse::<u64>().unwrap()).sum::<u64>(), 50 * 2000);
}

#[test]
fn endless_failures_do_not_fill_it_with_kernels_but_the_flag_does() {
    let kernel_bytes = |keeps_all_kernels| {
        let rig = Rig::new(ORIN);
        let mut boot = Boot::new(&rig, "first", 1 << 20, keeps_all_kernels);
        boot.trace(&mut Workload::default().started("detector", boot.now_ns), 60, &Vec::from_iter(0..60));
        let frames = files(&rig).into_iter().flat_map(|file| frames_of(&file));
        frames.filter(|frame| frame.kind() == Kind::ACTIVITY).map(|frame| frame.as_bytes().len()).sum::<usize>()
    };
    assert!((200 << 10..260 << 10).contains(&kernel_bytes(false)));
    assert!(kernel_bytes(true) > 400 << 10);
}

#[test]
fn a_span_is_fetched_across_a_power_cut_and_a_reboot_into_1970() {
    let rig = Rig::new(ORIN);
    let mut boot = Boot::new(&rig, "first", 512 << 10, false);
    boot.run(300);
    let (cut_file, cut_bytes) = files(&rig).pop().map(|file| (file.clone(), std::fs::read(file).unwrap())).unwrap();
    drop(boot);
    std::fs::write(cut_file, [&cut_bytes[..cut_bytes.len() - 9], &[0; 700]].concat()).unwrap();
    rig.set("proc/sys/kernel/random/boot_id", "second");
    rig.set(GPU_LOAD_FILE, "999\n");
    rig.compile("wall_clock.c", "wall_clock.so", &["-shared", "-fPIC"]);
    std::fs::write(rig.path("it-is-1970"), "").unwrap();
    let (agent, ticket) = rig.start(serve(&rig).env("LD_PRELOAD", rig.path("wall_clock.so")));

    let whole = pull(&rig, &ticket, &[]);
    let load = |report: &Value, key: &str| report["metrics"]["gpu.load"][key].as_f64().unwrap();
    assert_eq!((marks(&whole), load(&whole, "min"), load(&whole, "max")), (vec!["reboot"], 2.0, 99.9));
    assert_eq!(json!([whole["complete"], whole["lost"]["readings"]]), json!([false, 0]));
    assert!(whole["warnings"][0].as_str().unwrap().contains("as by a power cut"));
    assert!(store_of(&rig, "pulled.mcap").board().unwrap().wall_clock_ns < 1000 * SECOND_NS as i64);
    drop(agent);

    // The agent's own seconds move the span, so these allow for a slow machine.
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    let last = pull(&rig, &ticket, &["--since", "100s"]);
    assert_eq!((marks(&last), load(&last, "max")), (vec!["reboot", "agent_restart"], 99.9));
    assert!((21.0..26.0).contains(&load(&last, "min")));
    let middle = pull(&rig, &ticket, &["--since", "250s", "--until", "100s"]);
    assert!((6.0..11.0).contains(&load(&middle, "min")) && (299.0..=301.0).contains(&load(&middle, "count")));
    assert_eq!(json!([middle["complete"], middle["lost"]["readings"], marks(&middle)]), json!([true, 0, []]));
    let beyond = error_of(&mut rig.laptop(&["pull", &ticket, "-o", "pulled.mcap", "--since", "2h"]));
    assert!(beyond.contains("exists") && beyond.contains("--force"));
}

#[test]
fn a_pull_goes_on_where_the_link_broke() {
    let rig = Rig::new(ORIN);
    let mut boot = Boot::new(&rig, "first", 64 << 20, false);
    boot.run(400);
    boot.shut_down();
    let box_bytes = files(&rig)[0].metadata().unwrap().len() as usize;
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    let relay = Relay::to(&ticket);
    relay.set_rate(30_000);
    let log = std::fs::File::create(rig.path("pull.log")).unwrap();
    let mut pull = Running(rig.laptop(&["pull", &relay.ticket, "-o", "pulled.mcap"]).stderr(log).spawn().unwrap());
    let said = |text| std::fs::read_to_string(rig.path("pull.log")).unwrap().contains(text);
    wait_until(|| said("Fetched 50% of "));
    relay.set_cut(true);
    wait_until(|| said("Reconnecting"));
    relay.set_rate(1_000_000);

    assert!(pull.0.wait().unwrap().success() && relay.passed_bytes() < box_bytes * 3 / 2);
    let report = rig.report("pulled.mcap");
    assert_eq!(json!([report["complete"], report["lost"]["readings"]]), json!([true, 0]));
    assert!(report["metrics"]["gpu.load"]["count"].as_u64().unwrap() > 790);
}

#[test]
fn an_agent_killed_at_random_moments_leaves_files_that_open_and_are_synced() {
    let (rig, mut random) = (Rig::new(ORIN), fastrand::Rng::with_seed(6));
    rig.compile("syncs.c", "syncs.so", &["-shared", "-fPIC"]);
    for _ in 0..6 {
        let known = files(&rig).len();
        let mut command = serve(&rig);
        command.args(["--rate", "200"]).env("LD_PRELOAD", rig.path("syncs.so"));
        let _agent = Running(command.stderr(Stdio::null()).spawn().unwrap());
        wait_until(|| {
            std::fs::read_to_string(rig.path("syncs"))
                .is_ok_and(|it| it.lines().any(|line| files(&rig).get(known).is_some_and(|file| file.ends_with(line))))
        });
        std::thread::sleep(Duration::from_millis(random.u64(..3500)));
    }
    assert!(files(&rig).iter().all(|file| rig.report(file)["complete"] == false));
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    let report = pull(&rig, &ticket, &[]);
    assert_eq!(json!([marks(&report).len(), report["lost"]["readings"]]), json!([6, 0]));
}

#[test]
fn without_a_black_box_or_a_place_for_it_pull_says_so_and_the_agent_serves() {
    let rig = Rig::new(ORIN);
    let refusal = |ticket: &str| error_of(&mut rig.laptop(&["pull", ticket, "--output", "pulled.mcap"]));
    let (agent, ticket) = rig.serve();
    assert!(refusal(&ticket).contains("keeps none. Start it with `tegralens-agent serve --black-box"));
    drop(agent);
    std::fs::write(rig.path("state/black-box"), "in the way").unwrap();
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    assert!(refusal(&ticket).contains("cannot write in") && !rig.path("pulled.mcap").exists());
}

#[test]
fn the_golden_black_box_is_fetched_whole() {
    let rig = Rig::new(ORIN);
    std::fs::create_dir_all(rig.path("state/black-box")).unwrap();
    for file in std::fs::read_dir(tegralens_tests::asset("data/golden/1/black-box")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), rig.path("state/black-box").join(file.file_name())).unwrap();
    }
    let (_agent, ticket) = rig.start(&mut serve(&rig));
    let report = pull(&rig, &ticket, &[]);
    let counts = totals(&store_of(&rig, "pulled.mcap")).into_values().map(|[count, ..]| count);
    assert_eq!(
        json!([report["complete"], counts.sum::<u64>(), marks(&report)]),
        json!([true, 4000, ["reboot", "reboot"]])
    );
}

#[test]
#[ignore = "makes the golden black box of a new format version"]
fn write_the_golden_black_box() {
    let (rig, golden) = (Rig::new(ORIN), tegralens_tests::asset("data/golden/1/black-box"));
    for (id, fails_in) in [("first", &[][..]), ("second", &[0])] {
        let mut boot = Boot::new(&rig, id, 1 << 20, false);
        boot.trace(&mut Workload::default().started("made-up", boot.now_ns), 1, fails_in);
        boot.run(4);
    }
    std::fs::create_dir(&golden).unwrap();
    files(&rig).iter().for_each(|file| _ = std::fs::copy(file, golden.join(file.file_name().unwrap())).unwrap());
}
