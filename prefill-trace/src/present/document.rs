//! Sections of sentences and tables, and how they look in a terminal.

use std::fmt;

use cli_support::plain;
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

const WIDTH: u16 = 100;
/// A cell of this many bytes is no figure, and may be wrapped.
const LONG_CELL: usize = 24;

#[derive(Default)]
pub(crate) struct Document(pub(super) Vec<Section>);

pub(super) struct Section {
    pub(super) title: String,
    pub(super) body: Body,
}

pub(super) enum Body {
    /// The title is all that there is to say.
    Nothing,
    /// A line to copy into a shell, which is never wrapped.
    Command(String),
    List(Vec<String>),
    Warnings(Vec<String>),
    Table(Table),
}

pub(crate) struct Table {
    pub(super) header: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Document {
    pub(super) fn say(&mut self, sentence: impl Into<String>) {
        self.0.push(Section { title: sentence.into(), body: Body::Nothing });
    }

    pub(super) fn command(&mut self, title: &str, line: String) {
        self.0.push(Section { title: title.into(), body: Body::Command(line) });
    }

    /// Empty lists and tables are left out.
    pub(super) fn list(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.0.push(Section { title: title.into(), body: Body::List(items) });
        }
    }

    /// A list that a page sets off.
    pub(super) fn warnings(&mut self, title: &str, items: Vec<String>) {
        if !items.is_empty() {
            self.0.push(Section { title: title.into(), body: Body::Warnings(items) });
        }
    }

    pub(super) fn problems(&mut self, problems: &[String]) {
        self.warnings("The trace is INCOMPLETE:", problems.into());
    }

    pub(super) fn table(&mut self, title: impl Into<String>, table: Table) {
        if !table.rows.is_empty() {
            self.0.push(Section { title: title.into(), body: Body::Table(table) });
        }
    }
}

impl Table {
    pub(crate) fn new(
        header: impl IntoIterator<Item = impl Into<String>>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self { header: header.into_iter().map(Into::into).collect(), rows: rows.collect() }
    }

    /// Whether a column is of names, and not of figures.
    pub(super) fn is_text(&self, column: usize) -> bool {
        let is_figure = |cell: &String| {
            cell.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) && cell.len() < LONG_CELL
        };
        let mut cells = self.rows.iter().filter_map(|row| row.get(column));
        column == 0 || cells.any(|cell| !cell.is_empty() && !is_figure(cell))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table
            .load_style(presets::NOTHING)
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(WIDTH);
        table.set_header(self.header.iter().map(|cell| plain(cell)));
        table.add_rows(self.rows.iter().map(|row| row.iter().map(|cell| plain(cell))));
        for (number, column) in
            table.column_iter_mut().enumerate().filter(|&(number, _)| !self.is_text(number))
        {
            column.set_cell_alignment(CellAlignment::Right);
            if self.header[number].len() < LONG_CELL {
                column.set_constraint(ColumnConstraint::ContentWidth);
            }
        }
        writeln!(f, "{}", table.trim_fmt())
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let options = textwrap::Options::new(WIDTH.into())
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (number, section) in self.0.iter().enumerate() {
            if number > 0 {
                writeln!(f)?;
            }
            writeln!(f, "{}", textwrap::fill(&plain(&section.title), &options))?;
            match &section.body {
                Body::Nothing => {}
                Body::Command(line) => writeln!(f, "  {}", plain(line))?,
                Body::Table(table) => table.fmt(f)?,
                Body::List(items) | Body::Warnings(items) => {
                    let options = options.clone().initial_indent("  - ").subsequent_indent("    ");
                    for item in items {
                        writeln!(f, "{}", textwrap::fill(&plain(item), &options))?;
                    }
                }
            }
        }
        Ok(())
    }
}
