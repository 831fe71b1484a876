//! Pages to send, and the report's text in a terminal of any width.

use std::path::PathBuf;

use tegralens_protocol::recording::Writer;
use tegralens_protocol::{Board, Event, Events, Metric, Note, Payload, ReadingsEncoder, event, metric};
use tegralens_tests::{Rig, asset, error_of, output_of};

use super::fixture;
use crate::ORIN;

fn demo() -> PathBuf {
    asset("../gui/assets/demo.mcap")
}

fn page(rig: &Rig, file: impl AsRef<std::ffi::OsStr>, flags: &[&str]) -> String {
    output_of(rig.laptop(&["export", "--format", "html", "--output", "-"]).arg(file).args(flags))
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("{part} is not next in {text}")).1);
}

#[test]
fn a_page_has_the_verdict_then_each_finding_with_its_chart_then_the_tables() {
    let rig = Rig::new(ORIN);
    let finding = ["<article", "<svg", "<b>Next</b>", "<details><summary>Evidence"];
    let tables =
        ["<h2>Frames of", "<h2>Layers of", "layer4", "<h2>Memory by process", "s settings</h2>", "NVIDIA H100"];
    let whole = page(&rig, demo(), &[]);
    assert_in_order(&whole, &[&["<h1>map_update (656) took the GPU"][..], &finding, &finding, &tables].concat());

    let healthy = page(&rig, demo(), &["--from", "07:21:28", "--to", "07:21:30"]);
    assert!(healthy.contains("<h1>No problem was found</h1>") && !healthy.contains("<article"), "{healthy}");
    assert!(page(&rig, fixture("requests/llama_cpp-graphs"), &[]).contains("requests to"));
}

#[test]
fn a_page_of_countless_hostile_findings_is_small_and_its_names_are_text() {
    const HOSTILE: &str = "</title><script src=//x>'\"`<img src=x onerror=alert(1)>`\u{1b}[2J\u{202e}";
    let (rig, name) = (Rig::new(ORIN), HOSTILE.repeat(3));
    let mut writer = Writer::new(std::fs::File::create(rig.path("a.mcap")).unwrap()).unwrap();
    writer
        .write(&Board { name: name.clone(), model: Some(name.clone()), ..Board::default() }.to_frame(0).unwrap())
        .unwrap();
    let (mut encoder, mut random) = (ReadingsEncoder::default(), fastrand::Rng::with_seed(1));
    for second in 1..6000_u64 {
        let time_ns = second * 1_000_000_000;
        for name in [metric::MEMORY_USED, metric::GPU_LOAD] {
            encoder.push(time_ns, &Metric::new(name, metric::BYTES), Ok(random.i64(0..100)));
        }
        writer.write(&encoder.finish().unwrap().unwrap()).unwrap();
        let kind = [event::OOM_KILL, event::GPU_FAULT, event::ALLOCATION_FAILED][second as usize % 3];
        let event = Event { process: Some((second as u32, name.clone())), ..Event::new(kind, &"<".repeat(900)) };
        writer.write(&Events(vec![event]).to_frame(time_ns).unwrap()).unwrap();
        if second < 1000 {
            writer.write(&Note { run_id: 0, text: "\"".repeat(2000) }.to_frame(time_ns).unwrap()).unwrap();
        }
    }
    writer.finish().unwrap();

    let page = page(&rig, "a.mcap", &[]);
    assert!(page.len() < 2 << 20 && page.ends_with("</html>\n"), "{}", page.len());
    assert_eq!(page.matches("<article").count(), 60);
    assert!(page.contains("&lt;script") && page.contains("more of those kinds"));
    assert!(["<script", "<img", "\u{1b}", "\u{202e}"].iter().all(|hostile| !page.contains(hostile)));
    let text = output_of(rig.laptop(&["report", "a.mcap", "--evidence"]).env("COLUMNS", "80"));
    assert!(text.lines().all(|line| line.chars().count() <= 80) && !text.contains('\u{1b}'));
}

#[test]
fn compare_writes_a_page_also_when_its_gate_fails() {
    let rig = Rig::new(ORIN);
    let compare = || {
        let mut compare = rig.laptop(&["compare", "--fail-over", "5%", "--output", "change.html"]);
        compare.args([fixture("layers/tensorrt"), fixture("layers/tensorrt_slower")]);
        compare
    };
    assert_eq!(compare().output().unwrap().status.code(), Some(3));
    let page = std::fs::read_to_string(rig.path("change.html")).unwrap();
    assert_in_order(
        &page,
        &["tensorrt_slower.mcap against tensorrt.mcap", "<h1>Failed", "REGRESSION", "Conv_2 + Relu_3"],
    );
    assert!(!page.contains("fixtures") && error_of(&mut compare()).contains("--force"));
}

#[test]
fn no_line_of_a_report_is_wider_than_the_terminal() {
    let rig = Rig::new(ORIN);
    for (file, columns) in
        [(demo(), 80), (fixture("jax"), 60), (fixture("requests/llama_cpp-graphs"), 100), (fixture("counters"), 30)]
    {
        let text = output_of(rig.laptop(&["report", "--evidence"]).arg(&file).env("COLUMNS", columns.to_string()));
        let widest = text.lines().map(|line| line.chars().count()).max().unwrap();
        assert!((columns - 10..=columns).contains(&widest), "{widest} in {text}");
    }
}

#[test]
fn no_advice_names_a_way_of_tracing_that_is_already_on() {
    let rig = Rig::new(ORIN);
    let files = std::fs::read_dir(asset("data/fixtures/cpu")).unwrap().map(|entry| entry.unwrap().path());
    let files = files
        .filter(|path| path.extension().is_some_and(|it| it == "mcap"))
        .chain([fixture("stall"), fixture("memory")]);
    let mut advised = 0;
    for report in files.map(|file| rig.report(file)) {
        let modes = report["programs"][0]["modes"].as_array().unwrap().iter();
        let mut on: Vec<_> = modes.map(|mode| format!("`{}`", mode.as_str().unwrap())).collect();
        on.extend(report["cpu"][0].is_object().then(|| "--cpu".to_owned()));
        for advice in report["findings"].as_array().unwrap().iter().map(|finding| finding["advice"].as_str().unwrap()) {
            assert!(on.iter().all(|switch| !advice.contains(switch)), "{on:?}: {advice}");
            advised += usize::from(advice.contains("--cpu"));
        }
    }
    assert!(advised > 0, "it is advised where it is off");
}
