//! Keeps the AGX Orin tree busy: in each half minute its load rises, it heats up and throttles, and a process leaks
//! until it is killed. All values are made up.

use std::io::Write;
use std::os::unix::net::UnixStream;

use tegralens_protocol::{ActivityEncoder, Payload};

use crate::{Rig, Workload, monotonic_ns};

const TICKS_PER_ROUND: u64 = 300;
const GPU: &str = "sys/devices/platform/bus@0/17000000.gpu";

/// See the module.
pub struct BusyOrin<'a> {
    rig: &'a Rig,
    random: fastrand::Rng,
    tick: u64,
    kills: u64,
    meminfo: String,
    busy_jiffies: [u64; 12],
    degrees: f64,
    probe: Option<(UnixStream, Workload, ActivityEncoder)>,
}

impl<'a> BusyOrin<'a> {
    /// The rig's agent must run. If it `traces`, a [`Workload`] reports to that agent.
    pub fn new(rig: &'a Rig, traces: bool) -> Self {
        let probe = traces.then(|| {
            let workload = Workload::default().started("detector", monotonic_ns());
            let mut socket = UnixStream::connect(rig.path("state/run/probe.sock")).unwrap();
            socket.write_all(workload.status.to_frame(monotonic_ns()).unwrap().as_bytes()).unwrap();
            (socket, workload, ActivityEncoder::default())
        });
        let (random, meminfo) = (fastrand::Rng::with_seed(1), rig.get("proc/meminfo"));
        Self { rig, random, tick: 0, kills: 0, meminfo, busy_jiffies: [0; 12], degrees: 60.0, probe }
    }

    /// Call it ten times a second.
    pub fn step(&mut self) {
        const KILLED_AT: u64 = 255;

        let phase = (self.tick + 1) % TICKS_PER_ROUND;
        let is_heavy = (70..240).contains(&phase);
        let leaked_kib = if phase < KILLED_AT { 50_000 * phase } else { 0 };
        self.set(is_heavy, leaked_kib, if (60..KILLED_AT).contains(&phase) { 6_000_000 } else { 2_000_000 });
        if phase == KILLED_AT {
            self.log_kill(50_000 * (KILLED_AT - 1));
        }
        self.trace(if is_heavy { 24_000 } else { 3000 });
    }

    /// Sends the kernels that its program has run up to now, 200 in each frame, and changes nothing else.
    pub fn trace(&mut self, kernels_per_second: u64) {
        if let Some((socket, workload, encoder)) = &mut self.probe {
            for (frame, _) in workload.run(encoder, kernels_per_second, monotonic_ns()) {
                socket.write_all(frame.as_bytes()).unwrap();
            }
        }
    }

    /// Moves the board on by one step, with so much memory in the leaking process and on the GPU.
    pub(crate) fn set(&mut self, is_heavy: bool, leaked_kib: u64, gpu_kib: u64) {
        self.tick += 1;
        self.degrees += 0.016 * (if is_heavy { 106.0 } else { 52.0 } - self.degrees);
        let load = if is_heavy { 0.86 } else { 0.28 } + 0.12 * self.random.f64();
        self.set_load(load, self.degrees > 99.0);
        self.set_memory(leaked_kib, 100_000 + gpu_kib);
    }

    fn set_load(&mut self, load: f64, is_throttled: bool) {
        let set = |path: &str, value: f64| self.rig.set(path, &format!("{}\n", value as u64));
        set(&format!("{GPU}/load"), 1000.0 * load);
        set(&format!("{GPU}/devfreq/17000000.gpu/cur_freq"), if is_throttled || load < 0.5 { 816e6 } else { 1300.5e6 });
        set("sys/class/thermal/cooling_device5/cur_state", f64::from(is_throttled));
        set("sys/class/hwmon/hwmon1/curr1_input", if is_throttled { 900.0 } else { 1500.0 } * load);
        set("sys/class/hwmon/hwmon1/curr2_input", 150.0 + 250.0 * load * self.random.f64());
        set("sys/class/hwmon/hwmon0/pwm1", 2.5 * self.degrees.min(100.0));
        set("sys/class/hwmon/hwmon3/rpm", 40.0 * self.degrees);
        set("sys/kernel/debug/cactmon/mc_all", 2e6 * load);
        set("sys/kernel/debug/tegra-host1x/actmon/nvdec/module0/usage", 200.0 + 100.0 * self.random.f64());
        for (zone, share) in [0.93, 1.0, 0.82, 0.8, 0.78, 0.86, 0.84, 0.83, 1.0, 0.6, 0.63].into_iter().enumerate() {
            let degrees = 30.0 + share * (self.degrees - 30.0) + 0.3 * self.random.f64();
            set(&format!("sys/class/thermal/thermal_zone{zone}/temp"), 1000.0 * degrees);
        }
        let line = |name: String, busy: u64, all: u64| format!("{name} {busy} 0 0 {} 0 0 0 0 0 0\n", all - busy);
        let mut cores = String::new();
        for (core, busy) in self.busy_jiffies.iter_mut().enumerate() {
            *busy += (100.0 * load * (0.7 + 0.3 * self.random.f64())) as u64 / (1 + core as u64 / 2);
            cores += &line(format!("cpu{core}"), *busy, 100 * self.tick);
        }
        self.rig.set("proc/stat", &(line("cpu ".into(), self.busy_jiffies.iter().sum(), 1200 * self.tick) + &cores));
    }

    fn set_memory(&self, leaked_kib: u64, gpu_kib: u64) {
        let line = |line: &str| match line.split(':').next() {
            Some("MemFree") => format!("MemFree: {} kB\n", 20_000_000 - leaked_kib - gpu_kib),
            Some("MemAvailable") => format!("MemAvailable: {} kB\n", 25_000_000 - leaked_kib - gpu_kib),
            Some("AnonPages") => format!("AnonPages: {} kB\n", 4_800_000 + leaked_kib),
            _ => format!("{line}\n"),
        };
        self.rig.set("proc/meminfo", &self.meminfo.lines().map(line).collect::<String>());
        self.rig.set(
            "proc/4300/status",
            &format!("Uid:\t1000\nRssAnon:\t{} kB\nRssFile:\t10000 kB\nRssShmem:\t0 kB\n", 30_000 + leaked_kib),
        );
        let stat = format!(
            "S 1 4300 4300 0 -1 4194560 0 0 0 0 {} 20 0 0 20 0 1 0 700 9000000 {}",
            4 * self.tick,
            10_000 + leaked_kib / 4
        );
        self.rig
            .set("proc/4300/stat", &format!("4300 (camera_node) {stat} 0 0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0\n"));
        let clients = format!(
            "CLIENT PROCESS PID SIZE\nuser                      yolo server     4242 {gpu_kib:>10}K\ntotal {gpu_kib}K\n"
        );
        self.rig.set("sys/kernel/debug/nvmap/iovmm/clients", &clients);
        self.rig.set("sys/kernel/debug/nvmap/stats/total_memory", &format!("{}\n", 1024 * gpu_kib));
    }

    /// Writes into the kernel's log that the leaking process was killed.
    pub(crate) fn log_kill(&mut self, leaked_kib: u64) {
        self.kills += 1;
        let mut log = std::fs::File::options().append(true).open(self.rig.path("root/dev/kmsg")).unwrap();
        let line = format!(
            "Out of memory: Killed process 4300 (camera_node) total-vm:24000000kB, anon-rss:{}kB",
            30_000 + leaked_kib
        );
        log.write_all(format!("3,{},900,-;{line}\n", 1 + self.kills).as_bytes()).unwrap();
    }
}
