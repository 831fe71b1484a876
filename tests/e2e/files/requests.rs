//! Requests to real language models on a real GPU, held against what each program measured by its own clock.

use serde_json::{Value, json};
use tegralens_tests::{Rig, asset, error_of, output_of};

use super::fixture;
use crate::ORIN;

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[track_caller]
fn assert_within_3_percent(found: impl IntoIterator<Item = f64>, expected: &[f64]) {
    let found: Vec<_> = found.into_iter().collect();
    let is_near = found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 0.03);
    assert!(is_near && found.len() == expected.len(), "{found:?} is not {expected:?}");
}

fn numbers(rows: &Value, key: &str) -> Vec<f64> {
    column(rows, key).iter().filter_map(Value::as_f64).collect()
}

#[test]
fn llama_cpp_and_pytorch_have_their_five_requests() {
    let rig = Rig::new(ORIN);
    let report = rig.report(fixture("loops/llama-cpp"));
    assert_eq!(column(&report["requests"], "tokens"), [200, 120, 300, 40, 150]);
    assert_within_3_percent(numbers(&report["requests"], "tokens_per_s"), &[473.3, 423.8, 369.1, 461.8, 320.8]);
    assert_eq!(column(&report["frames"], "count"), [810]);

    let requests = &rig.report(fixture("loops/llm"))["requests"];
    assert_eq!(column(requests, "tokens"), [60, 40, 80, 20, 50]);
    let seconds = numbers(requests, "to_s").into_iter().zip(numbers(requests, "from_s")).map(|(to, from)| to - from);
    assert_within_3_percent(seconds, &[4.878, 2.218, 5.213, 0.268, 3.368]);
}

#[test]
fn each_program_has_its_tokens_or_else_its_steps_and_the_others_have_no_requests() {
    let rig = Rig::new(ORIN);
    let files = std::fs::read_dir(asset("data/fixtures/requests")).unwrap().map(|file| file.unwrap().path());
    for answer in files.filter(|path| path.extension().unwrap() == "json") {
        let right: Value = serde_json::from_slice(&std::fs::read(&answer).unwrap()).unwrap();
        let report = rig.report(answer.with_extension("mcap"));
        let (found, wanted) = (&report["requests"], &right["requests"]);
        let steps = column(wanted, "tokens");
        let tokens = if right["counts_tokens"] == true { steps.clone() } else { vec![Value::Null; steps.len()] };
        assert_eq!([column(found, "steps"), column(found, "tokens")], [steps, tokens], "{answer:?}");
        if wanted[0]["tokens_per_s"].is_number() {
            assert_within_3_percent(numbers(found, "steps_per_s"), &numbers(wanted, "tokens_per_s"));
            // The GPU does not see how the program prepares a request.
            for (ours_ns, theirs_ms) in numbers(found, "first_token_ns").iter().zip(numbers(wanted, "first_token_ms")) {
                assert!(
                    (theirs_ms - ours_ns / 1e6).abs() < 8.0 + 0.05 * theirs_ms,
                    "{answer:?}: {ours_ns} {theirs_ms}"
                );
            }
        }
        assert!(wanted[0].is_null() || !column(&report["findings"], "kind").contains(&json!("freeze")), "{answer:?}");
    }
    for name in ["loops/text_embeddings", "loops/speech_chunks", "loops/two_graphs", "loops/boxes", "layers/graphed"] {
        assert_eq!(rig.report(fixture(name))["requests"], json!([]), "{name}");
    }
}

#[test]
fn a_request_that_began_before_the_span_has_no_time_to_its_first_token() {
    let rig = Rig::new(ORIN);
    let printed = output_of(rig.laptop(&["report", "--json", "--from", "4.2s"]).arg(fixture("loops/llama-cpp")));
    let requests = &serde_json::from_str::<Value>(&printed).unwrap()["requests"];
    assert_eq!(Vec::from_iter(column(requests, "first_token_ns").iter().map(Value::is_null)), [true, false, false]);
    assert_eq!(column(requests, "tokens")[1..], [40, 150]);
}

#[test]
fn check_and_export_have_the_figures_and_steps_never_pass_for_tokens() {
    let rig = Rig::new(ORIN);
    let check = |name: &str, flags: &str| {
        let output = rig.laptop(&["check"]).arg(fixture(name)).args(flags.split(' ')).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stdout).unwrap())
    };
    let (single, batched) = ("requests/llama_cpp-graphs", "requests/llama_cpp_parallel-graphs");
    assert_eq!(check(single, "--min tokens_per_s=700 --min steps_per_s=700 --max first_token_p50=50ms").0, 0);
    assert_eq!(check(single, "--min tokens_per_s=900").0, 3);
    let (code, text) = check(batched, "--min tokens_per_s=1");
    assert!(code == 1 && text.contains("steps_per_s"), "{text}");

    let export = ["export", "--format", "csv", "--table", "requests", "--output", "-"];
    let table = output_of(rig.laptop(&export).arg(fixture(single)));
    assert_eq!(
        Vec::from_iter(table.lines().map(|line| line.split(',').nth(3).unwrap())),
        ["tokens", "60", "40", "50", "30", "20"]
    );
    assert!(error_of(rig.laptop(&export).arg(fixture("graphs"))).contains("it holds no requests"));
}
