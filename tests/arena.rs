use offheap::arena::{ALIGNMENT, Arena, ArenaError, Buffer};

const MIB: usize = 1 << 20;

#[test]
fn random_use_never_overlaps_buffers_or_passes_the_limit() {
    for seed in 0..8 {
        let (mut random, arena) = (fastrand::Rng::with_seed(seed), Arena::new(2 * MIB));
        let mut live: Vec<(Buffer, u8)> = Vec::new();
        for _ in 0..3000 {
            let len = random.usize(..=1 << random.clone().u8(..19));
            match arena.allocate(len) {
                Ok(mut buffer) if live.is_empty() || random.u8(..5) > 1 => {
                    assert!(buffer.len() == len && buffer.as_ptr().addr() % ALIGNMENT == 0);
                    let byte = random.u8(..);
                    buffer.fill(byte);
                    buffer.truncate(random.usize(..=2 * len));
                    live.push((buffer, byte));
                }
                _ => {
                    let (buffer, byte) = live.swap_remove(random.usize(..live.len()));
                    assert!(*buffer == *vec![byte; buffer.len()]);
                }
            }
            assert!(arena.stats().resident_bytes <= 2 * MIB);
            assert_eq!(
                arena.stats().allocated_bytes,
                live.iter().map(|(buffer, _)| buffer.len().max(1).next_multiple_of(ALIGNMENT)).sum::<usize>()
            );
        }
        live.clear();
        arena.trim().unwrap();
        assert_eq!(arena.stats().resident_bytes, 0);
    }
}

#[test]
fn scattered_free_room_serves_one_large_request() {
    let arena = Arena::new(8 * MIB);
    let mut buffers: Vec<_> = (0..128).map(|_| arena.allocate(64 << 10).ok()).collect();
    assert!(matches!(arena.allocate(1), Err(ArenaError::Full { .. })));
    buffers.iter_mut().step_by(2).for_each(|buffer| *buffer = None);
    arena.allocate(4 * MIB).unwrap().fill(1);
    assert_eq!(arena.stats().resident_bytes, 8 * MIB);
}

#[test]
fn small_buffers_share_pages_and_freed_pages_are_reused() {
    let arena = Arena::new(MIB);
    let buffers: Vec<_> = (0..1024).map(|_| arena.allocate(100).unwrap()).collect();
    assert_eq!(arena.stats().resident_bytes, 1024 * 128);
    let first = buffers[0].as_ptr();
    drop(buffers);
    assert_eq!(arena.stats().idle_bytes, 1024 * 128);
    assert_eq!(arena.allocate(1024 * 128).unwrap().as_ptr(), first);
}

#[test]
fn a_buffer_outlives_its_arena_and_absurd_requests_fail() {
    let mut buffer = Arena::new(MIB).allocate(10).unwrap();
    buffer.fill(3);
    assert_eq!(*buffer, [3; 10]);
    assert!(Arena::new(usize::MAX).allocate(usize::MAX).is_err());
    assert!(Arena::new(usize::MAX).allocate(1 << 60).is_err());
    assert!(Arena::new(0).allocate(0).is_err());
}
