use std::fs;
use std::path::Path;
use std::process::Command;

use offheap::checkpoint::Checkpoints;
use offheap::row::{Date, Decimal};
use offheap::{BlockManager, Dataset, Record};

#[derive(Record)]
struct Sale {
    day: Date,
    price: Option<Decimal<9, 2>>,
    note: String,
}

fn inspect(path: &Path) -> (bool, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_offheap")).arg("inspect").arg(path).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn it_describes_a_checkpoint_and_finds_damage_in_its_last_byte() {
    let folder = tempfile::tempdir().unwrap();
    let store =
        BlockManager::builder().memory(8 << 20).checkpoints(Checkpoints::directory(folder.path())).build().unwrap();
    let sales =
        (0..3000).map(|day| Sale { day: Date(day), price: Decimal::from_unscaled(1250), note: "red \x1b[31m".into() });
    Dataset::from_collection(&store, 2, sales).checkpoint("sales").unwrap();
    let saved = folder.path().join("sales");
    for path in [folder.path(), &saved, &saved.join("manifest")] {
        let (is_whole, text, _) = inspect(path);
        let parts = ["price decimal(9,2)", "3,000 rows in 2 partitions", "1,500", "1970-01-05  12.50  red \\u{1b}[31m"];
        assert!(is_whole && parts.iter().all(|part| text.contains(part)) && !text.contains("1970-01-06"), "{text}");
    }

    let part = fs::read_dir(&saved)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .find(|path| path.to_str().unwrap().ends_with("-1.part"))
        .unwrap();
    let mut bytes = fs::read(&part).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&part, bytes).unwrap();
    let (is_whole, text, message) = inspect(&saved);
    assert!(
        !is_whole && text.contains("DAMAGED") && message.contains("-1.part") && message.contains("checksum"),
        "{text}{message}"
    );

    fs::write(saved.join("manifest"), "offheap checkpoint 2\n").unwrap();
    assert!(inspect(&saved).2.contains("version 2"));
    fs::remove_file(saved.join("manifest")).unwrap();
    assert!(inspect(&saved).2.contains("no manifest") && inspect(&saved.join("x")).2.contains("No such file"));
}
