//! Samples by table, contender and metric, one per round.

use serde_json::{Value, json};

pub const CPU: &str = "server CPU, µs";

pub struct Series {
    pub table: String,
    pub contender: String,
    pub metric: &'static str,
    pub samples: Vec<f64>,
}

#[derive(Default)]
pub struct Results(pub Vec<Series>);

/// The median, the least and the most.
pub fn summary(samples: &[f64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    [(sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0, sorted[0], sorted[last]]
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].into_iter().take_while(|threshold| value != 0.0 && value < *threshold).count();
    format!("{value:.decimals$}")
}

pub fn with_spread(samples: &[f64]) -> String {
    let [median, least, most] = summary(samples).map(figure);
    if least == most { median } else { format!("{median} ({least}–{most})") }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    names.fold(Vec::new(), |mut seen, name| {
        seen.extend((!seen.contains(&name)).then_some(name));
        seen
    })
}

impl Results {
    pub fn add(&mut self, table: &str, contender: &str, metrics: &[(&'static str, f64)]) {
        eprintln!("{table} | {contender} | {} {}", metrics[0].0, figure(metrics[0].1));
        for &(metric, sample) in metrics {
            match self
                .0
                .iter_mut()
                .find(|series| (&*series.table, &*series.contender, series.metric) == (table, contender, metric))
            {
                Some(series) => series.samples.push(sample),
                None => self.0.push(Series {
                    table: table.into(),
                    contender: contender.into(),
                    metric,
                    samples: vec![sample],
                }),
            }
        }
    }

    pub fn get(&self, table: &str, contender: &str, metric: &str) -> Option<&[f64]> {
        let found = self
            .0
            .iter()
            .find(|series| (&*series.table, &*series.contender, series.metric) == (table, contender, metric));
        found.map(|series| &series.samples[..])
    }

    /// As Markdown.
    pub fn tables(&self) -> String {
        let mut out = String::new();
        for table in distinct(self.0.iter().map(|series| &*series.table)) {
            let series = || self.0.iter().filter(|series| series.table == table);
            let metrics = distinct(series().map(|series| series.metric));
            out += &format!("## {table}\n\n| | {} |\n|---|{}\n", metrics.join(" | "), "---:|".repeat(metrics.len()));
            for contender in distinct(series().map(|series| &*series.contender)) {
                let cell = |metric: &&str| self.get(table, contender, metric).map(with_spread).unwrap_or_default();
                out += &format!("| {contender} | {} |\n", metrics.iter().map(cell).collect::<Vec<_>>().join(" | "));
            }
            out.push('\n');
        }
        out
    }

    pub fn json(&self) -> Value {
        let one = |Series { table, contender, metric, samples }: &Series| json!({ "table": table, "contender": contender, "metric": metric, "median": summary(samples)[0], "samples": samples });
        self.0.iter().map(one).collect()
    }
}

/// Waits, kept in microseconds and shown in milliseconds.
pub struct Waits(pub hdrhistogram::Histogram<u64>);

impl Default for Waits {
    fn default() -> Self {
        Self(hdrhistogram::Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Waits {
    pub fn record(&mut self, wait: std::time::Duration) {
        self.0.record(wait.as_micros() as u64).expect("the histogram grows");
    }

    pub fn metrics(&self) -> [(&'static str, f64); 3] {
        [("p50 wait, ms", 0.5), ("p99 wait, ms", 0.99), ("max wait, ms", 1.0)]
            .map(|(name, quantile)| (name, self.0.value_at_quantile(quantile) as f64 / 1000.0))
    }
}

/// 1 when all clients got the same number of grants, and 1/n when one got them all.
pub fn jain_index(grants: impl ExactSizeIterator<Item = usize>) -> f64 {
    let clients = grants.len() as f64;
    let (sum, squares) =
        grants.map(|count| count as f64).fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x));
    if sum == 0.0 { 0.0 } else { sum * sum / (clients * squares) }
}
