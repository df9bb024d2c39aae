//! `top`, in a real terminal and in a pipe, against a real daemon and bad servers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use rustix::process::{Pid, Signal, kill_process};
use sigverify_testkit::have_program;
use tempfile::TempDir;

use sigverify_harness::*;

/// Asks until `top` has an answer in time, which on a loaded machine it may not.
fn once(address: &str) -> Ran {
    wait_for("a timely answer", || {
        let output = Ran::new(sigverifyd("top --interval=100ms --metrics").arg(address));
        (!output.stderr.contains("no answer")).then_some(output)
    })
}

/// The words that follow `label` on its line.
fn figures<'a>(screen: &'a str, label: &str) -> Vec<&'a str> {
    let is_figures = |line: &&str| !line.starts_with("Kept out");
    let rest = screen
        .lines()
        .filter(is_figures)
        .find_map(|line| line.split_once(label));
    rest.map_or(Vec::new(), |(_, rest)| rest.split_whitespace().collect())
}

/// A server that gives every request to `answer`, and its address.
fn serve(answer: impl Fn(&mut TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).for_each(drop);
            answer(&mut stream);
        }
    });
    address
}

fn serve_page(page: impl std::fmt::Display + Send + 'static) -> String {
    serve(move |stream| drop(write!(stream, "HTTP/1.0 200 OK\r\n\r\n{page}")))
}

/// A real daemon's status, for a test to spoil.
fn status() -> serde_json::Value {
    let daemon = Launch::to(&[&Peer::new()]).start();
    serde_json::from_str(&daemon.get("/status").body).unwrap()
}

/// `top` in a tmux server of its own. The shell around it notes its process id,
/// its exit status, and the terminal's modes before and after.
struct Terminal(TempDir);

impl Terminal {
    fn open(address: &str) -> Option<Self> {
        let terminal = have_program("tmux").then(|| Self(TempDir::new().unwrap()))?;
        let script = r#"stty -g >before
            sh -c 'echo $$ >pid; exec "$@"' sh "$1" top --interval 200ms --metrics "$2"
            echo "ended with $?"; stty -g >after; read -r _"#;
        fs::write(terminal.0.path().join("script"), script).unwrap();
        let size = ["new-session", "-d", "-x", "100", "-y", "40"];
        terminal.tmux(&[&size[..], &["sh", "script", binary(), address]].concat());
        Some(terminal)
    }

    fn tmux(&self, args: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f", "/dev/null", "-S"]);
        tmux.arg(self.0.path().join("socket")).args(args);
        String::from_utf8(tmux.current_dir(&self.0).output().unwrap().stdout).unwrap()
    }

    fn until(&self, what: &str, check: impl Fn(&str) -> bool) {
        wait_for(what, || {
            check(&self.tmux(&["capture-pane", "-p"])).then_some(())
        });
    }

    fn shows(&self, text: &str) {
        self.until(text, |screen| screen.contains(text));
    }

    fn noted(&self, name: &str) -> String {
        let read = || fs::read_to_string(self.0.path().join(name)).ok();
        wait_for(name, || read().filter(|text| text.ends_with('\n')))
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.noted("pid").trim().parse().unwrap()).unwrap()
    }

    fn assert_restored(&self) {
        self.shows("ended with 0");
        assert_eq!(self.noted("before"), self.noted("after"));
        let modes = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]);
        assert_eq!(modes.trim(), "0 1");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the screen:\n{}", self.tmux(&["capture-pane", "-p"]));
        }
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn in_a_pipe_it_prints_the_daemons_totals_once() {
    let validator = Peer::new();
    let daemon = Launch::to(&[&validator]).start();
    let packets = mixed(200);
    Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
    let metrics = daemon.assert_outcomes(&packets);

    let output = once(&daemon.fact("metrics"));
    let report = output.text();
    assert!(output.status == 0 && !report.contains('\x1b'));
    for outcome in ["forwarded", "malformed", "duplicate", "bad_signature"] {
        let total = metrics.outcome(outcome).to_string();
        assert_eq!(figures(report, outcome), ["0", &total], "{report}");
    }
    assert!(report.contains(&format!("udp://{}", validator.address())));
    assert!(report.contains(&daemon.fact("backend")));
    assert_eq!(
        figures(report, &daemon.fact("listen")),
        ["0", "-", "-", "-"]
    );
    let [forwarded, malformed, forged, repeats] =
        ["forwarded", "malformed", "bad_signature", "duplicate"]
            .map(|outcome| metrics.outcome(outcome));
    assert_eq!(
        figures(report, "127.0.0.1 ").join(" "),
        format!("- 0 {forwarded} {} {repeats} 0 0", malformed + forged)
    );
}

