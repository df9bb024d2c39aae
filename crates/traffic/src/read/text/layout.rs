//! Telling a list from a table by its first rows, and finding the headings and the column
//! of transactions.

use std::iter::from_fn;

use csv::StringRecord;
use sigverify_files::bare_value;

use super::entry::{Entry, as_transaction, try_decode};
use super::lines::{Line, Lines};
use super::rows::{MAX_ROW, Row, Rows, is_blank_or_comment};
use crate::Encoding;
use crate::read::Problem;

const SAMPLE_ROWS: usize = 32;
const DELIMITERS: [u8; 3] = *b"\t,;";
const MAX_NAME: usize = 40;
/// No transaction is this short, in any encoding.
const MAX_TITLE: usize = 128;

/// Files that were joined with `cat` have their headings more than once, so those are kept.
pub(super) enum Layout {
    /// An entry a line, or JSON.
    List {
        header: Option<String>,
    },
    Table(Table),
}

pub(super) struct Table {
    pub(super) delimiter: u8,
    width: usize,
    column: usize,
    /// The header, and the titles above it.
    headings: Vec<StringRecord>,
}

impl Layout {
    /// Reads the first rows, and puts them back. `chosen` is a column's name, or its number from 1.
    pub(super) fn detect(lines: &mut Lines, chosen: Option<&str>) -> Result<Self, Problem> {
        let (mut rows, mut length, mut is_quoted) = (0, 0, false);
        let (mut sample, mut has_delimiter, mut is_list) = (Vec::new(), false, false);
        // A list shows itself by its first transaction, so that a pipe is not held up.
        while !is_list
            && rows < SAMPLE_ROWS
            && length < MAX_ROW
            && (is_quoted || has_delimiter || !lines.at_json()?)
            && let Some(line) = lines.next_line()?
        {
            has_delimiter |= delimiter(&line).is_some();
            is_list = !has_delimiter && encoding(&line.text).is_some();
            if is_quoted || !is_blank_or_comment(&line.text) {
                is_quoted ^= line.text.matches('"').count() % 2 == 1;
                rows += usize::from(!is_quoted);
            }
            length += line.text.len() + size_of::<Line>();
            sample.push(line);
        }
        let layout = if !is_list && let Some(table) = Table::detect(&sample, chosen) {
            Self::Table(table?)
        } else {
            Self::list(&sample, chosen)?
        };
        lines.unread = sample.into();
        Ok(layout)
    }

    fn list(sample: &[Line], chosen: Option<&str>) -> Result<Self, Problem> {
        let Some(first) = sample
            .iter()
            .find(|line| !bare_value(&line.text).is_empty())
        else {
            return Ok(Self::List { header: None });
        };
        let name = bare_value(&first.text);
        let is_chosen = chosen.is_some_and(|chosen| chosen.eq_ignore_ascii_case(name));
        if let Some(chosen) = chosen.filter(|&chosen| chosen != "1" && !is_chosen) {
            return Err(no_such_column(first.number, chosen, 1));
        }
        // Tabs can also stand between the bytes of hex.
        if delimiter(first).is_some() && try_decode(name, Encoding::Hex).is_none() {
            let message = "this looks like a table, but no column of its first rows holds a \
                           well-formed transaction; choose one with --column";
            return Err(Problem::at_line(first.number, message));
        }
        // A word such as `data` is also base64, but random bytes rarely come out in lower case.
        let is_word = |encoding| {
            let is_lower_case = !name.chars().skip(1).any(char::is_uppercase);
            try_decode(name, encoding).is_none()
                || encoding != Encoding::Hex && (is_lower_case || name == "DATA")
        };
        let encoding = sample.iter().find_map(|line| encoding(&line.text));
        let is_header = is_chosen || is_name(name) && encoding.is_some_and(is_word);
        let header = is_header.then(|| name.to_owned());
        Ok(Self::List { header })
    }
}

