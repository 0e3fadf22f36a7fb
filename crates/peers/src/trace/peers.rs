//! The peers' eviction policies, each set up for its best hit rate on one thread.
//!
//! Each has one shard, since shards split the capacity and can only lose hits. The hasher's seed is fixed, so
//! that a run can be repeated.

use std::fmt;
use std::sync::Arc;

use anyhow::Result;
use foldhash::quality::FixedState;
use foyer::{EvictionConfig, FifoConfig, LfuConfig, LruConfig, S3FifoConfig, SieveConfig};
use moka::policy::EvictionPolicy;
use serde::{Deserialize, Serialize};

use super::replay::{ReadPage, contents};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Peer {
    MokaTinyLfu,
    MokaLru,
    QuickCache,
    FoyerFifo,
    FoyerLru,
    FoyerLfu,
    /// foyer's default frequency sketch has about 2,700 counters a row whatever the capacity, and halves them
    /// after as many reads. This one has four for each entry.
    FoyerLfuLargeSketch,
    FoyerS3Fifo,
    FoyerSieve,
}

impl Peer {
    pub const ALL: [Self; 9] = [
        Self::MokaTinyLfu,
        Self::MokaLru,
        Self::QuickCache,
        Self::FoyerFifo,
        Self::FoyerLru,
        Self::FoyerLfu,
        Self::FoyerLfuLargeSketch,
        Self::FoyerS3Fifo,
        Self::FoyerSieve,
    ];

    pub(super) fn build(self, entries: usize) -> Result<ReadPage> {
        Ok(match self {
            Self::MokaTinyLfu => moka(entries, EvictionPolicy::tiny_lfu()),
            Self::MokaLru => moka(entries, EvictionPolicy::lru()),
            Self::QuickCache => quick_cache(entries)?,
            Self::FoyerFifo => foyer(entries, FifoConfig::default().into()),
            Self::FoyerLru => foyer(entries, LruConfig::default().into()),
            Self::FoyerLfu => foyer(entries, LfuConfig::default().into()),
            Self::FoyerLfuLargeSketch => {
                // A count-min sketch with an error of `eps` has `e / eps` counters a row.
                let cmsketch_eps = std::f64::consts::E / (4 * entries) as f64;
                foyer(entries, LfuConfig { cmsketch_eps, ..LfuConfig::default() }.into())
            }
            Self::FoyerS3Fifo => foyer(entries, S3FifoConfig::default().into()),
            Self::FoyerSieve => foyer(entries, SieveConfig.into()),
        })
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MokaTinyLfu => "moka_tinylfu",
            Self::MokaLru => "moka_lru",
            Self::QuickCache => "quick_cache",
            Self::FoyerFifo => "foyer_fifo",
            Self::FoyerLru => "foyer_lru",
            Self::FoyerLfu => "foyer_lfu",
            Self::FoyerLfuLargeSketch => "foyer_lfu_large_sketch",
            Self::FoyerS3Fifo => "foyer_s3fifo",
            Self::FoyerSieve => "foyer_sieve",
        })
    }
}

fn read_through(get: impl Fn(u64) -> bool + 'static, insert: impl Fn(u64, &[u8]) + 'static) -> ReadPage {
    Box::new(move |page| {
        let is_hit = get(page);
        if !is_hit {
            insert(page, &contents(page));
        }
        Ok(is_hit)
    })
}

fn moka(entries: usize, policy: EvictionPolicy) -> ReadPage {
    let builder = moka::sync::Cache::<u64, Arc<[u8]>>::builder().max_capacity(entries as u64).eviction_policy(policy);
    let cache = builder.build_with_hasher(FixedState::default());
    let reader = cache.clone();
    read_through(move |page| reader.get(&page).is_some(), move |page, bytes| cache.insert(page, bytes.into()))
}

fn quick_cache(entries: usize) -> Result<ReadPage> {
    let options = quick_cache::OptionsBuilder::new()
        .shards(1)
        .estimated_items_capacity(entries)
        .weight_capacity(entries as u64)
        .build()?;
    let cache = Arc::new(quick_cache::sync::Cache::<u64, Arc<[u8]>, _, _>::with_options(
        options,
        quick_cache::UnitWeighter,
        FixedState::default(),
        quick_cache::sync::DefaultLifecycle::default(),
    ));
    let reader = Arc::clone(&cache);
    Ok(read_through(move |page| reader.get(&page).is_some(), move |page, bytes| cache.insert(page, bytes.into())))
}

/// foyer counts references to its entries itself, so a value needs no `Arc`.
fn foyer(entries: usize, policy: EvictionConfig) -> ReadPage {
    let cache = foyer::CacheBuilder::<u64, Box<[u8]>, _>::new(entries)
        .with_shards(1)
        .with_eviction_config(policy)
        .with_hash_builder(FixedState::default())
        .build::<foyer::CacheProperties>();
    let reader = cache.clone();
    read_through(move |page| reader.get(&page).is_some(), move |page, bytes| drop(cache.insert(page, bytes.into())))
}
