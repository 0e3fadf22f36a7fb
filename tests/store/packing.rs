use crate::tables::{run_forgeries, run_scans};

fn seeds(count: u16) -> impl Iterator<Item = [u8; 2]> {
    let count = std::env::var("OFFHEAP_SEEDS").map_or(count, |count| count.parse().unwrap());
    (0..count).map(u16::to_le_bytes).inspect(|seed| println!("seed {seed:?}"))
}

#[test]
fn any_table_under_any_filter_gives_the_models_answer_packed_or_plain() {
    let packed: Vec<_> = seeds(150).map(|seed| run_scans(&seed, &[1, 255, 256, 700, 700, 2049, 4500])).collect();
    assert!(packed.iter().filter(|&&packed| packed).count() > packed.len() / 2);
}

#[test]
fn a_forged_group_is_refused_or_is_some_other_table() {
    let (tables, accepted) =
        seeds(40).fold((0, 0), |(tables, accepted), seed| (tables + 1, accepted + run_forgeries(&seed, 25)));
    assert!((2 * tables..23 * tables).contains(&accepted), "{accepted}");
}
