//! Telling when a number has more digits than a double keeps.

/// Whether reading it as a double loses digits. Any number of up to 17 significant digits is
/// taken to be a double's own, since that is how they are written.
pub(super) fn is_rounded(number: &str) -> bool {
    const DOUBLE_DIGITS: usize = 17;
    number.len() > DOUBLE_DIGITS && {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
        digits.trim_matches('0').len() > DOUBLE_DIGITS
    }
}
