//! Exports, checked against the report of the same file.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use tegralens_common::range_names::fold;
use tegralens_protocol::recording::Writer;
use tegralens_protocol::{
    ActivityEncoder, Launch, Log, Operation, Payload, Position, ProbeStatus, Queue, Source, Work,
};
use tegralens_tests::{Rig, asset, error_of, output_of};

use crate::ORIN;

const KERNELS: [&str; 4] = ["--format", "csv", "--table", "kernels"];

fn export(rig: &Rig, file: &Path, flags: &[&str]) -> String {
    output_of(rig.laptop(&["export", "--output", "out", "--force"]).arg(file).args(flags));
    std::fs::read_to_string(rig.path("out")).unwrap()
}

fn rows(csv: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn events(trace: &str, phase: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(trace).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

#[test]
fn the_golden_metrics_are_a_table_with_empty_cells_for_what_was_not_read() {
    let (rig, file) = (Rig::new(ORIN), asset("data/golden/1/recording.mcap"));
    let expected = "time_s,wall_clock,gpu.load,at\n\
                    0.100000000,2023-11-14 22:13:20.100,10,2023-11-14T22:13:20.100000+00:00\n\
                    0.200000000,2023-11-14 22:13:20.200,90.4,2023-11-14T22:13:20.200000+00:00\n\
                    0.300000000,2023-11-14 22:13:20.300,49.6,2023-11-14T22:13:20.300000+00:00\n";
    assert_eq!(export(&rig, &file, &["--format", "csv"]), expected);

    let table =
        rows(&export(&rig, &asset("data/tegrastats/orin.log"), &["--format", "csv", "--from", "0.4", "--to", "1s"]));
    let cells = |name: &str| table.iter().map(|row| row[name].as_str()).collect::<Vec<_>>();
    assert_eq!(
        (cells("wall_clock"), cells("engine.nvenc.clock")),
        (vec!["2025-03-04 10:00:00.500", "2025-03-04 10:00:01.000"], vec!["115000000", ""])
    );
    let error =
        error_of(rig.laptop(&["export", "-o", "none.csv"]).arg(asset("data/tegrastats/orin.log")).args(KERNELS));
    assert!(error.contains("no kernels") && !rig.path("none.csv").exists());
}

#[test]
fn a_span_of_a_real_recording_has_what_its_report_has() {
    let (rig, file, span) = (Rig::new(ORIN), asset("data/fixtures/resnet50.mcap"), ["--from", "9s", "--to", "10.5s"]);
    let report: Value =
        serde_json::from_str(&output_of(rig.laptop(&["report", "--json"]).arg(&file).args(span))).unwrap();
    let mut expected = BTreeMap::new();
    for row in ["kernels", "transfers", "ranges"].into_iter().flat_map(|list| report[list].as_array().unwrap()) {
        expected.insert(
            row["name"].as_str().unwrap().to_owned(),
            ["count", "total_ns"].map(|key| row[key].as_u64().unwrap()),
        );
    }
    let mut found = BTreeMap::<String, [u64; 2]>::new();
    for row in rows(&export(&rig, &file, &[&KERNELS[..], &span].concat())) {
        // A single range keeps its number.
        let name = if row["kind"] == "range" { fold(&row["full_name"]).name.into() } else { row["full_name"].clone() };
        let sums = found.entry(name).or_default();
        *sums = [sums[0] + row["count"].parse::<u64>().unwrap(), sums[1] + row["total_ns"].parse::<u64>().unwrap()];
    }
    assert!(found.len() > 10 && found == expected);

    let table = rows(&export(&rig, &file, &[&["--format", "csv"][..], &span].concat()));
    for (name, metric) in report["metrics"].as_object().unwrap() {
        assert_eq!(metric["count"], table.iter().filter(|row| !row[name].is_empty()).count(), "{name}");
    }

    let trace = export(&rig, &file, &[&["--format", "perfetto"][..], &span].concat());
    let nanoseconds = |event: &Value, key| (1000.0 * event[key].as_f64().unwrap()).round() as u64;
    let mut slices: Vec<_> = events(&trace, "X")
        .iter()
        .map(|it| (it["tid"].as_u64(), nanoseconds(it, "ts"), nanoseconds(it, "dur")))
        .collect();
    assert_eq!(
        [slices.len() as u64, slices.iter().map(|slice| slice.2).sum()],
        [0, 1].map(|at| expected.values().map(|it| it[at]).sum::<u64>())
    );
    assert!(
        events(&trace, "C")
            .iter()
            .any(|counter| counter["name"] == "gpu.load" && counter["args"]["percent"].is_number())
    );
    // Perfetto drops a slice that overlaps another without nesting.
    slices.sort_by_key(|&(track, start_ns, duration_ns)| (track, start_ns, std::cmp::Reverse(duration_ns)));
    for track in slices.chunk_by(|one, next| one.0 == next.0) {
        let mut open_ends_ns = Vec::new();
        for &(_, start_ns, duration_ns) in track {
            open_ends_ns.retain(|&end_ns| end_ns > start_ns);
            assert!(open_ends_ns.iter().all(|&end_ns| start_ns + duration_ns <= end_ns));
            open_ends_ns.push(start_ns + duration_ns);
        }
    }
}

#[test]
fn hostile_names_stay_text_and_overlapping_kernels_get_a_track_each() {
    const NAME: &str = "=cmd|'/c calc'!A1,\"}\n\u{1b}[2J";

    let (rig, mut encoder) = (Rig::new(ORIN), ActivityEncoder::default());
    let work = Work::Kernel { name: encoder.name(NAME), launch: Launch::default() };
    for start_ns in [1000, 1500] {
        encoder.push(&Operation { queue: Queue::default(), graph: 0, work }, start_ns, start_ns + 1000, 0);
    }
    let source =
        Source { pid: 7, status: ProbeStatus { program: "@SUM(1)".into(), ..Default::default() }, ended: false };
    let mut writer = Writer::new(std::fs::File::create(rig.path("hostile.mcap")).unwrap()).unwrap();
    for frame in [source.to_frame(1).unwrap(), encoder.finish(3000).unwrap().unwrap()] {
        writer.write(&frame.stamped(Log::Activity, 1, Position::default())).unwrap();
    }
    writer.finish().unwrap();

    let table = rows(&export(&rig, &rig.path("hostile.mcap"), &KERNELS));
    assert_eq!(
        (table.len(), &*table[0]["program"], &*table[0]["full_name"]),
        (2, "'@SUM(1)", r#"'=cmd|'/c calc'!A1,"}\n\u{1b}[2J"#)
    );
    let slices = events(&export(&rig, &rig.path("hostile.mcap"), &["--format", "perfetto"]), "X");
    assert!(slices[0]["tid"] != slices[1]["tid"]);
    assert!([&slices[0]["name"], &slices[0]["args"]["full_name"]].contains(&&json!(NAME)));
}
