//! Writes a run into the manual: its chart in docs/performance/, and its column in docs/performance.md.
//!
//! Only what the run measured is replaced, so one part can be measured again by itself.

use std::{fs, io};

use lock_harness::project_root;

use crate::chart;
use crate::ratios::{self, Ratio};
use crate::results::{Results, with_spread};

pub fn write(server: &str, stem: &str, results: &Results) -> io::Result<()> {
    let docs = project_root().join("docs");
    if chart::is_complete(results) {
        fs::write(docs.join(format!("performance/{stem}.svg")), chart::draw(server, results))?;
    }
    let mut page = fs::read_to_string(docs.join("performance.md"))?;
    for (heading, ratios) in ratios::for_users(results).iter().filter(|(_, ratios)| !ratios.is_empty()) {
        let old = table_under(&page, heading)
            .ok_or_else(|| io::Error::other(format!("the page has no table under '{heading}'")))?;
        let table = with_column(&page[old.clone()], server, ratios);
        page.replace_range(old, &table);
        eprintln!("## {heading}\n\n{table}\n");
    }
    fs::write(docs.join("performance.md"), page)
}

fn table_under(page: &str, heading: &str) -> Option<std::ops::Range<usize>> {
    let section = page.find(&format!("# {heading}\n"))?;
    let start = section + page[section..].find("\n|")? + 1;
    Some(start..start + page[start..].find("\n\n")?)
}

/// Adds the server's column, and any row, if the table lacks it.
fn with_column(table: &str, server: &str, ratios: &[Ratio]) -> String {
    let cells = |line: &str| line.split_terminator('|').skip(1).map(|cell| cell.trim().to_owned()).collect();
    let mut rows: Vec<Vec<String>> = table.lines().filter(|line| !line.starts_with("|-")).map(cells).collect();
    let column = rows[0].iter().position(|name| name == server).unwrap_or(rows[0].len());
    let width = rows[0].len().max(column + 1);
    for ratio in ratios {
        if !rows.iter().any(|row| row[0] == ratio.what) {
            rows.push(vec![ratio.what.clone()]);
        }
    }
    for row in &mut rows {
        row.resize(width, String::new());
        if let Some(ratio) = ratios.iter().find(|ratio| ratio.what == row[0]) {
            row[column] = with_spread(&ratio.samples);
        }
    }
    rows[0][column] = server.into();
    let mut lines: Vec<_> = rows.iter().map(|row| format!("| {} |", row.join(" | "))).collect();
    lines.insert(1, format!("|---|{}", "---:|".repeat(width - 1)));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory;

    #[test]
    fn a_run_replaces_only_its_own_cells() {
        let mut results = Results::default();
        results.add(memory::TABLE, memory::FIRST_WAITER, &[(memory::BYTES, 700.0)]);
        let table = "|  | A | B |\n|---|---:|---:|\n| Other | 1 |  |\n| Bytes for a lock's first waiter | 2 | 3 |";
        assert_eq!(with_column(table, "A", &ratios::all(&results)), table.replace("| 2 |", "| 700 |"));
        let widened = with_column(table, "C", &ratios::all(&results));
        assert!(widened.starts_with("|  | A | B | C |") && widened.ends_with("| 2 | 3 | 700 |"), "{widened}");
    }

    #[test]
    fn the_page_has_a_table_under_each_heading() {
        let page = fs::read_to_string(project_root().join("docs/performance.md")).unwrap();
        for (heading, _) in ratios::for_users(&Results::default()) {
            assert!(table_under(&page, heading).is_some(), "{heading}");
        }
    }
}
