//! The report as a web page.

use html_escape::encode_text;

use super::table::{HEADINGS, TEXT_COLUMNS};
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
</style>
<h1>Storage report</h1>
"#;

impl Report {
    /// The report as one HTML page, which has no scripts and loads nothing.
    pub fn to_html(&self) -> String {
        let totals = self.totals().map(|(name, bytes)| format!("<div><dt>{name}<dd>{bytes}</div>")).concat();
        let (used, budget) = (self.storage_bytes + self.execution_bytes, self.budget_bytes);
        let headings = row("th", HEADINGS.map(String::from));
        let rows: String = self.datasets.iter().map(|dataset| row("td", dataset.cells())).collect();
        let advice: String = self.datasets.iter().filter_map(advice).collect();
        let advice =
            if advice.is_empty() { "<p>Nothing stands out.</p>".to_owned() } else { format!("<ul>\n{advice}</ul>") };
        format!(
            "{HEAD}<dl>{totals}</dl>
<meter aria-label=\"share of the budget in use\" value=\"{used}\" max=\"{budget}\"></meter>
<h2>Datasets</h2>
<div class=\"wide\"><table>
{headings}{rows}</table></div>
<h2>Advice</h2>
{advice}
</html>
"
        )
    }
}

fn row(tag: &str, cells: [String; HEADINGS.len()]) -> String {
    let cell = |(column, text): (usize, &String)| {
        let class = if column < TEXT_COLUMNS { " class=\"text\"" } else { "" };
        format!("<{tag}{class}>{}</{tag}>", encode_text(text))
    };
    format!("<tr>{}</tr>\n", cells.iter().enumerate().map(cell).collect::<String>())
}

fn advice(dataset: &DatasetReport) -> Option<String> {
    dataset.advice.map(|advice| format!("<li><b>{}</b> is {advice}.</li>\n", encode_text(&dataset.title())))
}
