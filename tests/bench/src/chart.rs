//! Bars of the medians, with a line from the least to the most, as SVG.

use crate::contended::{self, GRANTS};
use crate::results::{CPU, Results, figure, summary};
use crate::uncontended::PIPELINED;

const LEFT: f64 = 290.0;
const LONGEST_BAR: f64 = 380.0;
const ROW: usize = 24;

/// A table, a metric, and how to read it.
fn panels() -> [(String, &'static str, &'static str); 3] {
    [
        (PIPELINED.to_owned(), CPU, "less is better"),
        (contended::table(64), CPU, "per grant, less is better"),
        (contended::table(64), GRANTS, "more is better"),
    ]
}

pub fn is_complete(results: &Results) -> bool {
    panels().iter().all(|(table, ..)| results.0.iter().any(|series| series.table == *table))
}

pub fn draw(server: &str, results: &Results) -> String {
    let (mut body, mut y) = (String::new(), 0);
    for (table, metric, hint) in panels() {
        let bars: Vec<_> = results.0.iter().filter(|series| series.table == table && series.metric == metric).collect();
        let Some(most) = bars.iter().map(|series| summary(&series.samples)[2]).reduce(f64::max) else { continue };
        y += ROW * 3 / 2;
        body += &format!("<text x='12' y='{y}' font-weight='bold'>{server}. {table}: {metric} ({hint})</text>\n");
        for series in bars {
            y += ROW;
            let (name, values) = (&series.contender, summary(&series.samples));
            let [median, least, most] = values.map(|value| value / most * LONGEST_BAR);
            let colour = if name.starts_with("LOCK") { "#c6302b" } else { "#9aa5b1" };
            body += &format!(
                "<g transform='translate({LEFT} {y})'><text x='-8' text-anchor='end'>{name}</text>\
                 <rect y='-13' width='{median:.1}' height='17' fill='{colour}'/>\
                 <path d='M{least:.1} -4.5H{most:.1}' stroke='black'/><text x='{:.1}'>{}</text></g>\n",
                most + 6.0,
                figure(values[0]),
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='740' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        y + ROW
    )
}
