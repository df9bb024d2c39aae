//! A titled table of figures, which drops its last columns when space is short.

use std::fmt;

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style};
use ratatui::symbols::line::{HORIZONTAL, THICK_HORIZONTAL};
use ratatui::widgets::{LineGauge, Widget};

use crate::commands::output::printable;

const CELL: u16 = 8;
const MAX_LABEL_CHARS: usize = 80;
const MAX_ROWS: usize = 256;

pub(crate) const HEADING: Style = Style::new().fg(Color::Black).bg(Color::Cyan);

/// The start of a text from outside, made safe to print.
pub(crate) fn shown(text: &str) -> String {
    printable(text).chars().take(MAX_LABEL_CHARS).collect()
}

pub(crate) struct Row {
    label: String,
    cells: Vec<String>,
    /// A share from 0 to 1, drawn as a bar after the label.
    bar: Option<f64>,
    style: Style,
}

impl Row {
    /// The label may come from outside, so it is made safe to print.
    pub(crate) fn new(
        label: impl Into<String>,
        cells: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        Self {
            label: shown(&label.into()),
            cells: cells.into_iter().map(Into::into).collect(),
            bar: None,
            style: Style::new(),
        }
    }

    pub(crate) fn bar(mut self, share: Option<f64>) -> Self {
        self.bar = Some(share.filter(|share| *share >= 0.0).unwrap_or(0.0).min(1.0));
        self
    }

    pub(crate) fn color_if(mut self, condition: bool, color: Color) -> Self {
        if condition {
            self.style = self.style.fg(color);
        }
        self
    }
}

/// A table's rows, of which the first is the heading.
pub(crate) struct Table(Vec<Row>);

impl Table {
    pub(crate) fn new(title: &str, columns: &[&str], rows: impl IntoIterator<Item = Row>) -> Self {
        let mut heading = Row::new(title, columns.iter().copied());
        heading.style = HEADING;
        let mut rows = rows.into_iter();
        let mut shown = vec![heading];
        shown.extend(rows.by_ref().take(MAX_ROWS));
        if let left @ 1.. = rows.count() {
            shown.push(Row::new(format!("and {left} more"), [""; 0]));
        }
        Self(shown)
    }

    pub(crate) fn height(&self) -> u16 {
        self.0.len() as u16
    }

    fn label_width(&self) -> u16 {
        let widths = self.0.iter().map(|row| row.label.chars().count());
        widths.max().unwrap_or(0) as u16
    }
}

impl Widget for &Table {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        let fitting = area.width.saturating_sub(self.label_width()) / CELL;
        let columns = fitting.clamp(1, self.0[0].cells.len() as u16);
        let room = area.width.saturating_sub(columns * CELL);
        for (row, line) in self.0.iter().zip(area.rows()) {
            buffer.set_style(line, row.style);
            buffer.set_stringn(line.x, line.y, &row.label, room.into(), row.style);
            let cells = cells(row, columns.into());
            // In the narrowest terminals, the padding is dropped so that the figure fits.
            let cells = if room == 0 { cells.trim() } else { &cells };
            let width = (area.width - room).into();
            buffer.set_stringn(line.x + room, line.y, cells, width, row.style);
            if let (Some(share), Some(width)) = (row.bar, room.checked_sub(self.label_width())) {
                let x = line.x + self.label_width();
                LineGauge::default()
                    .ratio(share)
                    .label("")
                    .filled_symbol(THICK_HORIZONTAL)
                    .unfilled_symbol(HORIZONTAL)
                    .filled_style(row.style.fg.unwrap_or(Color::Green))
                    .unfilled_style(Color::DarkGray)
                    .render(Rect { x, width, ..line }, buffer);
            }
        }
    }
}

fn cells(row: &Row, columns: usize) -> String {
    let pad = |cell| format!("{cell:>0$}", CELL.into());
    row.cells.iter().take(columns).map(pad).collect()
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let width = usize::from(self.label_width()).max(24);
        self.0.iter().try_for_each(|row| {
            let line = format!("{:width$}{}", row.label, cells(row, usize::MAX));
            writeln!(f, "{}", line.trim_end())
        })
    }
}
