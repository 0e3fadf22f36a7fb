//! Which of the measured levels to use, and why.

use bytesize::ByteSize;
use offheap::StorageLevel;

use crate::job::Figures;
use crate::text::milliseconds;

/// Scans, and then sizes, that are within this factor of the best count as equal to it.
const TIE: f64 = 1.1;

pub struct Recommendation {
    pub level: StorageLevel,
    pub reason: String,
}

/// With a selective scan, this is the geometric mean of the two times, so that halving either counts the same.
fn scan_time(figures: &Figures) -> f64 {
    figures.selective_seconds.map_or(figures.scan_seconds, |selective| (selective * figures.scan_seconds).sqrt())
}

/// The fastest scans win. Of equals, the least memory does, and then the level that copes best with more data.
pub fn recommend(measured: &[(StorageLevel, &Figures)]) -> Option<Recommendation> {
    let least = |levels: &[(StorageLevel, &Figures)], figure: fn(&Figures) -> f64| {
        levels.iter().map(|(_, figures)| figure(figures)).fold(f64::INFINITY, f64::min)
    };
    let (best_scan, mut equals) = (least(measured, scan_time), measured.to_vec());
    equals.retain(|(_, figures)| scan_time(figures) <= best_scan * TIE);
    let (as_fast, least_memory) = (equals.len(), least(&equals, |figures| figures.memory_bytes as f64));
    equals.retain(|(_, figures)| figures.memory_bytes as f64 <= least_memory * TIE);
    let &(level, figures) =
        equals.iter().min_by_key(|(level, _)| (*level != StorageLevel::AUTO, !level.uses_disk()))?;

    let mut reason = match (measured.len(), as_fast, equals.len()) {
        (1, ..) => "It is the only level that was measured.",
        (_, 1, _) if figures.selective_seconds.is_some() => "Its two scans, weighed alike, are the fastest.",
        (_, 1, _) => "Its scan is the fastest.",
        (_, _, 1) => "Of the levels whose scans are within 10% of the fastest, it takes the least memory.",
        _ if level == StorageLevel::AUTO => {
            "It is within 10% of the fastest scan and of the least memory at that speed, and it adapts when memory is short."
        }
        _ if level.uses_disk() => "It is within 10% of the fastest scan and of the least memory at that speed, and it can spill.",
        _ => "It is within 10% of the fastest scan and of the least memory at that speed.",
    }
    .to_owned();
    reason += &format!(" A pass takes {} in {}", milliseconds(figures.scan_seconds), ByteSize(figures.memory_bytes));
    reason += " of memory";
    if figures.disk_bytes > 0 {
        reason += &format!(" and {} of disk", ByteSize(figures.disk_bytes));
    }
    if let Some(bytes) = figures.bytes_per_row {
        reason += &format!(" ({bytes:.1} bytes a row)");
    }
    if let Some((_, uncached)) = measured.iter().find(|(other, _)| *other == StorageLevel::NONE && *other != level) {
        reason += &format!(", against {} uncached", milliseconds(uncached.scan_seconds));
    }
    let selective = measured.iter().filter_map(|(level, figures)| Some((level, figures.selective_seconds?)));
    if let Some((own, (fastest, best))) = figures.selective_seconds.zip(selective.min_by(|a, b| a.1.total_cmp(&b.1))) {
        reason += &format!(". The selective scan takes {}", milliseconds(own));
        if own > best * TIE {
            reason += &format!("; if that is all you run, {fastest} takes {}", milliseconds(best));
        }
    }
    Some(Recommendation { level, reason: reason + "." })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(levels: &[(&str, f64, u64)]) -> Option<(String, String)> {
        let figures = |&(_, scan_seconds, memory_bytes): &(&str, f64, u64)| Figures {
            scan_seconds,
            memory_bytes,
            ..Figures::default()
        };
        let all: Vec<_> = levels.iter().map(figures).collect();
        let measured: Vec<_> = levels.iter().map(|level| level.0.parse().unwrap()).zip(&all).collect();
        recommend(&measured).map(|chosen| (chosen.level.to_string(), chosen.reason))
    }

    #[test]
    fn speed_decides_then_memory_then_coping_with_more_data() {
        for (levels, level, reason) in [
            (
                &[("NONE", 9.0, 0), ("MEMORY_ONLY", 1.0, 900), ("AUTO", 1.2, 100)][..],
                "MEMORY_ONLY",
                "9000.0 ms uncached",
            ),
            (&[("MEMORY_ONLY", 1.0, 900), ("OFF_HEAP", 1.05, 100)], "OFF_HEAP", "least memory"),
            (&[("OFF_HEAP", 1.0, 100), ("AUTO", 1.05, 101)], "AUTO", "adapts"),
            (&[("MEMORY_ONLY", 1.0, 100), ("OFF_HEAP", 1.0, 100)], "OFF_HEAP", "can spill"),
            (&[("AUTO", 1.0, 100), ("NONE", 1.05, 0)], "NONE", "least memory"),
            (&[("DISK_ONLY", 1.0, 0)], "DISK_ONLY", "only level"),
        ] {
            let chosen = choice(levels).unwrap();
            assert!(chosen.0 == level && chosen.1.contains(reason), "{chosen:?}");
        }
        assert_eq!(choice(&[]), None);
    }

    #[test]
    fn a_selective_scan_counts_as_much_as_the_full_one() {
        let figures = |scan_seconds, selective| Figures {
            scan_seconds,
            selective_seconds: Some(selective),
            ..Figures::default()
        };
        let choose = |packed: Figures| {
            recommend(&[(StorageLevel::OFF_HEAP, &figures(1.0, 1.0)), (StorageLevel::MEMORY_ONLY_SER, &packed)])
                .unwrap()
        };
        assert_eq!(choose(figures(4.0, 0.1)).level, StorageLevel::MEMORY_ONLY_SER);
        let plain = choose(figures(4.0, 0.5));
        assert!(plain.level == StorageLevel::OFF_HEAP && plain.reason.ends_with("MEMORY_ONLY_SER takes 500.0 ms."));
    }
}
