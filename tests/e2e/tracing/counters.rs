//! The real sampler, with a stand-in for CUPTI's PM sampling.

use tegralens_tests::wait_until;

use super::*;

fn rig_with_counters() -> Rig {
    let rig = rig_with_program();
    rig.compile("pm_cupti.c", "libpm.so", &["-shared", "-fPIC"]);
    // The tree is a Tegra's, where it lets any user read the counters.
    rig.set("dev/nvhost-prof-gpu", "");
    rig
}

fn agent(rig: &Rig, arguments: &str) -> Command {
    let mut command = rig.agent(&arguments.split_whitespace().collect::<Vec<_>>());
    command.env("TEGRALENS_CUPTI", rig.path("libpm.so"));
    command
}

fn serve(rig: &Rig, flags: &str) -> Command {
    agent(rig, &format!("serve --listen 127.0.0.1:0 --prometheus 127.0.0.1:0 {flags}"))
}

#[track_caller]
fn wait_for_doctor(rig: &Rig, words: &str) {
    // With a root of its own, it would not ask the agent.
    let said = || output_of(&mut rig.agent_without_root(&["doctor"])).split_whitespace().collect::<Vec<_>>().join(" ");
    wait_until(|| said().split_once("Hardware counters").unwrap().1.contains(words));
}

#[test]
fn counters_reach_the_report_the_export_and_prometheus_and_tell_of_a_long_kernel() {
    let rig = rig_with_counters();
    let (_agent, ticket) = rig.start(&mut serve(&rig, "--counters default,lts__t_sectors --counter-rate 500"));
    let recorder = rig.record(&ticket, "run.mcap");
    wait_for_doctor(&rig, "working: 500 samples a second");
    let mut program = Program::start(&rig, &[]);
    program.order("kernel short 1 1000");
    std::thread::sleep(std::time::Duration::from_millis(300));
    program.order("kernel long 1 41000000");
    let counters = || columns(&rig.report("run.mcap")["kernels"], &["name", "counters"]);
    wait_until(|| counters()[0][1]["samples"].as_u64() >= Some(19));
    recorder.terminate();

    // The mock has room for only one of the memory's two.
    let means = json!({"counter.sm_active": 90.0, "counter.occupancy": 40.5, "counter.tensor_active": 70.0,
        "counter.memory_read": 10.0, "counter.lts__t_sectors.sum": 1000.0});
    let (report, counters) = (rig.report("run.mcap"), counters());
    assert!(counters[0][1]["samples"].as_u64() <= Some(20));
    assert_eq!(json!([counters[0][1]["means"], counters[1]]), json!([means, ["short", {"samples": 0, "means": {}}]]));
    assert_eq!(json!([report["metrics"]["counter.occupancy"]["mean"], report["warnings"]]), json!([40.5, []]));
    assert_eq!(rig.scrape("counter_occupancy_ratio"), Some(0.405));
    assert_eq!(rig.scrape("counters_rate_hertz"), Some(500.0));

    output_of(&mut rig.laptop(&["export", "run.mcap", "--format", "perfetto", "--output", "run.json"]));
    let trace = std::fs::read_to_string(rig.path("run.json")).unwrap();
    assert!(trace.matches("counter.sm_active, each sample").count() > 0);
}

#[test]
fn prometheus_has_the_released_names_and_the_black_box_keeps_the_means() {
    let rig = rig_with_counters();
    std::fs::write(rig.path("fault"), "roomy").unwrap();
    let (_agent, ticket) = rig.start(&mut serve(&rig, "--counters --black-box 8MiB"));
    wait_until(|| rig.scrape("counter_sm_active_ratio").is_some());
    let names = |text: &str| -> std::collections::BTreeSet<String> {
        let lines = text.lines().map(|line| line.trim_start_matches("# TYPE "));
        lines
            .filter(|line| line.starts_with("tegralens_counter") && line.ends_with(" gauge"))
            .map(String::from)
            .collect()
    };
    assert_eq!(
        names(&rig.http("GET /metrics HTTP/1.1\r\n\r\n")),
        names(include_str!("../../data/golden/1/prometheus.txt"))
    );

    wait_until(|| {
        let pulled = rig.laptop(&["pull", &ticket, "--output", "pulled.mcap", "--force"]).output().unwrap();
        pulled.status.success() && rig.report("pulled.mcap")["metrics"]["counter.occupancy"]["mean"] == 40.5
    });
    assert!(rig.report("pulled.mcap")["lost"].as_object().unwrap().values().all(|count| count == 0));
}

