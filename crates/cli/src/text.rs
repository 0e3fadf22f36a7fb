//! Formats names, counts and durations for the terminal and the HTML page.

use indicatif::HumanCount;

/// Text from a file or its name, with nothing in it that a terminal would act on.
pub fn one_line(text: &str) -> String {
    text.chars()
        .map(
            |character| {
                if character.is_control() { character.escape_default().collect() } else { String::from(character) }
            },
        )
        .collect()
}

pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(number), if number == 1 { one } else { many })
}

pub fn milliseconds(seconds: f64) -> String {
    format!("{:.1} ms", seconds * 1000.0)
}
