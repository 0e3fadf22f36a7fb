//! Time and size by level, as SVG that needs no style sheet.

use bytesize::ByteSize;
use offheap::StorageLevel;

use crate::job::Figures;
use crate::text::milliseconds;

const ROW: f64 = 30.0;
const TOP: f64 = 44.0;
/// Where the first panel's bars start, and how far apart the panels are.
const LEFT: f64 = 185.0;
const PANEL: f64 = 205.0;
const LONGEST_BAR: f64 = 120.0;

const BLUE: &str = "#2a6fb0";
const GREEN: &str = "#2f8558";
const GREY: &str = "#c3c9d0";

/// A bar's value, its label and its colour.
type Bar = (f64, String, &'static str);

/// One figure for every level. A level may have no bar in it, or two.
struct Panel {
    title: &'static str,
    rows: Vec<Vec<Bar>>,
}

/// `file_bytes_a_row` gets a row of its own, below the levels.
pub fn svg(
    measured: &[(StorageLevel, &Figures)],
    recommended: Option<StorageLevel>,
    file_bytes_a_row: Option<f64>,
) -> String {
    let panel = |title, bars: &dyn Fn(&Figures) -> Vec<Bar>| Panel {
        title,
        rows: measured.iter().map(|(_, figures)| bars(figures)).collect(),
    };
    let time = |seconds: f64| (seconds, milliseconds(seconds), BLUE);
    let per_row = |bytes: f64, colour| (bytes, format!("{bytes:.1}"), colour);
    let size = |bytes: u64, colour| (bytes as f64, ByteSize(bytes).to_string(), colour);
    let mut panels = vec![
        panel("Scan of every value", &|figures| vec![time(figures.scan_seconds)]),
        panel("Selective scan", &|figures| figures.selective_seconds.map(time).into_iter().collect()),
        panel("Bytes a row", &|figures| figures.bytes_per_row.map(|bytes| per_row(bytes, GREEN)).into_iter().collect()),
        panel("Memory (green), disk (grey)", &|figures| {
            let disk = (figures.disk_bytes > 0).then(|| size(figures.disk_bytes, GREY));
            std::iter::once(size(figures.memory_bytes, GREEN)).chain(disk).collect()
        }),
    ];
    panels[2].rows.extend(file_bytes_a_row.map(|bytes| vec![per_row(bytes, GREY)]));
    panels.retain(|panel| panel.rows.iter().any(|bars| !bars.is_empty()));
    let names = measured.iter().map(|(level, _)| level.to_string());
    let names: Vec<_> = names.chain(file_bytes_a_row.map(|_| "the file itself".to_owned())).collect();

    let (width, height) = (LEFT + PANEL * panels.len().max(3) as f64 + 20.0, TOP + ROW * names.len() as f64 + 12.0);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img"
 font-family="system-ui, sans-serif" font-size="13" fill="#1d232a">
<title>Scan times and size by storage level</title>
<rect width="{width}" height="{height}" fill="#fff"/>
"##
    );
    for (row, name) in names.iter().enumerate() {
        let top = TOP + ROW * row as f64;
        if measured.get(row).is_some_and(|(level, _)| recommended == Some(*level)) {
            svg += &format!(r##"<rect y="{top}" width="{width}" height="{ROW}" fill="#fdf3cf"/>"##);
        }
        svg += &format!(r#"<text x="12" y="{}">{name}</text>"#, top + 19.0);
    }
    for (index, panel) in panels.iter().enumerate() {
        svg += &panel.draw(LEFT + PANEL * index as f64);
    }
    svg + "\n</svg>"
}

impl Panel {
    fn draw(&self, left: f64) -> String {
        let greatest = self.rows.iter().flatten().map(|&(value, ..)| value).fold(1e-9, f64::max);
        let mut svg = format!("\n<text x=\"{left}\" y=\"28\" font-weight=\"bold\">{}</text>", self.title);
        for (row, bars) in self.rows.iter().enumerate() {
            let (inset, height, font) = if bars.len() == 1 { (6.0, 18.0, 13) } else { (3.5, 11.0, 11) };
            for (place, (value, label, colour)) in bars.iter().enumerate() {
                let (top, width) =
                    (TOP + ROW * row as f64 + inset + 12.0 * place as f64, LONGEST_BAR * value / greatest);
                let (x, y) = (left + width + 6.0, top + height / 2.0 + 4.0);
                svg += &format!(r#"<rect x="{left}" y="{top}" width="{width:.1}" height="{height}" fill="{colour}"/>"#);
                svg += &format!(r#"<text x="{x:.1}" y="{y}" font-size="{font}">{label}</text>"#);
            }
        }
        svg
    }
}
