//! Files that must keep opening: the golden ones, and the demo.

use serde_json::{Value, json};
use tegralens_link::Ticket;
use tegralens_protocol::recording::Reader;
use tegralens_protocol::{Decoder, Message};
use tegralens_tests::{Rig, asset, output_of};

use crate::ORIN;

#[test]
fn the_golden_recording_gives_the_same_report() {
    let rig = Rig::new(ORIN);
    let file = asset("golden/1/recording.mcap");
    let report = rig.report(&file);
    assert_eq!(
        report["metrics"]["gpu.load"],
        json!({"unit": "percent", "count": 3, "min": 10.0, "max": 90.4, "mean": 50.0})
    );
    assert_eq!(report["unavailable"], json!({"emc.load": "needs root: start the agent with sudo"}));
    assert_eq!(
        report["lost"],
        json!({"kernels": 12, "readings": 0, "unknown_frames": 0, "malformed_frames": 0, "damaged_bytes": 0})
    );

    let text = output_of(rig.laptop(&["report"]).arg(&file));
    let table = "GPU activity of yolo (4242)
  Share     Total     Calls      Mean       Min       Max  Name
 80.00%   1.60 ms         1   1.60 ms   1.60 ms   1.60 ms  void demo::rare<float>(float*, int)
 15.00%    300 µs       200   1.50 µs   1.00 µs   2.00 µs  frequent
  4.00%   80.0 µs         1   80.0 µs   80.0 µs   80.0 µs  [CUDA memcpy HtoD]
  1.00%   20.0 µs         1   20.0 µs   20.0 µs   20.0 µs  [CUDA memset]
";
    assert!(text.ends_with(table), "{text}");

    let clipped: Value = serde_json::from_str(&output_of(
        rig.laptop(&["report", "--json", "--from", "150ms", "--to", "0.25"]).arg(&file),
    ))
    .unwrap();
    assert_eq!(clipped["metrics"]["gpu.load"]["mean"], 90.4);
}

#[test]
fn the_golden_key_gives_the_golden_ticket() {
    let rig = Rig::new(ORIN);
    std::fs::create_dir(rig.path("state")).unwrap();
    std::fs::copy(asset("golden/1/identity"), rig.path("state/identity")).unwrap();
    let boards: Value = serde_json::from_slice(&std::fs::read(asset("golden/1/boards.json")).unwrap()).unwrap();
    let golden: Ticket = boards["boards"]["orin-01"]["ticket"].as_str().unwrap().parse().unwrap();
    let served: Ticket = rig.serve().1.parse().unwrap();
    assert_eq!((served.fingerprint, served.secret), (golden.fingerprint, golden.secret));
}

#[test]
fn the_demo_is_small_whole_and_names_no_host_or_path() {
    let file = asset("../gui/assets/demo.mcap");
    assert!(file.metadata().unwrap().len() < 2_000_000);
    let report = Rig::new(ORIN).report(&file);
    assert_eq!(
        json!([report["complete"], report["lost"]["kernels"], report["board"]["name"]]),
        json!([true, 0, "ResNet-50"])
    );
    assert!(
        report["kernels"].as_array().unwrap().iter().all(|kernel| !kernel["name"].as_str().unwrap().starts_with("_Z"))
    );

    let (mut reader, mut decoder) = (Reader::new(std::fs::File::open(file).unwrap()).unwrap(), Decoder::default());
    while let Some(frame) = reader.next_frame().unwrap() {
        let text = match decoder.decode(&frame).unwrap().message {
            Message::Activity(batch) => batch.names.concat(),
            // A gap names a file that any board has.
            Message::Readings(batch) => format!("{:?}", batch.metrics),
            Message::Board(board) if !board.boot_id.is_empty() => panic!("it has a boot id"),
            other => format!("{other:?}"),
        };
        assert!(!text.contains('/'), "{text}");
    }
}
