//! The real CLI's colours. 0.0.111 prints them even into a pipe, and 0.1 does not.

use std::fmt::Display;

use crate::Behaviour;

#[derive(Clone, Copy)]
pub(super) struct Style {
    coloured: bool,
}

impl Style {
    pub(super) fn of(behaviour: &Behaviour) -> Self {
        Self { coloured: !behaviour.modern }
    }

    fn paint(self, on: &str, text: impl Display, off: &str) -> String {
        if self.coloured { format!("{on}{text}{off}") } else { text.to_string() }
    }

    pub(super) fn tick(self) -> String {
        self.paint("\x1b[1m\x1b[32m", "✓", "\x1b[39m\x1b[0m")
    }

    pub(super) fn warning(self) -> String {
        self.paint("\x1b[33m", "!", "\x1b[39m")
    }

    pub(super) fn heading(self, text: &str) -> String {
        self.paint("\x1b[1m\x1b[36m", text, "\x1b[39m\x1b[0m")
    }

    pub(super) fn bold(self, text: &str) -> String {
        self.paint("\x1b[1m", text, "\x1b[0m")
    }

    pub(super) fn dim(self, text: &str) -> String {
        self.paint("\x1b[2m", text, "\x1b[0m")
    }

    /// Prints one object, as `get` does.
    pub(super) fn print_fields(self, heading: &str, fields: &[(&str, &str)]) {
        println!("{}\n", self.heading(heading));
        for (name, value) in fields {
            println!("  {} {value}", self.dim(name));
        }
    }

    /// Prints a table. Each column has a title and a least width.
    pub(super) fn print_table<const N: usize>(self, columns: [(&str, usize); N], rows: &[[String; N]]) {
        let pad = |column: usize, text: &str| {
            let (title, least) = columns[column];
            let widest = rows.iter().map(|row| row[column].len()).fold(least.max(title.len()), usize::max);
            if column + 1 == N { text.to_owned() } else { format!("{text:widest$}") }
        };
        println!("{}", Vec::from_iter((0..N).map(|column| self.bold(&pad(column, columns[column].0)))).join("  "));
        for row in rows {
            println!("{}", Vec::from_iter((0..N).map(|column| pad(column, &row[column]))).join("  "));
        }
    }
}
