use std::io::{Read, Write};

use tegralens_link::{Identity, Ticket};
use tegralens_protocol::{Counters, FrameSplitter, Gap, GapCause, Payload, ProbeStatus, SetTracing, TraceMode};

use super::*;

fn paste_and_connect(window: &mut Window, text: &str) {
    window.0.run_steps(2);
    window.0.event(egui::Event::Paste(text.to_owned()));
    window.click("Connect");
}

fn wait_for_more_data(window: &mut Window, length_ns: i64) {
    let newest_ns = |window: &Window| *window.store(Store::span_ns).unwrap().end();
    let until_ns = newest_ns(window) + length_ns;
    window.wait_until("more data", |window| newest_ns(window) > until_ns);
}

#[test]
fn paste_a_ticket_pause_record_with_a_note_and_reopen() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let ticket = agent.ticket().reveal();
    let agent = agent.spawn().unwrap();
    let mut window = Window::new(directory.path());

    paste_and_connect(&mut window, &ticket[..60]);
    window.wait_for("The ticket is cut short");
    paste_and_connect(&mut window, &ticket[60..]);
    window.wait_for("tegralens-agent run -- COMMAND");

    window.click("Show all");
    window.click("Pause");
    let paused_ns = window.range_ns();
    wait_for_more_data(&mut window, 200_000_000);
    assert!(window.range_ns() == paused_ns && window.shows("Live, view paused"));
    window.press(Key::Space);
    assert!(window.range_ns().end() > paused_ns.end() && window.shows("Pause"));

    window.click("Record");
    let path = window.view().session.recording.as_ref().unwrap().path.clone();
    window.wait_until("the file", |_| path.metadata().is_ok_and(|file| file.len() > 0));
    wait_for_more_data(&mut window, 300_000_000);
    window.pin_a_note("the lid came off");
    wait_for_more_data(&mut window, 300_000_000);
    window.click("Stop recording");
    window.wait_for("Saved ");

    drop(agent);
    window.wait_for("The agent was stopped");
    assert!(window.shows("Reconnecting…"));
    window.click("Open…");
    assert!(window.shows("install xdg-desktop-portal-gtk or zenity"));
    window.0.key_press_modifiers(egui::Modifiers::COMMAND, Key::A);
    window.write(path.to_str().unwrap());
    window.press(Key::Enter);
    window.wait_for("Recorded");
    window.click("Events");
    assert!(window.shows("Note: the lid came off") && !window.shows("has no end"));
}

#[test]
fn a_span_that_was_never_recorded_is_saved_after_the_fact() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let mut window = Window::on(Source::Board(agent.ticket()), directory.path());
    let _agent = agent.spawn().unwrap();
    window.wait_for("Timeline");
    wait_for_more_data(&mut window, 1_000_000_000);
    window.click("Show all");
    let span_ns = window.select(0.3, 0.7);
    let mean = window.store(|it| it.series("memory.used").unwrap().mean_within(span_ns.clone()));

    window.click("Save a recording…");
    window.click("Save here");
    window.wait_for("Saved ");
    window.click("Open it");
    window.wait_for("Recorded");
    assert_eq!(window.store(Store::span_ns), Some(span_ns.clone()));
    let saved_mean = window.store(|it| it.series("memory.used").unwrap().mean_within(span_ns.clone()));
    assert_eq!(saved_mean.map(f64::round), mean.map(f64::round));
}

#[test]
fn boards_have_tiles_and_open_again_until_they_are_closed() {
    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (agents, directory) = (directories.each_ref().map(|it| agent(it.path())), directories[0].path());
    let mut window = Window::new(directory);
    for agent in [&agents[0], &agents[1], &agents[0]] {
        window.0.state_mut().open(Source::Board(agent.ticket())).unwrap();
    }
    let _agents = agents.map(|agent| agent.spawn().unwrap());
    let are_live = |count| {
        move |window: &Window| {
            window.0.state().settings_saver.settings.open_boards.len() == count && window.shows("Timeline")
        }
    };
    window.wait_until("both", are_live(2));
    let names = window.0.state().settings_saver.settings.open_boards.clone();
    drop(window);

    let mut window = Window::new(directory);
    names
        .iter()
        .for_each(|name| window.wait_until(name, |window| window.0.query_by_label(&format!("Show {name}")).is_some()));
    window.click(&format!("Close {}", names[0]));
    assert!(window.0.query_by_label(&format!("Open {}", names[0])).is_some());
    drop(window);
    assert_eq!(Window::new(directory).0.state().views.len(), 1);
}

