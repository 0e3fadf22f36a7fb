//! The budget curve as an SVG chart.

use html_escape::encode_text;

use crate::store::curve::CurvePoint;

use super::sizing::DOUBLINGS;
use super::table::size;

const WIDTH: f64 = 500.0;
const HEIGHT: f64 = 230.0;
/// The edges of the plot, inside the labels.
const LEFT: f64 = 62.0;
const RIGHT: f64 = WIDTH - 32.0;
const TOP: f64 = 22.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const GRID_LINES: u32 = 4;

/// Okabe and Ito's colours, which colour-blind readers can tell apart. The store's own line is first.
pub(super) const COLOURS: [&str; 6] = ["currentColor", "#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00"];

pub(super) struct Chart<'a> {
    pub(super) title: &'a str,
    pub(super) value: fn(&CurvePoint) -> f64,
    pub(super) label: fn(f64) -> String,
    /// The value at the top of the plot.
    pub(super) highest: f64,
}

impl Chart<'_> {
    /// `lines` are named curves, the store's first. Budgets run from an eighth to eight times `budget`, by doublings.
    pub(super) fn draw(&self, lines: &[(String, &[CurvePoint])], budget: usize) -> String {
        let reach = f64::from(DOUBLINGS);
        let x = |bytes: f64| LEFT + (RIGHT - LEFT) * ((bytes / budget as f64).log2() + reach) / (2.0 * reach);
        let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / self.highest;
        let grid = (0..=GRID_LINES).map(|line| self.highest * f64::from(line) / f64::from(GRID_LINES)).map(|value| {
            let (y, label, end) = (y(value), (self.label)(value), LEFT - 6.0);
            format!(r#"<path d="M{LEFT} {y:.1}H{RIGHT}"/><text x="{end}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#)
        });
        let ticks = (-DOUBLINGS..=DOUBLINGS)
            .map(|doublings| budget as f64 * f64::from(doublings).exp2())
            .map(|bytes| format!(r#"<text x="{:.1}" y="{}">{}</text>"#, x(bytes), BOTTOM + 18.0, size(bytes as u64)));
        let curves = lines.iter().zip(COLOURS).rev().map(|((name, curve), colour)| {
            let point =
                |point: &CurvePoint| format!("{:.1},{:.1} ", x(point.budget_bytes as f64), y((self.value)(point)));
            let (points, name) = (curve.iter().map(point).collect::<String>(), encode_text(name));
            format!(r#"<polyline points="{points}" stroke="{colour}"><title>{name}</title></polyline>"#)
        });
        let (title, today, parts) = (self.title, x(budget as f64), grid.chain(ticks).chain(curves).collect::<String>());
        format!(
            r#"<figure><figcaption>{title}</figcaption><svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}, by budget">
<path class="today" d="M{today} {TOP}V{BOTTOM}"/><text x="{today}" y="12">today</text>{parts}</svg></figure>
"#
        )
    }
}
