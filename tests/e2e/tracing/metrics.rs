//! Kernels at `/metrics`.

use tegralens_tests::wait_until;

use super::*;

#[test]
fn totals_are_exact_outlast_their_program_and_have_few_series() {
    let rig = rig_with_program();
    let _agent = rig.start(&mut rig.agent(&["serve", "--listen", "127.0.0.1:0", "--prometheus", "127.0.0.1:0"]));
    let labels = r#"{program="program",kernel="known",class="work"}"#;
    for runs in [1000.0, 2000.0] {
        let mut program = Program::start(&rig, &[]);
        wait_until(|| rig.scrape(r#"traced_programs{mode="kernels"}"#) == Some(1.0));
        program.order("kernel _Z5knownv 1000 500");
        program.exit();
        wait_until(|| rig.scrape(&format!("kernel_executions_total{labels}")) == Some(runs));
        wait_until(|| rig.scrape(r#"traced_programs{mode="kernels"}"#) == Some(0.0));
    }
    assert_eq!(rig.scrape(&format!("kernel_duration_seconds_total{labels}")), Some(0.001));

    let mut program = Program::start(&rig, &[]);
    wait_until(|| rig.scrape(r#"traced_programs{mode="kernels"}"#) == Some(1.0));
    assert!((0..299).all(|number| program.order(&format!("kernel name{number} 1 500"))));
    wait_until(|| rig.scrape(r#"kernel_executions_total{program="(others)",kernel="(others)"}"#) == Some(100.0));
    assert_eq!(rig.http("GET /metrics HTTP/1.0\r\n\r\n").matches("\ntegralens_kernel_executions_total").count(), 201);
    assert_eq!(rig.scrape("kernel_records_lost_total"), Some(0.0));
}
