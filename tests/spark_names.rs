//! Storage levels and block names, against those recorded from Spark.

use offheap::{BlockId, DatasetId, StorageLevel};
use serde_json::Value;

fn recorded(list: &str) -> Vec<Value> {
    serde_json::from_str::<Value>(include_str!("data/storage_levels.json")).unwrap()[list].as_array().unwrap().clone()
}

#[test]
fn every_level_parses_in_any_case_to_sparks_flags() {
    for spark in recorded("storageLevels") {
        let (name, flag) = (spark["name"].as_str().unwrap(), |flag: &str| spark[flag].as_bool().unwrap());
        let flags = (
            flag("useDisk"),
            flag("useMemory"),
            flag("useOffHeap"),
            flag("deserialized"),
            spark["replication"].as_u64().unwrap() as u8,
        );
        let level: StorageLevel = name.to_lowercase().parse().unwrap();
        assert_eq!(
            (
                level.uses_disk(),
                level.uses_memory(),
                level.uses_off_heap(),
                level.is_deserialized(),
                level.replication()
            ),
            flags
        );
        assert_eq!(StorageLevel::new(flags.0, flags.1, flags.2, flags.3, flags.4).unwrap(), level);
        assert_eq!(level.to_string(), name);
    }
    assert_eq!(
        "Off_Heap_Only".parse::<StorageLevel>().unwrap(),
        StorageLevel::new(false, true, true, false, 1).unwrap()
    );
}

#[test]
fn an_unknown_level_lists_the_known_ones() {
    for name in ["MEMORY", "", "MEMORY_ONLY_0", "DISK_ONLY_40"] {
        assert!(name.parse::<StorageLevel>().unwrap_err().to_string().contains("MEMORY_AND_DISK_SER"));
    }
    assert!(StorageLevel::new(true, true, false, false, 0).is_err());
}

#[test]
fn block_ids_print_and_parse_as_sparks() {
    let mut checked = 0;
    for spark in recorded("blockIds") {
        let number = |field: &str| spark["fields"][field].to_string().trim_matches('"').parse::<u64>().unwrap();
        let id = match (spark["kind"].as_str().unwrap(), spark["fields"]["field"].as_str()) {
            ("RDDBlockId", _) => BlockId::rdd(number("rddId") as u32, number("splitIndex") as u32),
            ("BroadcastBlockId", Some("")) => BlockId::broadcast(number("broadcastId")),
            ("BroadcastBlockId", Some(field)) => DatasetId::broadcast(number("broadcastId")).key(field),
            ("ShuffleBlockId", _) => {
                BlockId::shuffle(number("shuffleId") as u32, number("mapId"), number("reduceId") as u32)
            }
            ("TaskResultBlockId", _) => BlockId::task_result(number("taskId")),
            _ => continue,
        };
        assert_eq!(id.to_string(), spark["name"]);
        assert_eq!(id.to_string().parse::<BlockId>().unwrap(), id);
        checked += 1;
    }
    assert_eq!(checked, 6);
    for spark in recorded("blockIdParsing") {
        let parsed = spark["input"].as_str().unwrap().parse::<BlockId>().ok().map(|id| id.to_string());
        assert_eq!(parsed.as_deref(), spark["name"].as_str(), "{spark}");
    }
}

#[test]
fn an_engines_key_never_equals_a_spark_name() {
    assert_ne!(BlockId::key("rdd_1_2"), BlockId::rdd(1, 2));
    assert_ne!(DatasetId::named("rdd_1").partition(2), BlockId::rdd(1, 2));
    assert_eq!(DatasetId::rdd(1).partition(2), BlockId::rdd(1, 2));
}
