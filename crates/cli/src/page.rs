//! The page that `levels --html` writes.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use html_escape::encode_text;

use crate::chart;
use crate::report::Report;
use crate::text::one_line;

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Storage levels</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d232a; max-width: 66rem; margin: 2rem auto; padding: 0 1rem }
.verdict { background: #fdf3cf; padding: .8rem 1rem }
.wide { overflow-x: auto }
svg { min-width: 40rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3rem .7rem; border-bottom: 1px solid #dde1e6; text-align: left; vertical-align: top }
.figures :is(th, td):not(:first-child, [colspan]) { text-align: right; white-space: nowrap }
p, td + td, .columns td { overflow-wrap: anywhere }
</style>
<h1>Storage levels</h1>
"#;

/// Checks the page's path before the measurements, which may take long.
pub fn check_target(target: &Path, input: Option<&Path>) -> Result<()> {
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(folder.is_dir(), "--html {}: there is no folder {}", target.display(), folder.display());
    let names_folder = target.is_dir() || target.as_os_str().as_encoded_bytes().ends_with(b"/");
    ensure!(!names_folder, "--html {} is a folder", target.display());
    let is_input = input.is_some_and(|input| same_file::is_same_file(input, target).unwrap_or(false));
    ensure!(!is_input, "--html {} would overwrite the input", target.display());
    // `--html data.csv`, with the page's name forgotten, must not overwrite the data.
    let is_page =
        target.extension().is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm"));
    let has_contents = target.metadata().is_ok_and(|found| found.is_file() && found.len() > 0);
    ensure!(is_page || !has_contents, "--html {} exists, and only a file named .html is overwritten", target.display());
    // Only opening it tells whether it can be written. A pipe or device is left alone, since opening one may block.
    let tried = match target.metadata() {
        Ok(found) if !found.is_file() => Ok(()),
        Ok(_) => File::options().append(true).open(target).map(drop),
        Err(_) if target.is_symlink() => Ok(()),
        Err(_) => File::create_new(target).and_then(|_| std::fs::remove_file(target)),
    };
    tried.with_context(|| format!("--html {} cannot be written", target.display()))
}

pub fn write(target: &Path, report: &Report<'_>) -> Result<()> {
    std::fs::write(target, page(report)).with_context(|| format!("cannot write {}", target.display()))
}

fn page(report: &Report<'_>) -> String {
    let recommendation = report.recommendation();
    let verdict = match (&recommendation, report.verdict()) {
        (Some(chosen), _) => format!("<b>Recommended: {}.</b> {}", chosen.level, encode_text(&chosen.reason)),
        (None, outcome) => {
            let reason = outcome.err().map(|error| one_line(&error.to_string())).unwrap_or_default();
            format!("<b>No recommendation.</b> {}", encode_text(&reason))
        }
    };
    let chart = chart::svg(&report.measured(), recommendation.map(|chosen| chosen.level), report.file_bytes_per_row());
    let levels = report.levels.iter().map(|(level, outcome)| match outcome {
        Ok(figures) => row("td", report.cells(*level, figures)),
        Err(reason) => {
            let (span, reason) = (report.headings().len() - 1, one_line(reason));
            format!("<tr><td>{level}</td><td colspan=\"{span}\">failed: {}</td></tr>\n", encode_text(&reason))
        }
    });
    let conditions = report.conditions().into_iter().map(|(name, text)| row("td", [name.to_owned(), text]));
    let conditions: String = conditions.collect();
    let columns = report.columns().map(|cells| row("td", cells));
    format!(
        "{HEAD}<p class=\"verdict\">{verdict}</p>
<div class=\"wide\">
{chart}
</div>
<h2>Figures</h2>
<div class=\"wide\"><table class=\"figures\">\n{}{}</table></div>
<h2>Conditions</h2>
<table>\n{conditions}</table>
<h2>Columns</h2>
<table class=\"columns\">\n{}{}</table>
</html>
",
        row("th", report.headings().into_iter().map(String::from)),
        levels.collect::<String>(),
        row("th", report.column_headings().into_iter().map(String::from)),
        columns.collect::<String>(),
    )
}

fn row(tag: &str, cells: impl IntoIterator<Item = String>) -> String {
    let cells: String = cells.into_iter().map(|text| format!("<{tag}>{}</{tag}>", encode_text(&text))).collect();
    format!("<tr>{cells}</tr>\n")
}