/// A figure that is never filled in would otherwise show as a steady zero.
#[test]
fn under_load_every_panel_has_figures() {
    let validator = Peer::new();
    let launch = Launch::to(&[&validator]).set("repeats.window = '0s'");
    let (daemon, packets) = (launch.start(), valid(32));
    let address = daemon.fact("metrics");
    let destination = format!("udp://{}", validator.address());
    let listener = daemon.fact("listen");
    let labels = [
        "ingest",
        "forward",
        "\ntotal",
        "lanes used",
        &destination,
        &listener,
    ];
    wait_for("a report with every figure", || {
        let report = thread::scope(|scope| {
            let top = scope.spawn(|| once(&address));
            while !top.is_finished() {
                Peer::new().relay(daemon.listener(0), &packets, &[&validator]);
            }
            String::from_utf8(top.join().unwrap().stdout).unwrap()
        });
        let first = |label: &str| {
            let figure = report.split_once(label)?.1.split_whitespace().next()?;
            figure.trim_end_matches(['k', '%']).parse::<f64>().ok()
        };
        let mut labels = labels.iter().chain(&["cache hits", "hot keys", "\n0 "]);
        labels.all(|label| first(label) > Some(0.0)).then_some(())
    });
}

#[test]
fn a_bad_server_is_named_and_exits_1() {
    let endless = serve(|stream| {
        let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
        while stream.write_all(&[b'#'; 1 << 16]).is_ok() {}
    });
    let answering = |reply: &'static str| serve(move |to| drop(to.write_all(reply.as_bytes())));
    let moved = "HTTP/1.0 302 Found\r\nLocation: /metrics\r\n\r\n";
    for (address, cause) in [
        (endless, "over 2 MiB"),
        (serve_page("node_load1 1\n"), "not that of this release"),
        (answering(moved), "302"),
        (answering("\x1b[2J\r\n\r\n"), "not HTTP"),
    ] {
        let output = once(&address);
        let error = &output.stderr;
        assert_eq!((output.status, &*output.stdout), (1, &[][..]));
        assert!(error.contains(cause) && error.contains(&address), "{error}");
    }
}

#[test]
fn labels_stay_text_and_a_stalled_thread_exits_1() {
    let mut status = status();
    let figures = &mut status["figures"];
    figures["stalled_threads"] = 2.into();
    figures["build"]["backend"] = "\x1b]0;title\x07".into();
    figures["malformed"]["a\n\x1b[2J"] = u64::MAX.into();
    figures["would_drop"]["b"] = u64::MAX.into();
    figures["would_drop"]["c"] = u64::MAX.into();
    let output = once(&serve_page(status));
    let report = output.text();
    assert!(!report.contains(|c: char| c.is_control() && c != '\n'));
    assert!(report.contains(r"a\n\u{1b}[2J"), "{report}");
    assert!(output.stderr.contains("STALLED"));
    assert_eq!(output.status, 1);
}

#[test]
fn it_follows_a_daemon_through_a_freeze_an_outage_and_a_restart() {
    let validator = Peer::new();
    // An address of its own, so that no other test takes the port in between.
    let launch = |metrics: &str| Launch::to(&[&validator]).args(&format!("--metrics {metrics}"));
    let mut daemon = launch("127.0.0.94:0").start();
    let address = daemon.fact("metrics");
    let Some(terminal) = Terminal::open(&address) else {
        return;
    };
    let forward = |daemon: &Daemon, count: u64| {
        Peer::new().relay(daemon.listener(0), &valid(count), &[&validator]);
        let expected = ["0", &count.to_string()];
        terminal.until("the total", |screen| {
            figures(screen, "forwarded") == expected
        });
    };
    forward(&daemon, 90);

    daemon.signal(Signal::STOP);
    terminal.shows("no answer");
    daemon.signal(Signal::CONT);
    daemon.stop();
    terminal.shows("nothing listens");
    let daemon = launch(&address).start();
    terminal.shows("restart 1");
    forward(&daemon, 7);

    terminal.tmux(&["resize-window", "-x", "1", "-y", "1"]);
    terminal.tmux(&["resize-window", "-x", "30", "-y", "8"]);
    terminal.until("the narrow layout", |screen| {
        screen.contains("p99") && !screen.contains("Outcome")
    });
    terminal.tmux(&["send-keys", "NPage", "NPage", "NPage", "NPage"]);
    terminal.shows("pool");
    terminal.tmux(&["send-keys", "q"]);
    terminal.assert_restored();
}

#[test]
fn every_way_out_restores_the_terminal_even_while_the_daemon_is_silent() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let signals = [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT];
    for way in [Ok("C-c"), Ok("Escape")]
        .into_iter()
        .chain(signals.map(Err))
    {
        let Some(terminal) = Terminal::open(&address) else {
            return;
        };
        terminal.shows("q quits");
        match way {
            Ok(key) => drop(terminal.tmux(&["send-keys", key])),
            Err(signal) => kill_process(terminal.pid(), signal).unwrap(),
        }
        terminal.assert_restored();
    }
}

#[test]
fn it_ends_when_its_terminal_goes_away() {
    let Some(terminal) = Terminal::open(&serve_page(status())) else {
        return;
    };
    terminal.shows("Latency");
    let status = format!("/proc/{}/status", terminal.pid().as_raw_nonzero());
    drop(terminal);
    wait_for("the exit", || {
        let status = fs::read_to_string(&status);
        (status.ok().is_none_or(|text| text.contains("zombie"))).then_some(())
    });
}
