//! The ways in which people write numbers and dates, and how each becomes the text that Arrow reads.

use std::borrow::Cow;
use std::sync::LazyLock;

use arrow_array::types::{Date32Type, Float64Type, Int64Type};
use arrow_cast::parse::{Parser, string_to_datetime};
use arrow_schema::{DataType, TimeUnit};
use chrono::{Datelike, NaiveDate, NaiveTime, Timelike, Utc};
use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::args::Decimals;

const DATE_FORMATS: [&str; 14] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d/%m/%y",
    "%m/%d/%y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
];
/// What spreadsheets put between thousands. An ordinary space is left out, since telephone numbers have those.
const NO_BREAK_SPACES: [char; 2] = ['\u{a0}', '\u{202f}'];
const TIME_FORMATS: [&str; 5] = ["T%H:%M", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p"];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Notation {
    /// As Arrow reads it.
    Plain,
    Number(Decimals),
    /// A date in this strftime format, and perhaps a time after it.
    Date(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Spelling {
    pub(super) notation: Notation,
    pub(super) data_type: DataType,
}

impl Spelling {
    pub(super) fn plain(data_type: DataType) -> Self {
        Self { notation: Notation::Plain, data_type }
    }

    /// What a column may turn out to be, the narrowest types first.
    pub(super) fn candidates(decimals: Option<Decimals>, date_format: Option<&str>) -> Vec<Self> {
        let marks = decimals.map_or(vec![Decimals::Point, Decimals::Comma], |mark| vec![mark]);
        let plain = marks.contains(&Decimals::Point).then_some(Notation::Plain);
        let numbers = plain.into_iter().chain(marks.into_iter().map(Notation::Number));
        let formats = date_format.map_or(DATE_FORMATS.to_vec(), |format| vec![format]);
        let dates =
            [Notation::Plain].into_iter().chain(formats.into_iter().map(|format| Notation::Date(format.into())));
        let times = [TimeUnit::Microsecond, TimeUnit::Nanosecond].map(|unit| DataType::Timestamp(unit, None));
        let mut candidates = vec![Self::plain(DataType::Boolean), Self::plain(DataType::Int64)];
        let mut add = |notation: Notation, types: &[DataType]| {
            candidates.extend(types.iter().cloned().map(|data_type| Self { notation: notation.clone(), data_type }));
        };
        numbers.for_each(|notation| add(notation, &[DataType::Int64, DataType::Float64]));
        dates.for_each(|notation| add(notation, &[&[DataType::Date32], &times[..]].concat()));
        // Digits that no number holds as they are: codes with leading zeros, and very long ids.
        add(Notation::Plain, &[DataType::Utf8]);
        candidates
    }

    /// Whether the value is written this way, and its type holds all of it.
    pub(super) fn reads(&self, value: &str) -> bool {
        let Some(text) = self.notation.to_plain(value) else { return false };
        let digits = text.trim_start_matches(['+', '-']);
        let is_whole = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let is_code = is_whole && digits.len() > 1 && digits.starts_with('0');
        match self.data_type {
            DataType::Boolean => text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false"),
            DataType::Int64 => !is_code && Int64Type::parse(&text).is_some(),
            DataType::Float64 => Float64Type::parse(&text).is_some_and(|number| {
                !is_code && (!is_whole || digits.len() < 16 || format!("{:.0}", number.abs()) == digits)
            }),
            DataType::Date32 => text.len() == 10 && !is_whole && Date32Type::parse(&text).is_some(),
            DataType::Timestamp(unit, _) => {
                text.as_bytes().get(4) == Some(&b'-')
                    && string_to_datetime(&Utc, &text).is_ok_and(|time| match unit {
                        TimeUnit::Nanosecond => time.timestamp_nanos_opt().is_some(),
                        _ => time.nanosecond().is_multiple_of(1000),
                    })
            }
            DataType::Null => false,
            _ => is_whole,
        }
    }
}

impl Notation {
    pub(super) fn to_plain<'a>(&self, value: &'a str) -> Option<Cow<'a, str>> {
        static NUMBERS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [(',', r"\."), ('.', ",")].map(|(mark, point)| {
                let group = format!("[{mark}{}]", String::from_iter(NO_BREAK_SPACES));
                let pattern =
                    format!("^[+-]?([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)({point}[0-9]+)?([eE][+-]?[0-9]+)?$");
                Regex::new(&pattern).expect("the pattern is valid")
            })
        });
        let ungrouped = |mark: char| value.replace(|found| found == mark || NO_BREAK_SPACES.contains(&found), "");
        match self {
            Self::Plain => Some(value.into()),
            Self::Number(mark) if !NUMBERS[*mark as usize].is_match(value) => None,
            Self::Number(_) if value.is_ascii() && !value.contains(['.', ',']) => Some(value.into()),
            Self::Number(Decimals::Point) => Some(ungrouped(',').into()),
            Self::Number(Decimals::Comma) => Some(ungrouped('.').replace(',', ".").into()),
            Self::Date(format) => match NaiveDate::parse_and_remainder(value, format).ok()? {
                // `%Y` takes any number of digits, and would read a version number as a date.
                (date, _) if date.year() < 1000 => None,
                (date, "") => Some(date.to_string().into()),
                (date, rest) => {
                    let time = TIME_FORMATS.iter().find_map(|format| NaiveTime::parse_from_str(rest, format).ok())?;
                    Some(date.and_time(time).to_string().into())
                }
            },
        }
    }

    /// The flag that chooses this notation.
    pub(super) fn flag(&self) -> String {
        match self {
            Self::Plain | Self::Number(Decimals::Point) => "--decimals point".to_owned(),
            Self::Number(Decimals::Comma) => "--decimals comma".to_owned(),
            Self::Date(format) => format!("--date-format '{format}'"),
        }
    }
}
