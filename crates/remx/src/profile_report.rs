//! What the profiler has recorded, as a trace and as totals.

use std::fmt::Write;

use remx_tensor::profile::{self, Event, Kind, Total};
use remx_tensor::{Result, invalid};
use serde_json::Value;

/// The figures that totals can be sorted by, in the order of MXNet's codes.
pub const SORT_KEYS: [&str; 5] = ["total", "avg", "min", "max", "count"];

/// The title, the kind of event and the unit of each part of the totals.
const SECTIONS: [(&str, Kind, &str); 2] = [("Time", Kind::Span, "ms"), ("Memory", Kind::Level, "kB")];

/// The events so far, in the JSON of Chrome's traces. `clear` forgets them.
pub fn trace(clear: bool) -> String {
    let (events, dropped) = profile::events(clear);
    let process = std::process::id();
    let mut text = format!(r#"{{"displayTimeUnit": "ms", "droppedEvents": {dropped}, "traceEvents": ["#);
    for (at, Event { key: (kind, category, name), start, value, thread }) in events.iter().enumerate() {
        let [name, category] = [name, category].map(|text| Value::from(text.as_str()));
        let comma = if at == 0 { "" } else { "," };
        _ = write!(text, "{comma}\n{{\"name\": {name}, \"cat\": {category}, ");
        _ = write!(text, r#""ts": {start}, "pid": {process}, "tid": {thread}, "#);
        _ = match kind {
            Kind::Span => write!(text, r#""ph": "X", "dur": {value}}}"#),
            Kind::Level => write!(text, r#""ph": "C", "args": {{{name}: {value}}}}}"#),
            Kind::Mark => write!(text, r#""ph": "i", "s": "{}"}}"#, ["t", "p", "g"][(*value as usize).min(2)]),
        };
    }
    text + "]}"
}

/// The totals so far, sorted by one of [`SORT_KEYS`].
pub struct Totals(Vec<(profile::Key, Total)>);

impl Totals {
    /// `clear` starts them afresh. Counters have no total, so that key sorts them by their average.
    pub fn take(clear: bool, sort_by: &str, ascending: bool) -> Result<Self> {
        let column = SORT_KEYS.iter().position(|&key| key == sort_by);
        let column = column.ok_or_else(|| invalid!("sort_by is '{sort_by}', but needs to be one of {SORT_KEYS:?}"))?;
        let figure = |((kind, ..), total): &(profile::Key, Total)| {
            let average = total.sum / total.count as f64;
            let sum = if *kind == Kind::Span { total.sum } else { average };
            let figure = [sum, average, total.min, total.max, total.count as f64][column];
            if ascending { figure } else { -figure }
        };
        let mut rows = Vec::from_iter(profile::totals(clear));
        rows.sort_by(|a, b| figure(a).total_cmp(&figure(b)));
        Ok(Self(rows))
    }

    /// A table for each category.
    pub fn table(&self) -> String {
        let mut text = String::from("\nProfile Statistics:");
        for (_, kind, unit) in SECTIONS {
            for (category, rows) in self.categories(kind) {
                _ = write!(text, "\n{category}\n{:=<17}\n{:40}{:>16}", "", "Name", "Count");
                for (heading, _) in figures(kind, &rows[0].1) {
                    _ = write!(text, "{:>16}", format!("{heading} ({unit})"));
                }
                for (name, total) in rows {
                    _ = write!(text, "\n{name:40}{:16}", total.count);
                    figures(kind, &total).for_each(|(_, figure)| _ = write!(text, "{figure:16.4}"));
                }
                text += "\n";
            }
        }
        text
    }

    /// The figures by section, category and name. It is written out here so that the names keep their order.
    pub fn json(&self) -> String {
        let mut sections = Vec::new();
        for (title, kind, _) in SECTIONS {
            let row = |(name, total): (&str, Total)| {
                let figures = figures(kind, &total).map(|(heading, figure)| member(heading, Value::from(figure)));
                member(name, object([member("Count", total.count)].into_iter().chain(figures)))
            };
            let category = |(category, rows): (&str, Vec<_>)| member(category, object(rows.into_iter().map(row)));
            sections.push(member(title, object(self.categories(kind).into_iter().map(category))));
        }
        sections.push(member("Unit", object(SECTIONS.map(|(title, _, unit)| member(title, Value::from(unit))))));
        object(sections)
    }

    /// The rows of one kind, by category. A category comes where its first row would.
    fn categories(&self, wanted: Kind) -> Vec<(&str, Vec<(&str, Total)>)> {
        let mut categories: Vec<(&str, Vec<_>)> = Vec::new();
        for ((_, category, name), total) in self.0.iter().filter(|((kind, ..), _)| *kind == wanted) {
            let row = (name.as_str(), *total);
            match categories.iter_mut().find(|(known, _)| *known == category.as_str()) {
                Some((_, rows)) => rows.push(row),
                None => categories.push((category.as_str(), vec![row])),
            }
        }
        categories
    }
}

/// The headings and the figures of a row, in thousands.
fn figures(kind: Kind, total: &Total) -> impl Iterator<Item = (&'static str, f64)> + use<> {
    let all = [("Total", total.sum), ("Min", total.min), ("Max", total.max), ("Avg", total.sum / total.count as f64)];
    all.into_iter().skip(usize::from(kind != Kind::Span)).map(|(heading, figure)| (heading, figure / 1000.0))
}

fn member(name: &str, value: impl std::fmt::Display) -> String {
    format!("{}: {value}", Value::from(name))
}

fn object(members: impl IntoIterator<Item = String>) -> String {
    let lines = Vec::from_iter(members).join(",\n").replace('\n', "\n    ");
    if lines.is_empty() { "{}".into() } else { format!("{{\n    {lines}\n}}") }
}
