//! Taking over the terminal, and giving it back.
//!
//! Readings and keys each come from a thread of their own, so that neither a
//! silent daemon nor a vanished terminal can keep the command from ending.

use std::io;
use std::mem::ManuallyDrop;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossbeam_channel::Sender;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::screen;
use super::watch::{Reading, Watch};
use crate::commands::interrupt::Interrupt;
use crate::commands::remote::scraper::Scraper;

const PAGE_LINES: u16 = 10;

enum Update {
    Reading(Box<Reading>),
    Input(io::Result<Event>),
}

/// Restores the terminal when dropped. ratatui's own drop would panic if it is gone.
struct TerminalGuard(ManuallyDrop<DefaultTerminal>);

impl Drop for TerminalGuard {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
        let _ = self.0.show_cursor();
    }
}

pub(crate) fn show(scraper: Scraper, interval: Duration) -> anyhow::Result<()> {
    let interrupt = Interrupt::catch_these(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT])?;
    let terminal = ratatui::try_init().inspect_err(|_| drop(ratatui::try_restore()));
    let terminal = terminal.context("cannot take over the terminal; try --once")?;
    let TerminalGuard(terminal) = &mut TerminalGuard(ManuallyDrop::new(terminal));

    let mut watch = Watch::new(scraper.name());
    let (sender, updates) = crossbeam_channel::bounded(1);
    let keys = sender.clone();
    thread::Builder::new()
        .spawn(move || while keys.send(Update::Input(event::read())).is_ok() {})?;
    thread::Builder::new().spawn(move || keep_reading(&scraper, interval, &sender))?;

    let mut scroll = 0;
    loop {
        let drawn = terminal.draw(|frame| screen::draw(&watch, &mut scroll, frame.buffer_mut()));
        drawn.context("cannot draw on the terminal")?;
        let next = loop {
            if interrupt.is_raised() {
                return Ok(());
            } else if let Ok(next) = updates.recv_timeout(Interrupt::CHECK_INTERVAL) {
                break next;
            }
        };
        let input = match next {
            Update::Input(input) => input.context("cannot read the keyboard; try --once")?,
            Update::Reading(reading) => {
                watch.update(*reading);
                continue;
            }
        };
        let Event::Key(key) = input else { continue };
        scroll = match key.code {
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
            KeyCode::Up | KeyCode::Char('k') => scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => scroll.saturating_add(1),
            KeyCode::PageUp => scroll.saturating_sub(PAGE_LINES),
            KeyCode::PageDown | KeyCode::Char(' ') => scroll.saturating_add(PAGE_LINES),
            _ => scroll,
        };
    }
}

fn keep_reading(scraper: &Scraper, interval: Duration, updates: &Sender<Update>) {
    loop {
        let start = Instant::now();
        if updates
            .send(Update::Reading(Reading::take(scraper).into()))
            .is_err()
        {
            return;
        }
        thread::sleep(interval.saturating_sub(start.elapsed()));
    }
}
