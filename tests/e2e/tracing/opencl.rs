//! The probe as a layer, with a stand-in for OpenCL. `tests/system/tracing/opencl.sh` has the real one.

use super::*;

fn report_of(arguments: &str, variables: &[(&str, &str)]) -> Value {
    let rig = rig_with_program();
    rig.compile("opencl_program.c", "opencl", &["-L.", "-lcupti", "-ldl"]);
    output_of(run(&rig, &format!("--output run.mcap -- ./opencl {arguments}")).envs(variables.iter().copied()));
    rig.report("run.mcap")
}

#[track_caller]
fn assert_counted_once(report: &Value) {
    for name in ["no_event", "at_once", "late", "never"] {
        let rows = report["kernels"].as_array().unwrap().iter().filter(|row| row["name"] == name);
        assert_eq!(columns(&rows.cloned().collect(), &["count", "total_ns"]), json!([[500, 100_000]]), "{name}");
    }
}

#[test]
fn the_trace_is_whole_whenever_events_are_released_and_what_never_ends_is_counted() {
    let report = report_of("", &[]);
    assert_counted_once(&report);
    assert_eq!(report["kernels"][0]["launch"], json!({"global_size": [640, 480, 1], "local_size": [16, 8, 1]}));
    assert_eq!(columns(&report["transfers"], &["name", "bytes"]), json!([["[OpenCL memcpy HtoD]", 4096]]));
    assert_eq!(report["lost"]["kernels"], 1);
    assert!(report["duration_s"].as_f64().unwrap() < 3600.0);
}

#[test]
fn a_kernel_that_runs_on_cuda_counts_once_with_cupti_or_without() {
    let with_cupti = report_of("on_cuda", &[]);
    assert_counted_once(&with_cupti);
    assert!(with_cupti["kernels"][0]["launch"]["grid"].is_array());

    let without = report_of("on_cuda", &[("MOCK_CUPTI_REFUSAL", "35")]);
    assert_counted_once(&without);
    assert!(without["programs"][0]["notes"].to_string().contains("OpenCL is traced, but CUDA is not"));
}

#[test]
fn run_and_doctor_name_a_loader_that_takes_no_layers_and_other_layers_stay() {
    let rig = rig_with_program();
    rig.set("etc/OpenCL/vendors/pocl.icd", "libpocl.so");
    std::fs::write(rig.path("libOpenCL.so.1"), "an old loader").unwrap();
    let output = rig.agent(&["run", "--trace", "off", "--", "true"]).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("libOpenCL.so.1 has no layer support"));
    assert!(output_of(&mut rig.agent(&["doctor"])).contains("OpenCL tracing         no layer support"));

    std::fs::write(rig.path("libOpenCL.so.1"), "one that reads OPENCL_LAYERS").unwrap();
    assert!(output_of(&mut rig.agent(&["doctor"])).contains("OpenCL tracing         working"));
    let layers = output_of(run(&rig, "-- printenv OPENCL_LAYERS").env("OPENCL_LAYERS", "/mine.so"));
    assert!(layers.ends_with("/libtegralens_probe.so:/mine.so\n"), "{layers}");
}
