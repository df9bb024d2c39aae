//! Laying the panels out for a terminal of any size.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, RenderDirection, Sparkline, Widget, Wrap};

use super::figures::count;
use super::panels::{Detail, Panels};
use super::table::{HEADING, Table};
use super::watch::{HISTORY, STAGES, Watch, gain_line};

/// From this width, tables stand side by side.
const WIDE: u16 = 76;

/// The status and the gain stay in view while the panels scroll.
const TOP_LINES: u16 = 2;

/// A stage's name and rate, and a space before its chart.
const CHART_LABEL: u16 = 16;
const CHART_COLORS: [Color; STAGES.len()] = [Color::Blue, Color::Magenta, Color::Green];
const MAX_CHART_HEIGHT: u16 = 4;

/// Tables in one or two columns, across the whole width.
type Band<'a> = Vec<Vec<&'a Table>>;

/// Draws from line `scroll` of the panels, and cuts `scroll` down to what there is.
pub(crate) fn draw(watch: &Watch, scroll: &mut u16, screen: &mut Buffer) {
    let width = screen.area.width.min(HISTORY);
    let Some(body_height) = screen
        .area
        .height
        .checked_sub(TOP_LINES)
        .filter(|_| width > 0)
    else {
        return;
    };
    let status = match watch.trouble() {
        Some(trouble) => Line::styled(trouble, Style::new().white().on_red().bold()),
        None => Line::styled(watch.headline(), Style::new().bold()),
    };
    let Some(window) = watch.window() else {
        let text = Paragraph::new(vec![status, Line::default(), Line::raw("q quits")]);
        return text.wrap(Wrap { trim: true }).render(screen.area, screen);
    };

    // The rarest reasons and the quietest senders are hidden if the rest then fits without scrolling.
    let with = |detail| {
        body(
            watch,
            &Panels::new(&window, &watch.senders, detail),
            width,
            body_height,
        )
    };
    let shorter =
        [(3, 5), (2, 4), (1, 3), (0, 3)].map(|(reasons, senders)| Detail { reasons, senders });
    let mut bodies = [Detail::ALL].into_iter().chain(shorter).map(with);
    let body = bodies.find(|body| body.area.height <= body_height);
    let body = body.unwrap_or_else(|| with(Detail::ALL));
    let hidden = body.area.height.saturating_sub(body_height);
    *scroll = hidden.min(*scroll);
    for y in 0..body_height.min(body.area.height) {
        for x in 0..width {
            screen[(x, y + TOP_LINES)] = body[(x, y + *scroll)].clone();
        }
    }

    Line::raw(gain_line(window.now)).render(Rect::new(0, 1, width, 1), screen);
    let top = Rect::new(0, 0, width, 1);
    let keys = if hidden > 0 { " ↑↓ q" } else { " q quits" };
    let keys = Line::from(Span::styled(keys, Style::new().dim()));
    let has_room = status.width() + keys.width() <= width.into();
    status.render(top, screen);
    if has_room {
        keys.right_aligned().render(top, screen);
    }
}

fn bands(panels: &Panels, width: u16) -> Vec<Band<'_>> {
    let bands = [
        vec![
            vec![&panels.latency, &panels.verifier],
            vec![&panels.outcomes],
        ],
        vec![vec![&panels.destinations, &panels.listeners]],
        vec![panels.classes.iter().chain([&panels.senders]).collect()],
        vec![vec![&panels.workers], vec![&panels.backlog]],
    ];
    if width >= WIDE {
        bands.into()
    } else {
        vec![vec![bands.concat().concat()]]
    }
}

fn height(band: &Band, gap: u16) -> u16 {
    let column = |tables: &Vec<&Table>| tables.iter().map(|table| gap + table.height()).sum();
    band.iter().map(column).max().unwrap_or(0)
}

