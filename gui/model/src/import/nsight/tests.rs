use std::path::Path;

use rusqlite::Connection;
use serde_json::json;

use crate::import::tests::{gzipped, input_of, report_of, rows, store_of};
use crate::import::{Context, Input};

const EXPORT: &str = include_str!("../../../../../tests/data/cases/nsight-export.sql");

fn write(path: &Path, sql: &str) {
    Connection::open(path).unwrap().execute_batch(&format!("BEGIN; {sql}; COMMIT")).unwrap();
}

fn database(sql: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    write(&directory.path().join("export"), sql);
    std::fs::read(directory.path().join("export")).unwrap()
}

#[test]
fn calls_are_joined_within_their_process_and_ranges_get_their_domain() {
    let report = report_of(database(EXPORT)).unwrap();
    assert_eq!(rows(&report, "kernels", &["pid", "name", "count", "total_ns"]), ["5 conv() 1 11", "6 conv() 2 66"]);
    assert_eq!(rows(&report, "transfers", &["name", "bytes"]), ["[CUDA memcpy DtoH] 5000000000"]);
    assert_eq!(rows(&report, "calls", &["pid", "name"]), ["5 cudaLaunchKernel", "6 cudaLaunchKernel"]);
    assert_eq!(rows(&report, "ranges", &["pid", "name"]), ["5 TensorRT:Conv_0", "6 aten::add"]);
    let layers = ["5 (no layer) 1", "5 run 11", "5 run › Conv_0 11", "6 (no layer) 22", "6 aten::add 44"];
    assert_eq!(rows(&report, "layers", &["pid", "path", "gpu_ns"]), layers);
    assert_eq!((&report["complete"], &report["ended_at"]), (&json!(true), &json!("2026-09-21T14:13:22+00:00")));
    assert_eq!(report_of(gzipped(database(EXPORT))).unwrap(), report);
}

#[test]
fn nothing_of_the_environment_the_arguments_or_the_output_arrives() {
    let (mut input, mut decoder, mut all) =
        (input_of(database(EXPORT)).unwrap(), tegralens_protocol::Decoder::default(), String::new());
    while let Some(frame) = input.next_frame().unwrap() {
        all += &format!("{:?}", decoder.decode(&frame).unwrap());
    }
    assert!(
        all.contains("trtexec") && all.contains("may lack events") && !all.contains("SECRET") && !all.contains("/opt")
    );
}

#[test]
fn shifted_and_normalized_exports_keep_their_time_of_day() {
    let ended_at = |rows: &str| {
        let sql =
            format!("{EXPORT} CREATE TABLE META_DATA_EXPORT (name, value); INSERT INTO META_DATA_EXPORT VALUES {rows}");
        report_of(database(&sql)).unwrap()["ended_at"].clone()
    };
    assert_eq!(ended_at("('EXPORT_CONFIG_TIME_SHIFT', '1000000000')"), "2026-09-21T14:13:21+00:00");
    let normalized = "('EXPORT_PARAM_TIME_NORMALIZE', 'true'), ('EXPORT_PARAM_TIME_SHIFT', '-1700000000000000000')";
    assert_eq!(ended_at(normalized), "2023-11-14T22:13:22+00:00");
}

#[test]
fn a_file_is_left_as_it_is_and_nothing_in_it_is_run() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("a?b #1%.sqlite");
    let endless = "WITH RECURSIVE more(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM more) SELECT * FROM more";
    let computed = "CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (start, end AS (start + 1))";
    write(&path, &format!("{EXPORT} CREATE VIEW CUPTI_ACTIVITY_KIND_MEMSET AS {endless}; {computed}"));
    Connection::open(&path)
        .unwrap()
        .execute_batch("INSERT INTO CUPTI_ACTIVITY_KIND_GRAPH_TRACE VALUES (5); PRAGMA journal_mode = WAL")
        .unwrap();
    let before = std::fs::read(&path).unwrap();

    let context = Context { path: Some(path.clone()), ..Context::default() };
    let store = store_of(Input::new(std::fs::File::open(&path).unwrap(), context).unwrap()).unwrap();
    assert_eq!(store.activity().gpu_work(false).count, 4);
    assert!(store.loss_notices()[0].ends_with("dropped: 1."));
    assert!(std::fs::read(&path).unwrap() == before && directory.path().read_dir().unwrap().count() == 1);
}

#[test]
fn a_cut_file_gives_its_whole_pages_and_is_not_complete() {
    let many = "WITH RECURSIVE more(row) AS (SELECT 1 UNION ALL SELECT row + 1 FROM more WHERE row < 2000)
        INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL SELECT 3000000000 + 1000 * row, 3000000100 + 1000 * row, 7, 0, 7 << 24, 1 FROM more";
    let (whole, mut most) = (database(&format!("{EXPORT} {many}")), 0);
    for length in (16..whole.len()).step_by(1531) {
        match report_of(&whole[..length]) {
            Ok(report) => {
                assert_eq!(report["complete"], false);
                let own = report["kernels"].as_array().unwrap().iter().find(|row| row["pid"] == 7);
                let [count, total_ns] =
                    ["count", "total_ns"].map(|key| own.map_or(0, |row| row[key].as_u64().unwrap()));
                assert!(count >= most && total_ns == 100 * count);
                most = count;
            }
            Err(error) => assert!(error.contains("again"), "{error}"),
        }
    }
    assert!(most > 1700, "{most}");
}

#[test]
fn other_databases_and_a_report_that_is_not_exported_are_refused_with_the_fix() {
    assert!(
        report_of(database("CREATE TABLE topics (id)")).unwrap_err().contains("not one that Nsight Systems exported")
    );
    assert!(report_of(database("CREATE TABLE StringIds (id)")).unwrap_err().contains("--trace cuda,nvtx"));
    let error = report_of("NVIDIA Tegra Profiler Report 36398880.").unwrap_err();
    assert!(error.ends_with("nsys export --type sqlite --output REPORT.sqlite REPORT.nsys-rep"));
}
