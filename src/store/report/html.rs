//! The report as a web page.

use std::time::Duration;

use html_escape::encode_text;

use crate::store::curve::CurvePoint;

use super::chart::{COLOURS, Chart};
use super::table::{HEADINGS, TEXT_COLUMNS, time};
use super::{DatasetReport, Report};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Storage report</title>
<style>
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { margin: 2rem }
dl { display: flex; flex-wrap: wrap; gap: .5rem 2.5rem }
dt { opacity: .7 }
dd { margin: 0; font-size: 1.3rem }
meter { width: min(100%, 36rem); height: 1.4rem }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: .87rem; font-variant-numeric: tabular-nums }
th, td { padding: .35rem .5rem; border-bottom: 1px solid #8885; text-align: right; white-space: nowrap }
th { white-space: normal; vertical-align: bottom }
.text { text-align: left }
td:first-child { white-space: normal; min-width: 10rem }
td:first-child, li { overflow-wrap: anywhere }
.charts, .legend { display: flex; flex-wrap: wrap; gap: .3rem 1.5rem }
figure { margin: 0; flex: 1 1 20rem; max-width: 36rem }
figcaption { font-weight: 600 }
svg { font-size: 11px; text-anchor: middle; fill: currentColor }
svg path { stroke: #8885 }
svg .today { stroke: #888; stroke-dasharray: 4 }
polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
</style>
<h1>Storage report</h1>
"#;

impl Report {
    /// The report as one HTML page, which has no scripts and loads nothing.
    pub fn to_html(&self) -> String {
        let totals = self.totals().map(|(name, bytes)| format!("<div><dt>{name}<dd>{bytes}</div>")).concat();
        let (used, budget) = (self.storage_bytes + self.execution_bytes, self.budget_bytes);
        let headings = row("th", &HEADINGS.map(String::from), TEXT_COLUMNS);
        let rows: String = self.datasets.iter().map(|dataset| row("td", &dataset.cells(), TEXT_COLUMNS)).collect();
        let (curve, for_store) =
            (self.curve_section(), self.advice.map(|advice| format!("<li><b>The store</b>: {advice}.</li>\n")));
        let advice: String = for_store.into_iter().chain(self.datasets.iter().filter_map(advice)).collect();
        let advice =
            if advice.is_empty() { "<p>Nothing stands out.</p>".to_owned() } else { format!("<ul>\n{advice}</ul>") };
        format!(
            "{HEAD}<dl>{totals}</dl>
<meter aria-label=\"share of the budget in use\" value=\"{used}\" max=\"{budget}\"></meter>
<h2>Datasets</h2>
<div class=\"wide\"><table>
{headings}{rows}</table></div>
{curve}<h2>Advice</h2>
{advice}
</html>
"
        )
    }

    /// The charts have the store, and the datasets that are read most. The table under them has every dataset.
    fn curve_section(&self) -> String {
        let cells = self.curve_cells();
        let Some((headings, rows)) = cells.split_first() else { return String::new() };
        let mut datasets: Vec<_> = self.datasets_with_curves().collect();
        datasets.sort_by_key(|dataset| std::cmp::Reverse(dataset.curve[0].reads));
        let datasets = datasets.iter().map(|dataset| (dataset.title(), &dataset.curve[..]));
        let lines: Vec<_> = std::iter::once(("all reads".to_owned(), &self.curve[..])).chain(datasets).collect();
        let hits = Chart {
            title: "Reads served from memory",
            value: CurvePoint::hit_rate,
            label: |share| format!("{:.0}%", 100.0 * share),
            highest: 1.0,
        };
        let seconds = |point: &CurvePoint| point.time_lost().as_secs_f64();
        let lost = Chart {
            title: "Time spent on recomputes and reloads",
            value: seconds,
            label: |seconds| time(Duration::from_secs_f64(seconds)),
            highest: self.curve.iter().map(seconds).fold(0.0, f64::max),
        };
        let charts = [hits, lost].into_iter().filter(|chart| chart.highest > 0.0);
        let charts: String = charts.map(|chart| chart.draw(&lines, self.budget_bytes)).collect();
        let legend = lines.iter().zip(COLOURS).map(|((name, _), colour)| {
            format!("<span><b style=\"color: {colour}\">&#9473;</b> {}</span>", encode_text(name))
        });
        let (legend, headings) = (legend.collect::<String>(), row("th", headings, 1));
        let rows: String = rows.iter().map(|cells| row("td", cells, 1)).collect();
        format!(
            "<h2>Other budgets</h2>
<div class=\"charts\">{charts}</div>
<p class=\"legend\">{legend}</p>
<div class=\"wide\"><table>
{headings}{rows}</table></div>
"
        )
    }
}

fn row(tag: &str, cells: &[String], text_columns: usize) -> String {
    let cell = |(column, text): (usize, &String)| {
        let class = if column < text_columns { " class=\"text\"" } else { "" };
        format!("<{tag}{class}>{}</{tag}>", encode_text(text))
    };
    format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
}

fn advice(dataset: &DatasetReport) -> Option<String> {
    dataset.advice.map(|advice| format!("<li><b>{}</b> is {advice}.</li>\n", encode_text(&dataset.title())))
}