#[test]
fn each_fault_is_named_and_all_else_goes_on() {
    let rig = rig_with_counters();
    for (library, fault, metrics, reason) in [
        ("libcupti.so", "", "", "is older than CUPTI 12.6"),
        ("absent.so", "", "", "Install the cuda-cupti package"),
        ("libpm.so", "chip", "", "this chip has no PM sampling"),
        ("libpm.so", "privilege", "", "only root may read the counters"),
        ("libpm.so", "busy", "", "has the counters. Stop it"),
        ("libpm.so", "", "sm__typo", "knows no metric sm__typo on GA10B"),
    ] {
        std::fs::write(rig.path("fault"), fault).unwrap();
        let mut command = serve(&rig, &format!("--counters {metrics}"));
        let (agent, ticket) = rig.start(command.env("TEGRALENS_CUPTI", rig.path(library)));
        wait_for_doctor(&rig, reason);
        Watcher::new(&ticket).wait_until(|seen| {
            let gap = seen.store.series("counters.rate").and_then(|series| series.gap.as_ref());
            gap.is_some_and(|gap| gap.detail.contains(reason)) && seen.value("gpu.load").is_some()
        });
        assert!(agent.terminate().success());
    }
}

#[test]
fn a_driver_that_is_not_ready_is_worth_another_try_only_on_a_tegra() {
    let rig = rig_with_counters();
    std::fs::write(rig.path("no-gpu"), "").unwrap();
    let _agent = rig.start(&mut serve(&rig, "--counters --sampler-is-a-unit"));
    let exit_code = || agent(&rig, "sample-counters --counters=default").output().unwrap().status.code();
    assert_eq!(exit_code(), Some(1));
    wait_for_doctor(&rig, "driver is not ready: cuInit gave error 100");
    std::fs::remove_dir_all(rig.path("root/sys/firmware")).unwrap();
    assert_eq!(exit_code(), Some(2));
}

#[test]
fn a_chip_that_cannot_sample_by_time_does_so_by_cycles() {
    let rig = rig_with_counters();
    std::fs::write(rig.path("fault"), "cycles").unwrap();
    let _agent = rig.start(&mut serve(&rig, "--counters"));
    wait_for_doctor(&rig, "working: 500 samples a second");
}

#[test]
fn an_overflow_is_counted_and_a_crashed_sampler_leaves_a_gap_and_comes_back() {
    let rig = rig_with_counters();
    std::fs::write(rig.path("fault"), "overflow").unwrap();
    let (_agent, ticket) = rig.start(&mut serve(&rig, "--counters"));
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.store.losses().counter_samples >= 90 && seen.value("counter.sm_active").is_some());

    std::fs::write(rig.path("fault"), "crash").unwrap();
    wait_for_doctor(&rig, "the sampler has crashed");
    std::fs::remove_file(rig.path("fault")).unwrap();
    wait_until(|| rig.scrape("counter_sm_active_ratio").is_none());
    wait_until(|| rig.scrape("counter_sm_active_ratio") == Some(0.9));
}

#[test]
fn a_set_of_several_passes_is_refused_as_passes_explains_it() {
    let rig = rig_with_counters();
    let explained = output_of(&mut agent(&rig, "passes occupancy sm__warps_active lts__t_sectors"));
    let output = serve(&rig, "--counters occupancy,sm__warps_active,lts__t_sectors").output().unwrap();
    let refusal = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{refusal}");
    for words in [
        "this set takes 2 passes.",
        "elapsed and sm__warps_active.sum cannot share a pass",
        "elapsed,lts__t_sectors.sum",
        "One pass: sm__warps_active.sum",
    ] {
        assert!(explained.contains(words) && refusal.contains(words), "{words}\n{explained}\n{refusal}");
    }
}

#[test]
fn counters_are_off_by_default_and_then_no_sampler_is_heard() {
    let rig = rig_with_counters();
    let (_agent, ticket) = rig.start(&mut serve(&rig, ""));
    output_of(&mut agent(&rig, "sample-counters --counters default"));
    wait_for_doctor(&rig, "off");
    let watcher = Watcher::new(&ticket);
    watcher.wait_until(|seen| seen.value("gpu.load").is_some());
    let seen = watcher.seen();
    assert!(seen.store.activity().counters().all().is_empty() && seen.store.series("counters.rate").is_none());
}