impl Table {
    /// `None` if no delimiter makes a table of the sample.
    fn detect(sample: &[Line], chosen: Option<&str>) -> Option<Result<Self, Problem>> {
        let holds_one = |row: &&Row| row.cells.iter().any(|cell| encoding(cell).is_some());
        // The right delimiter sets a transaction apart. If several do, it gives the most columns.
        let widest = DELIMITERS.into_iter().filter_map(|delimiter| {
            let width = split(sample, delimiter).iter().find(holds_one)?.cells.len();
            Some((width, delimiter))
        });
        let (width, delimiter) = widest.max().or_else(|| {
            let delimiter = chosen.and(sample.iter().rev().find_map(delimiter))?;
            Some((split(sample, delimiter).last()?.cells.len(), delimiter))
        })?;

        let rows = split(sample, delimiter);
        Some(choose_column(&rows, width, chosen).map(|column| {
            let is_header = |row: &&Row| {
                let name = row.value(column);
                is_name(name) || chosen.is_some_and(|chosen| chosen.eq_ignore_ascii_case(name))
            };
            let above_data = rows
                .iter()
                .take_while(|row| row.value(column).len() <= MAX_TITLE);
            let above_data: Vec<_> = above_data.collect();
            let count = above_data
                .iter()
                .rposition(is_header)
                .map_or(0, |last| last + 1);
            Self {
                delimiter,
                width,
                column,
                headings: rows.into_iter().take(count).map(|row| row.cells).collect(),
            }
        }))
    }

    /// The entry in a row, unless the row is a heading.
    pub(super) fn entry(&self, row: &Row) -> Result<Option<Entry>, Problem> {
        if self.headings.contains(&row.cells) {
            return Ok(None);
        }
        let (number, text) = (row.number, row.value(self.column).to_owned());
        // With a cell too many or too few, the column may hold something else.
        if row.cells.len() != self.width && encoding(&text).is_none() {
            let message = format!(
                "expected {} columns and found {}",
                self.width,
                row.cells.len()
            );
            return Err(Problem::at_line(number, message));
        }
        Ok(Some(Entry::new(Line { number, text })))
    }
}

fn split(sample: &[Line], delimiter: u8) -> Vec<Row> {
    let mut rows = Rows::new(sample.iter().cloned().map(Ok), delimiter);
    // An error is reported when the file is read in earnest.
    from_fn(|| rows.next_row().ok()?)
        .take(SAMPLE_ROWS)
        .collect()
}

/// `rows` is not empty, and has a transaction unless a column is `chosen`.
fn choose_column(rows: &[Row], width: usize, chosen: Option<&str>) -> Result<usize, Problem> {
    if let Some(chosen) = chosen {
        let numbered = chosen
            .parse()
            .ok()
            .filter(|number| (1..=width).contains(number));
        let named =
            |row: &Row| (0..width).find(|&column| row.value(column).eq_ignore_ascii_case(chosen));
        let column = numbered
            .map(|number| number - 1)
            .or_else(|| rows.iter().find_map(named));
        return column.ok_or_else(|| no_such_column(rows[0].number, chosen, width));
    }
    let mut columns =
        (0..width).filter(|&column| rows.iter().any(|row| encoding(row.value(column)).is_some()));
    let column = columns.next().unwrap_or_default();
    let Some(other) = columns.next() else {
        return Ok(column);
    };
    let message = format!(
        "columns {} and {} both hold transactions; choose one with --column, by its name or its number",
        column + 1,
        other + 1
    );
    Err(Problem::at_line(rows[0].number, message))
}

fn no_such_column(line: u64, chosen: &str, width: usize) -> Problem {
    let message = format!(
        "there is no column {chosen:?}; give --column a name from the header, or a number from 1 to {width}"
    );
    Problem::at_line(line, message)
}

/// A delimiter in `line`, unless the whole line is a single entry.
fn delimiter(line: &Line) -> Option<u8> {
    let entry = Entry::new(line.clone());
    let text = &entry.line.text;
    let delimiter = DELIMITERS
        .into_iter()
        .find(|byte| text.as_bytes().contains(byte))?;
    as_transaction(text, None).is_none().then_some(delimiter)
}

/// The encoding in which a line or a cell is a transaction.
fn encoding(text: &str) -> Option<Encoding> {
    let (number, text) = (0, text.to_owned());
    let entry = Entry::new(Line { number, text });
    as_transaction(&entry.line.text, None).map(|(encoding, _)| encoding)
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "_-. ()".contains(c))
        && !text.eq_ignore_ascii_case("null")
}
