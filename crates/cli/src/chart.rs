//! Time and memory by level, as SVG that needs no style sheet.

use bytesize::ByteSize;
use offheap::StorageLevel;

use crate::job::Figures;
use crate::text::milliseconds;

const WIDTH: f64 = 900.0;
const ROW: f64 = 30.0;
const TOP: f64 = 44.0;
const LONGEST_BAR: f64 = 240.0;
/// Where the two panels' bars start.
const TIME_LEFT: f64 = 205.0;
const SIZE_LEFT: f64 = 545.0;

const BLUE: &str = "#2a6fb0";
const GREEN: &str = "#2f8558";
const GREY: &str = "#c3c9d0";

pub fn svg(measured: &[(StorageLevel, &Figures)], recommended: Option<StorageLevel>) -> String {
    let scale = |figure: fn(&Figures) -> f64| {
        LONGEST_BAR / measured.iter().map(|(_, figures)| figure(figures)).fold(1e-9, f64::max)
    };
    let per_second = scale(|figures| figures.scan_seconds);
    let per_byte = scale(|figures| figures.memory_bytes.max(figures.disk_bytes) as f64);
    let height = TOP + ROW * measured.len() as f64 + 12.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" role="img"
 font-family="system-ui, sans-serif" font-size="13" fill="#1d232a">
<title>Scan time and memory by storage level</title>
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<g font-weight="bold"><text x="{TIME_LEFT}" y="28">Time for one scan</text><text x="{SIZE_LEFT}" y="28">Memory (green) and disk (grey)</text></g>
"##
    );
    for (row, (level, figures)) in measured.iter().enumerate() {
        let top = TOP + ROW * row as f64;
        let text = |x: f64, words: &str| format!(r#"<text x="{x:.1}" y="{}">{words}</text>"#, top + 19.0);
        let bar = |x: f64, below: f64, width: f64, height: f64, colour: &str| {
            format!(r#"<rect x="{x}" y="{}" width="{width:.1}" height="{height}" fill="{colour}"/>"#, top + below)
        };
        if recommended == Some(*level) {
            svg += &bar(0.0, 0.0, WIDTH, ROW, "#fdf3cf");
        }
        let time = figures.scan_seconds * per_second;
        let [memory, disk] = [figures.memory_bytes, figures.disk_bytes].map(|bytes| bytes as f64 * per_byte);
        svg += &text(12.0, &level.to_string());
        svg += &(bar(TIME_LEFT, 6.0, time, 18.0, BLUE)
            + &text(TIME_LEFT + time + 6.0, &milliseconds(figures.scan_seconds)));
        let memory_text = ByteSize(figures.memory_bytes).to_string();
        if figures.disk_bytes == 0 {
            svg += &(bar(SIZE_LEFT, 6.0, memory, 18.0, GREEN) + &text(SIZE_LEFT + memory + 6.0, &memory_text));
        } else {
            svg += &(bar(SIZE_LEFT, 4.0, memory, 11.0, GREEN) + &bar(SIZE_LEFT, 16.0, disk, 11.0, GREY));
            for (width, baseline, words) in
                [(memory, 14.0, memory_text), (disk, 26.0, ByteSize(figures.disk_bytes).to_string())]
            {
                let (x, y) = (SIZE_LEFT + width + 6.0, top + baseline);
                svg += &format!(r#"<text x="{x:.1}" y="{y}" font-size="11">{words}</text>"#);
            }
        }
        svg += "\n";
    }
    svg + "</svg>"
}
