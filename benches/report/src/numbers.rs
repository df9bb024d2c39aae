//! Numbers as a reader wants them. One that is missing, or infinite, is a dash.

/// Three significant digits, with commas between thousands.
pub fn figure(value: f64) -> String {
    let scientific = format!("{value:.2e}");
    let Some((_, exponent)) = scientific.split_once('e') else {
        return "–".to_owned();
    };
    let decimals = (2 - exponent.parse().unwrap_or(0_i32)).max(0) as usize;
    let mut text = format!("{:.decimals$}", scientific.parse().unwrap_or(value));
    if decimals == 0 {
        let digits = text.trim_start_matches('-').len();
        let end = text.len();
        for from_end in (3..digits).step_by(3) {
            text.insert(end - from_end, ',');
        }
    }
    text
}

#[test]
fn rounding_keeps_three_digits() {
    let values = [0.012345, 9.996, 41.0, 999.6, 1_234_567.0, -1234.0, f64::NAN];
    let expected = [
        "0.0123",
        "10.0",
        "41.0",
        "1,000",
        "1,230,000",
        "-1,230",
        "–",
    ];
    assert_eq!(values.map(figure), expected);
}