#[test]
fn a_refused_ticket_and_a_board_that_does_not_answer_each_say_what_to_do() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let stranger = Ticket::new(agent.ticket().address().to_owned(), &Identity::generate().unwrap());
    let _agent = agent.spawn().unwrap();
    let mut window = Window::on(Source::Board(stranger), directory.path());
    window.wait_for("Refused by 127.0.0.1");
    assert!(window.shows("sudo tegralens-agent ticket"));
    window.click("Paste another ticket…");

    let silent = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let ticket = Ticket::new(silent.local_addr().unwrap().to_string(), &Identity::generate().unwrap());
    paste_and_connect(&mut window, &ticket.reveal());
    window.wait_for("Cannot reach 127.0.0.1");
    assert!(window.shows("Unreachable") && window.shows("keeps trying"));
}

#[test]
#[ignore = "it sends mDNS, so tests/system/mdns.sh runs it in a network namespace"]
fn a_board_on_this_network_is_listed_needs_its_ticket_and_is_then_one_click_away() {
    let directory = tempfile::tempdir().unwrap();
    let mut window = Window::new(directory.path());
    window.click("Look for boards on this network");
    window.wait_for("Needs its ticket");
    assert!(window.shows("orin-01") && window.shows("192.0.2.20") && !window.shows("Nano"));
    // It has only addresses that the board has left.
    paste_and_connect(&mut window, &std::env::var("TEGRALENS_ANNOUNCED_TICKET").unwrap());
    window.wait_until("its tile", |window| window.0.query_by_label("Close orin-01").is_some());

    window.click("Close orin-01");
    window.click("Look for boards on this network");
    window.wait_until("its button", |window| window.0.query_by_label("Watch").is_some());
    window.click("Watch");
    window.wait_for("Live");
}

#[test]
fn the_top_bar_switches_a_live_probe() {
    let directory = tempfile::tempdir().unwrap();
    let agent = agent(directory.path());
    let mut window = Window::on(Source::Board(agent.ticket()), directory.path());
    let _agent = agent.spawn().unwrap();
    let mut probe = std::os::unix::net::UnixStream::connect(directory.path().join("agent/run/probe.sock")).unwrap();
    probe.write_all(ProbeStatus::default().to_frame(1).unwrap().as_bytes()).unwrap();
    window.wait_for("which records no kernels");
    window.0.get_all_by_role(Role::ComboBox).next().unwrap().click();
    window.0.run_steps(3);
    window.click(&format!("sampled: {}", TraceMode::Sampled.description()));

    let (mut splitter, mut bytes) = (FrameSplitter::default(), [0; 256]);
    probe.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
    let length = probe.read(&mut bytes).unwrap();
    splitter.push(&bytes[..length]);
    assert_eq!(SetTracing::from_frame(&splitter.pop().unwrap().unwrap()).unwrap().tracing.mode, TraceMode::Sampled);
}

#[test]
fn a_sampler_that_gives_up_is_a_notice_with_its_reason() {
    let directory = tempfile::tempdir().unwrap();
    let directories = Directories { state_directory: Some(directory.path().join("agent")) };
    let agent = Agent::start(&Config { takes_counters: true, ..Config::embedded(directories) }).unwrap();
    let mut window = Window::on(Source::Board(agent.ticket()), directory.path());
    let _agent = agent.spawn().unwrap();
    let mut sampler = std::os::unix::net::UnixStream::connect(directory.path().join("agent/run/probe.sock")).unwrap();
    let problem = Some(Gap::new(GapCause::Failed, "another tool has them"));
    sampler.write_all(Counters { problem, ..Counters::default() }.to_frame(1).unwrap().as_bytes()).unwrap();
    window.wait_for("No hardware counters: another tool has them");
    assert!(window.shows("Track Memory"));
}

#[test]
fn an_incident_on_the_board_is_listed_and_opens() {
    let (rig, directory) = (tegralens_tests::Rig::new("agx-orin-r36"), tempfile::tempdir().unwrap());
    let (_agent, ticket) = rig.serve();
    let stem = rig.path("state/incidents/000005-20270102T103652Z-oom_kill");
    std::fs::create_dir(rig.path("state/incidents")).unwrap();
    for (file, extension) in [("golden/1/incident.json", "json"), ("fixtures/leak.mcap", "mcap")] {
        std::fs::copy(tegralens_tests::asset(&format!("data/{file}")), stem.with_extension(extension)).unwrap();
    }
    let mut window = Window::on(Source::Board(ticket.parse().unwrap()), directory.path());
    window.wait_for("Health: Incidents saved: 1");
    window.click("Findings");
    window.wait_for("Linux killed camera_node (4300)");
    assert!(window.shows("4 older ones have been deleted"));
    window.click("Open incident");
    window.wait_for("grew steadily");
    assert!(directory.path().join("000005-20270102T103652Z-oom_kill.mcap").exists());
}
