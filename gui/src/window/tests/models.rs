//! Layers and requests.

use std::io::Write;

use tegralens_protocol::{Kind, Payload, ProbeStatus};

use super::*;

#[test]
fn the_tree_of_layers_folds_follows_the_selection_and_has_its_lanes() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/layers/tensorrt_graph.mcap", directory.path());
    window.wait_for("Reformatting takes 6.04 ms");
    assert!(["Layers, stream", "Layers, level 2", "/MatMul_myl0_1", "42.1 ms"].iter().all(|text| window.shows(text)));
    window.click("− {ForeignNode[/MatMul.../Softmax]}");
    assert!(window.shows("GPU time of all 60 runs"));
    window.click("− {ForeignNode[/MatMul.../Softmax]}");
    assert!(!window.shows("/MatMul_myl0_1") && window.shows("(no layer)"));

    window.select(0.4, 0.6);
    window.wait_for("Percentiles are kept only for all data");
    assert!(window.shows("Conv_2 + Relu_3") && !window.shows("42.1 ms"));
}

#[test]
fn a_live_window_has_llama_cpps_requests_and_a_click_opens_one() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let mut window = Window::on(Source::Board(agent.ticket()), directory.path());
    let _agent = agent.spawn().unwrap();
    window.wait_for("Timeline");
    let mut probe = std::os::unix::net::UnixStream::connect(directory.path().join("agent/run/probe.sock")).unwrap();
    probe.write_all(ProbeStatus::default().to_frame(1).unwrap().as_bytes()).unwrap();
    let recorded = frames_of(&copy_of("fixtures/requests/llama_cpp-graphs.mcap", directory.path()));
    recorded.iter().filter(|it| it.kind() == Kind::ACTIVITY).for_each(|it| probe.write_all(it.as_bytes()).unwrap());

    window.wait_for("200 tokens, at ");
    assert!(["Track Tokens per second", "Tokens", "20 tokens", "30 tokens"].iter().all(|text| window.shows(text)));
    window.click("30 tokens");
    window.wait_for("A request to");
    assert!(window.shows("30 tokens, at "));
}

#[test]
fn a_click_on_the_track_of_tokens_opens_that_request() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::on_copy_of("fixtures/loops/llama-cpp.mcap", directory.path());
    window.wait_for("Tokens, mean 390.8 /s");
    let at = window.beside("Track Tokens per second", 4.3 / 9.4);
    window.drag(at, at);
    window.wait_for("300 tokens, at 369.1 a second");
}
