//! Runs a program in a real pseudo-terminal, and keeps the screen that a terminal would show.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex};

use rustix::process::Signal;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use crate::{PATIENCE, Running};

/// A program and its terminal.
pub struct Pty {
    /// The program.
    pub program: Running,
    master: File,
    /// The program's end stays open, so that its settings can be read after the program has ended.
    slave: File,
    /// The screen, and all bytes that have been written to it.
    output: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
}

impl Pty {
    /// Starts a program in a terminal of some size. One of no size, as on a serial line, has a screen of 80 by 24.
    pub fn run(command: &mut Command, columns: u16, rows: u16) -> Self {
        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::unlockpt(&master).unwrap();
        let slave = File::from(
            pty::ioctl_tiocgptpeer(&master, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap(),
        );
        termios::tcsetwinsize(&master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let parser = if rows == 0 { vt100::Parser::new(24, 80, 0) } else { vt100::Parser::new(rows, columns, 0) };
        let output = Arc::new(Mutex::new((parser, Vec::new())));
        let (mut reader, shared) = (master.try_clone().unwrap(), Arc::clone(&output));
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                let (parser, bytes) = &mut *shared.lock().unwrap();
                parser.process(&buffer[..length]);
                bytes.extend(&buffer[..length]);
            }
        });
        let end = || slave.try_clone().unwrap();
        let program = Running(command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap());
        Self { program, master, slave, output }
    }

    /// Types keys.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Changes the terminal's size, and tells the program as the kernel would.
    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.output.lock().unwrap().0.screen_mut().set_size(rows, columns);
        termios::tcsetwinsize(&self.master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        self.program.signal(Signal::WINCH);
        self
    }

    /// The text on the screen.
    pub fn screen(&self) -> String {
        let output = self.output.lock().unwrap();
        output.0.screen().rows(0, u16::MAX).map(|row| row.trim_end().to_owned() + "\n").collect()
    }

    /// All that the program has written.
    pub fn bytes(&self) -> Vec<u8> {
        self.output.lock().unwrap().1.clone()
    }

    /// Waits for a screen that `holds`, and returns it.
    #[track_caller]
    pub fn wait_until(&mut self, holds: impl Fn(&str) -> bool) -> String {
        let started = std::time::Instant::now();
        loop {
            let screen = self.screen();
            if holds(&screen) {
                return screen;
            }
            assert!(started.elapsed() < PATIENCE, "waited in vain, on this screen:\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// Waits for a screen with each of some texts, which have `|` between them. Runs of spaces count as one.
    #[track_caller]
    pub fn wait_for(&mut self, texts: &str) -> String {
        self.wait_until(|screen| {
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            texts.split('|').all(|text| words.contains(text))
        })
    }

    /// Waits for the program's end.
    pub fn wait(&mut self) -> ExitStatus {
        self.program.0.wait().unwrap()
    }

    /// Whether the terminal is as a shell needs it: it echoes whole lines, on its first screen, with its cursor.
    pub fn is_restored(&self) -> bool {
        let modes = termios::tcgetattr(&self.slave).unwrap().local_modes;
        let output = self.output.lock().unwrap();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
            && !output.0.screen().alternate_screen()
            && !output.0.screen().hide_cursor()
    }
}
