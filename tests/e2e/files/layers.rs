//! Layers in real programs on a real GPU. But for `graphed`, which is a ResNet-50 in PyTorch, they are scenes of
//! `gpu/workloads/layers.cu`, whose kernels spin for known times.

use serde_json::{Value, json};
use tegralens_tests::{Rig, error_of, output_of};

use super::{findings, fixture};
use crate::ORIN;

const ENGINE: [(&str, u64); 6] = [
    ("{ForeignNode[/MatMul.../Softmax]}", 700),
    ("{ForeignNode[/MatMul.../Softmax]} › /MatMul_myl0_1", 500),
    ("{ForeignNode[/MatMul.../Softmax]} › __myl_MaxSubExp_myl0_2", 200),
    ("Conv_2 + Relu_3", 400),
    ("Conv_0 + Relu_1", 300),
    ("Reformatting CopyNode for Input Tensor 0 to Conv_0 + Relu_1", 100),
];

fn report(name: &str) -> Value {
    Rig::new(ORIN).report(fixture(&format!("layers/{name}")))
}

fn rows<'a>(report: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    report[key].as_array().unwrap().iter()
}

fn sum<'a>(rows: impl Iterator<Item = &'a Value>, key: &str) -> u64 {
    rows.map(|row| row[key].as_u64().unwrap()).sum()
}

/// Returns each layer's path, its runs, and one of its times to the nearest 50 µs.
fn layers(report: &Value, key: &str) -> Vec<(String, u64, u64)> {
    let layer = |row: &Value| {
        let time_us = (row[key].as_u64().unwrap() + 25_000) / 50_000 * 50;
        (row["path"].as_str().unwrap().to_owned(), row["count"].as_u64().unwrap(), time_us)
    };
    rows(report, "layers").filter(|row| row["name"] != "(no layer)").map(layer).collect()
}

#[track_caller]
fn assert_adds_up(report: &Value) {
    let gpu_ns = sum(rows(report, "kernels").chain(rows(report, "transfers")), "total_ns");
    assert_eq!(sum(rows(report, "layers").filter(|row| row["depth"] == 0), "gpu_ns"), gpu_ns);
    assert_eq!(sum(rows(report, "layers"), "own_ns"), gpu_ns);
}

#[test]
fn a_captured_resnet_has_its_ten_layers_200_times() {
    let report = report("graphed");
    let mut names: Vec<_> =
        layers(&report, "p50_ns").into_iter().map(|(name, count, _)| format!("{name} {count}")).collect();
    names.sort();
    let expected = ["avgpool", "bn1", "conv1", "fc", "layer1", "layer2", "layer3", "layer4", "maxpool", "relu"];
    assert_eq!(names, expected.map(|name| format!("{name} 200")));
    assert_adds_up(&report);
}

#[test]
fn tensorrts_layers_are_the_same_eagerly_and_in_a_graph() {
    for name in ["tensorrt", "tensorrt_graph"] {
        let report = report(name);
        for key in ["p50_ns", "p99_ns", "per_frame_ns"] {
            assert_eq!(
                layers(&report, key),
                ENGINE.map(|(path, time_us)| (path.to_owned(), 60, time_us)),
                "{name} {key}"
            );
        }
        assert_adds_up(&report);
        let [conv, reformat, rest] = [3, 5, 6].map(|index| &report["layers"][index]);
        assert_eq!(report["layers"][4]["kernels"], json!(["compute(int)", "activate(int)"]));
        assert_eq!([&reformat["reformat_ns"], &rest["copy_ns"]], [&reformat["gpu_ns"], &rest["gpu_ns"]]);
        assert_eq!(conv["reformat_ns"], 0);
    }
}

