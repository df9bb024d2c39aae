//! The plots, as SVG.

use std::collections::BTreeMap;

use anyhow::Result;
use plotters::prelude::*;

use crate::record::{Record, list, text};

/// The points of each line, by its label.
pub type Lines = BTreeMap<String, Vec<(f64, f64)>>;

pub struct Panel {
    pub x_title: &'static str,
    pub y_title: &'static str,
    pub lines: Lines,
}

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
];

const SWEEPS: [(&str, &str); 6] = [
    ("lanes", "signatures in a small call"),
    ("large-batches", "signatures in a large call"),
    ("message-size", "bytes in a message"),
    ("threads", "threads"),
    ("hot-keys", "hot keys"),
    ("sustained", "seconds with every CPU busy"),
];

/// Draws the verifier's sweeps.
pub fn verifier(record: &Record) -> Result<String> {
    draw(&SWEEPS.map(|(sweep, x_title)| {
        let mut lines = Lines::new();
        for point in list(&record.get("verifier")["sweeps"][sweep]) {
            if let (Some(x), Some(rate)) = (point["x"].as_f64(), point["per_second"].as_f64()) {
                let label = text(&point["series"]).replace('/', ", ");
                lines.entry(label).or_default().push((x, rate / 1e3));
            }
        }
        Panel {
            x_title,
            y_title: "thousand signatures a second",
            lines,
        }
    }))
}

/// Draws the daemon's latency over UDP against its load.
pub fn offered_load(records: &[Record]) -> Result<String> {
    draw(
        &[("p50_us", "median µs"), ("p99_us", "p99 µs")].map(|(field, y_title)| {
            let line = |record: &Record| {
                let steps = record
                    .rows()
                    .iter()
                    .filter(|row| text(&row["name"]).starts_with("daemon/load/"));
                let points = steps.filter_map(|row| {
                    Some((
                        row["offered_per_second"].as_f64()? / 1e3,
                        row[field].as_f64()?,
                    ))
                });
                (record.class.label.to_owned(), points.collect())
            };
            let lines = records.iter().map(line).collect();
            Panel {
                x_title: "thousand packets offered a second",
                y_title,
                lines,
            }
        }),
    )
}

/// Draws the panels two abreast.
pub fn draw(panels: &[Panel]) -> Result<String> {
    let (mut svg, rows) = (String::new(), panels.len().div_ceil(2));
    let root = SVGBackend::with_string(&mut svg, (920, 320 * rows as u32)).into_drawing_area();
    root.fill(&WHITE)?;
    for (area, panel) in root.split_evenly((rows, 2)).into_iter().zip(panels) {
        let points = || panel.lines.values().flatten();
        let right = points().map(|point| point.0).fold(1.0, f64::max);
        let top = points().map(|point| point.1).fold(1.0, f64::max);
        // A sweep that doubles its way through a wide range needs a logarithmic axis.
        let is_wide = right >= 1024.0;
        let place = |x: f64| if is_wide { x.log2() } else { x };
        let left = points()
            .map(|point| place(point.0))
            .fold(place(right), f64::min);
        let mut chart = ChartBuilder::on(&area)
            .margin(14)
            .margin_right(26)
            .x_label_area_size(40)
            .y_label_area_size(55)
            // The room above the lines is for the legend.
            .build_cartesian_2d(left..place(right).max(left + 1.0), 0.0..top * 1.6)?;
        let tick = |&x: &f64| format!("{:.0}", if is_wide { x.exp2() } else { x });
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_labels(((place(right) - left) as usize + 1).clamp(2, 8))
            .x_label_formatter(&tick)
            .y_label_formatter(&|y| format!("{y:.0}"))
            .x_desc(panel.x_title)
            .y_desc(panel.y_title)
            .draw()?;
        for ((label, points), colour) in panel.lines.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.filled().stroke_width(2);
            let points = points.iter().map(|&(x, y)| (place(x), y));
            chart
                .draw_series(LineSeries::new(points, style).point_size(3))?
                .label(label)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        chart
            .configure_series_labels()
            .label_font(("sans-serif", 15))
            .position(SeriesLabelPosition::UpperLeft)
            .draw()?;
    }
    root.present()?;
    drop(root);
    Ok(svg)
}