/// Everything below the status line, however tall. Room to spare goes first to
/// gaps between the tables, and then to the charts.
fn body(watch: &Watch, panels: &Panels, width: u16, room: u16) -> Buffer {
    let (bands, charts) = (bands(panels, width), STAGES.len() as u16);
    let tables_height = |gap| bands.iter().map(|band| height(band, gap)).sum::<u16>();
    let gap = u16::from(1 + charts + tables_height(1) <= room);
    let spare = room.saturating_sub(1 + tables_height(gap));
    let chart_height = (spare / charts).clamp(1, MAX_CHART_HEIGHT);

    let mut y = 1 + charts * chart_height;
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, y + tables_height(gap)));
    if width > CHART_LABEL {
        draw_charts(watch, chart_height, &mut buffer);
    } else {
        panels.stages.render(Rect::new(0, 0, width, y), &mut buffer);
    }
    for band in &bands {
        let area = Rect::new(0, y, width, height(band, gap));
        let columns = Layout::horizontal(vec![Constraint::Fill(1); band.len()]).spacing(2);
        for (tables, &(mut area)) in band.iter().zip(columns.split(area).iter()) {
            for table in tables {
                (area.y, area.height) = (area.y + gap, table.height());
                table.render(area, &mut buffer);
                area.y += area.height;
            }
        }
        y = area.bottom();
    }
    buffer
}

/// All stages share one scale, so that what each drops can be seen.
fn draw_charts(watch: &Watch, height: u16, buffer: &mut Buffer) {
    let width = buffer.area.width - CHART_LABEL;
    let shown = || watch.history.iter().take(width.into());
    let peak = shown().flatten().flatten().fold(0.0, |a: f64, &b| a.max(b));

    let heading = Rect::new(0, 0, buffer.area.width, 1);
    Line::styled(format!("{:7}{:>8}", "Stage", "TPS"), HEADING).render(heading, buffer);
    let scale = Line::raw(format!("peak {}", count(peak))).right_aligned();
    if scale.width() <= width.into() {
        scale.render(heading, buffer);
    }
    for (index, (stage, color)) in STAGES.into_iter().zip(CHART_COLORS).enumerate() {
        let area = Rect::new(CHART_LABEL, 1 + index as u16 * height, width, height);
        let rate = count(watch.history.front().and_then(|rates| rates[index]));
        let (label, style) = (format!("{stage:7}{rate:>8}"), Style::new().fg(color));
        buffer.set_string(0, area.bottom() - 1, label, style.bold());
        // A bar's height is in eighths of a line, rounded up so that a trickle shows.
        let full = 8 * height;
        let level = |rate: f64| (rate / peak * f64::from(full - 1)).ceil() as u64;
        Sparkline::default()
            .data(shown().map(|rates| rates[index].map_or(0, level)))
            .max(full.into())
            .direction(RenderDirection::RightToLeft)
            .style(style)
            .render(area, buffer);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::observe::figures::{Delivery, Figures};

    fn watch(workers: usize) -> Watch {
        let mut watch = Watch::new("here:1".into());
        for second in 1..4 {
            let uptime = Duration::from_secs(second);
            watch.record(Ok(Figures {
                uptime,
                stages: [("ingest".into(), vec![(None, 1000 * second)])].into(),
                destinations: [(format!("宽{}", "x".repeat(500)), Delivery::default())].into(),
                workers: vec![uptime; workers],
                ..Figures::default()
            }));
        }
        watch
    }

    fn text(watch: &Watch, (width, height): (u16, u16), mut scroll: u16) -> String {
        let mut screen = Buffer::empty(Rect::new(0, 0, width, height));
        draw(watch, &mut scroll, &mut screen);
        screen.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn any_size_can_be_drawn_and_shows_the_rate_if_there_is_room() {
        let (waiting, running) = (Watch::new("here:1".into()), watch(2));
        for width in (0..=30).chain([75, 76, 77, 600]) {
            for height in [0, 1, 2, 3, 4, 24, 70] {
                text(&waiting, (width, height), 0);
                text(&running, (width, height), u16::MAX);
                let shown = text(&running, (width, height), 0);
                assert!(shown.contains("1000") || width < 4 || height < 4, "{shown}");
            }
        }
    }

    #[test]
    fn every_panel_fits_the_classic_terminal() {
        let shown = text(&watch(3), (80, 24), 0);
        for word in [
            "Kept out",
            "peak",
            "p99.9",
            "kernel drops",
            "sent/s",
            "100%",
            "hot keys",
            "Listener",
            "Sender",
        ] {
            assert!(shown.contains(word), "{word} in {shown}");
        }
    }

    #[test]
    fn scrolling_reaches_the_end_of_a_long_table() {
        assert!(text(&watch(1000), (80, 24), u16::MAX).contains("and 745 more"));
    }
}
