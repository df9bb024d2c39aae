//! Finding the column of transactions in CSV or TSV, and telling a header from a packet.
//!
//! A plain list is a table of one column. A row is one line: quotes may hide a
//! delimiter, but not a line end.

use super::entry::{Entry, as_transaction, try_decode};
use super::lines::{Line, trim_punctuation};
use crate::Encoding;
use crate::read::Problem;

/// How many rows decide the layout.
const SAMPLE_ROWS: usize = 32;
const MAX_COLUMNS: usize = 1024;
const MAX_NAME: usize = 40;

#[derive(Default)]
pub(super) struct Table {
    delimiter: Option<char>,
    width: usize,
    column: usize,
    /// The column's name. Files joined with `cat` have it more than once.
    header: Option<String>,
}

impl Table {
    /// Whether [`Self::detect`] should see more than these first rows of a file.
    pub(super) fn needs_more(rows: &[Line]) -> bool {
        let (first, last) = (&rows[0], &rows[rows.len() - 1]);
        let may_be_header = is_name(trim_punctuation(&first.text));
        let is_undecided = may_be_header && encoding(last, &last.text).is_none();
        rows.len() < SAMPLE_ROWS && (is_undecided || delimiter(first).is_some())
    }

    /// `chosen` is a column's name, or its number from 1.
    pub(super) fn detect(rows: &[Line], chosen: Option<&str>) -> Result<Self, Problem> {
        let first = &rows[0];
        let fail = |message: String| Problem::at_line(first.number, message);
        let mut table = Self {
            // A header may have just one name, as pandas writes it above an index and a column.
            delimiter: rows.iter().take(2).find_map(delimiter),
            ..Self::default()
        };
        table.width = table.cells(first).len();
        if table.delimiter == Some('\t') {
            table.width = rows
                .iter()
                .map(|row| table.cells(row).len())
                .max()
                .unwrap_or(1);
        }
        let cells = Vec::from_iter(rows.iter().map(|row| table.cells(row)));
        let encodings = Vec::from_iter((0..table.width).map(|column| {
            cells
                .iter()
                .find_map(|row| encoding(first, row.get(column)?))
        }));
        let names = Vec::from_iter(cells[0].iter().map(|name| trim_punctuation(name)));
        let named = |chosen: &str| {
            names
                .iter()
                .position(|name| name.eq_ignore_ascii_case(chosen))
        };
        let candidates = Vec::from_iter((1..=table.width).filter(|n| encodings[n - 1].is_some()));
        table.column = match (chosen, &candidates[..]) {
            (Some(chosen), _) => {
                let numbered = chosen
                    .parse()
                    .ok()
                    .filter(|n| (1..=table.width).contains(n));
                let column = numbered.map(|number| number - 1).or_else(|| named(chosen));
                column.ok_or_else(|| {
                    fail(format!(
                        "there is no column {chosen:?}; give --column a name from this line, \
                     or a number from 1 to {}",
                        table.width
                    ))
                })?
            }
            (None, [only]) => only - 1,
            // Tabs also part the bytes of hex.
            (None, []) if table.width == 1 || try_decode(&first.text, Encoding::Hex).is_some() => {
                return Ok(Self::default());
            }
            (None, []) => {
                return Err(fail(
                    "this looks like a table, but no column of its first rows holds a well-formed \
                     transaction; choose one with --column"
                        .into(),
                ));
            }
            (None, [one, other, ..]) => {
                return Err(fail(format!(
                    "columns {one} and {other} both hold transactions; \
                     choose one with --column, by its name or its number"
                )));
            }
        };
        // A word such as `data` is also base64, but junk rarely comes out in lower case.
        let name = names[table.column];
        let is_word = |encoding| {
            let is_lower_case = !name.chars().skip(1).any(char::is_uppercase);
            try_decode(name, encoding).is_none()
                || encoding != Encoding::Hex && (is_lower_case || name == "DATA")
        };
        let is_header = chosen.and_then(named) == Some(table.column)
            || is_name(name) && (table.width > 1 || encodings[0].is_some_and(is_word));
        table.header = is_header.then(|| name.to_owned());
        Ok(table)
    }

    /// The entry in a row. `None` for a header, and for the name of an encoding, which
    /// `jq -r` prints after each transaction.
    pub(super) fn entry(&self, row: &Line) -> Result<Option<Entry>, Problem> {
        let cells = self.cells(row);
        if self.delimiter.is_some() && cells.len() != self.width {
            let message = format!(
                "expected {} columns and found {}; each row must be one whole line",
                self.width,
                cells.len()
            );
            return Err(Problem::at_line(row.number, message));
        }
        let line = row.with_content(cells[self.column]);
        let is_label =
            self.header.as_ref() == Some(&line.text) || Encoding::from_name(&line.text).is_some();
        Ok((!is_label).then(|| Entry::new(line)))
    }

    fn cells<'a>(&self, row: &'a Line) -> Vec<&'a str> {
        let Some(delimiter) = self.delimiter else {
            return vec![&row.text];
        };
        let mut is_quoted = false;
        let ends_cell = |c| {
            is_quoted ^= c == '"';
            c == delimiter && !is_quoted
        };
        let mut cells = Vec::from_iter(row.text.splitn(MAX_COLUMNS, ends_cell));
        // The tabs of empty cells at the start of a line were skipped as blanks.
        if delimiter == '\t' {
            cells.splice(..0, vec![""; self.width.saturating_sub(cells.len())]);
        }
        cells
    }
}

/// What parts the cells of `row`, unless the row is a single entry.
fn delimiter(row: &Line) -> Option<char> {
    let content = trim_punctuation(&row.text);
    let delimiter = ['\t', ',', ';']
        .into_iter()
        .find(|&c| content.contains(c))?;
    let entry = Entry::new(row.with_content(content));
    (entry.encoding.is_none() && as_transaction(content, None).is_none()).then_some(delimiter)
}

/// The encoding in which a cell of `row` is a transaction.
fn encoding(row: &Line, cell: &str) -> Option<Encoding> {
    let entry = Entry::new(row.with_content(cell));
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