#[test]
fn deepstream_and_isaac_lose_their_numbers_and_a_batch_that_ends_on_another_thread_has_its_kernels() {
    let batch = "GstNvInfer: UID=1:buffer_process batch_num=#";
    let input = format!("{batch} › GstNvInfer: UID=1:queueInput batch_num=#");
    let mut expected = vec![(batch.to_owned(), 1650), (input.clone(), 1500)];
    expected.extend(ENGINE.map(|(path, time_us)| (format!("{input} › {path}"), time_us)));
    expected.push((format!("{batch} › GstNvInfer: UID=1:convert_buf batch_num=#"), 150));
    expected.push(("[rectify] NitrosSubscriber::subscriberCallback(/camera0/image, t=#)".to_owned(), 250));
    expected.push(("onscreendisplay_(Frame=#)".to_owned(), 50));
    let expected: Vec<_> = expected.into_iter().map(|(path, time_us)| (path, 40, time_us)).collect();
    for name in ["deepstream", "deepstream_graph"] {
        assert_eq!(layers(&report(name), "per_frame_ns"), expected, "{name}");
    }
    let report = report("deepstream");
    assert!(rows(&report, "ranges").all(|row| row["count"] == 40));
    assert_eq!(json!([report["ranges"][0]["name"], report["ranges"][0]["gpu_count"]]), json!([batch, 40]));
}

#[test]
fn labels_follow_clones_child_graphs_and_updates() {
    let layers = layers(&report("derived_graphs"), "p99_ns");
    assert_eq!(layers.len(), 8);
    // Each name ends in how many tens of times the layer ran, and for how long.
    for (name, count, time_us) in layers {
        assert!(name.ends_with(&format!(" {}x{time_us}", count / 10)), "{name} ran {count} times for {time_us} µs");
    }
}

#[test]
fn a_slow_frame_and_a_comparison_name_the_layer_that_grew() {
    let slow = &findings(&report("tensorrt_hitch"), "slow_frame")[0];
    assert!(slow["summary"].as_str().unwrap().contains("the layer Conv_2 + Relu_3 with 30.4 ms instead of 401 µs"));
    assert_eq!(findings(&report("tensorrt"), "slow_frame"), [] as [Value; 0]);

    let rig = Rig::new(ORIN);
    let compare = |after: &str, flags: &[&str]| {
        output_of(rig.laptop(&["compare"]).args(["layers/tensorrt", after].map(fixture)).args(flags))
    };
    let first = &serde_json::from_str::<Value>(&compare("layers/tensorrt_slower", &["--json"])).unwrap()["layers"][0];
    assert_eq!((&first["name"], first["change_percent"].as_f64().unwrap().round()), (&json!("Conv_2 + Relu_3"), 75.0));
    assert!(compare("layers/tensorrt_slower", &[]).contains("Layers of"));
    assert!(!compare("layers/tensorrt", &[]).contains("Layers of"));
}

#[test]
fn exports_have_the_layers_of_their_span_and_the_names_of_threads() {
    let rig = Rig::new(ORIN);
    let export = |name: &str, flags: &str| {
        let mut command = rig.laptop(&["export", "--output", "-"]);
        command.arg(fixture(name)).args(flags.split(' '));
        command
    };
    let table = output_of(&mut export("layers/tensorrt", "--format csv --table layers --from 0.5s --to 1s"));
    let part =
        output_of(rig.laptop(&["report", "--json", "--from", "0.5s", "--to", "1s"]).arg(fixture("layers/tensorrt")));
    let conv = &serde_json::from_str::<Value>(&part).unwrap()["layers"][3];
    assert_eq!(conv["count"], 25);
    assert!(table.contains(&format!(",0,Conv_2 + Relu_3,Conv_2 + Relu_3,25,{},", conv["gpu_ns"])), "{table}");

    let kernels = output_of(&mut export("layers/tensorrt_graph", "--format csv --table kernels"));
    assert_eq!(kernels.matches(",Conv_0 + Relu_1,").count(), 120);
    let trace = output_of(&mut export("layers/deepstream", "--format perfetto"));
    assert!(
        ["Ranges of primary-inference (", "Ranges of queue0:src (", "batch_num=17\""]
            .iter()
            .all(|it| trace.contains(it))
    );
    assert!(error_of(&mut export("graphs", "--format csv --table layers")).contains("it holds no layers"));
}
