//! The ignored tests need the servers that `.ci/object-stores` starts.

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::checkpoints::{store_with, write_replace_reopen_list_and_delete};
use super::proxy::{self, Verdict};
use super::*;

const NO_OPTIONS: [(&str, &str); 0] = [];
/// The test script gives Azurite an account `test` with this key.
const AZURE_KEY: &str = "dGVzdA==";

fn server(kind: &str) -> String {
    std::env::var(format!("OFFHEAP_{kind}_ENDPOINT")).expect("run this test through .ci/object-stores")
}

fn s3_at(endpoint: &str, bucket_and_prefix: &str) -> Checkpoints {
    let options = [
        ("AWS_ENDPOINT", endpoint),
        ("aws_allow_http", "true"),
        ("aws_access_key_id", "test"),
        ("aws_secret_access_key", "test"),
    ];
    Checkpoints::url(&format!("s3://{bucket_and_prefix}"), options).unwrap()
}

fn azure(url: &str) -> Checkpoints {
    let endpoint = server("AZURE") + "/test";
    let options =
        [("endpoint", &*endpoint), ("allow_http", "true"), ("account_name", "test"), ("account_key", AZURE_KEY)];
    Checkpoints::from_env(url, &options).unwrap()
}

fn webdav_at(endpoint: &str, prefix: &str, timeout: &str) -> Checkpoints {
    Checkpoints::from_env(&format!("{endpoint}/{prefix}"), &[("allow_http", "true"), ("timeout", timeout)]).unwrap()
}

fn every_kind(prefix: &str) -> [Checkpoints; 3] {
    [
        s3_at(&server("S3"), &format!("checkpoints/{prefix}")),
        azure(&format!("az://checkpoints/{prefix}")),
        webdav_at(&server("WEBDAV"), prefix, "30s"),
    ]
}

/// About 20 MB, which is two and a half parts of an upload.
fn blobs() -> impl Iterator<Item = Vec<u8>> {
    (0..200).map(|byte| vec![byte; 100_000])
}

fn write_blobs(checkpoints: &Checkpoints) -> Result<(), offheap::Error> {
    Dataset::from_fn(&store_with(checkpoints), 1, |_| blobs()).checkpoint("a")
}

fn reopen<T: offheap::Record>(checkpoints: &Checkpoints) -> Dataset<T> {
    Dataset::from_checkpoint(&store_with(checkpoints), "a").unwrap()
}

#[test]
fn memory_and_file_urls_keep_checkpoints() {
    let folder = tempfile::tempdir().unwrap();
    for url in ["memory:///under/here".to_owned(), format!("file://{}", folder.path().display())] {
        write_replace_reopen_list_and_delete(&Checkpoints::url(&url, NO_OPTIONS).unwrap());
    }
    assert!(Checkpoints::url("tape://robot/1", NO_OPTIONS).is_err() && Checkpoints::url("folder", NO_OPTIONS).is_err());
}

#[test]
fn only_the_strict_form_refuses_an_unknown_option_and_it_shows_no_value() {
    for (url, key) in [("s3://bucket", "aws_endpiont"), ("az://bucket", "aws_region"), ("memory:///", "timeout")] {
        let error = Checkpoints::from_env(url, &[(key, "secret")]).unwrap_err().to_string();
        assert!(error.contains(key) && !error.contains("secret"), "{error}");
    }
    for (url, options) in [
        ("http://127.0.0.1:1", &[][..]),
        ("s3://bucket", &[("endpoint", "http://127.0.0.1:1"), ("allow_http", "false")]),
    ] {
        assert!(Checkpoints::from_env(url, options).unwrap_err().to_string().contains("`allow_http`"));
    }
    assert!(Checkpoints::url("memory:///", [("timeout", "1s")]).is_ok());
}

#[test]
#[ignore = "needs servers"]
fn servers_keep_checkpoints() {
    every_kind("life").iter().for_each(write_replace_reopen_list_and_delete);
}

#[test]
#[ignore = "needs servers"]
fn servers_take_a_partition_that_is_larger_than_the_budget() {
    for checkpoints in every_kind("large") {
        write_blobs(&checkpoints).unwrap();
        assert!(reopen::<Vec<u8>>(&checkpoints).collect().unwrap().into_iter().eq(blobs()), "{checkpoints:?}");
    }
}

#[test]
#[ignore = "needs servers"]
fn a_server_that_refuses_a_write_does_so_before_any_work() {
    let (dataset, computed) = numbers(&store_with(&s3_at(&server("S3"), "no-such-bucket")), 2, 2);
    let error = dataset.checkpoint("a").unwrap_err().to_string();
    assert!(
        error.contains("s3://no-such-bucket") && error.contains("NoSuchBucket") && computed.take().is_empty(),
        "{error}"
    );
}

#[test]
#[ignore = "needs servers"]
fn the_strict_form_takes_the_variables_of_its_cloud_and_no_others() {
    if std::env::var_os("TOKEN").is_some() {
        return assert_eq!(Checkpoints::from_env("s3://checkpoints/variables", &[]).unwrap().list().unwrap(), ["a"]);
    }
    numbers(&store_with(&s3_at(&server("S3"), "checkpoints/variables")), 1, 1).0.checkpoint("a").unwrap();
    let endpoint =
        proxy::start(&server("S3"), |head| if head.contains("stray") { Verdict::Refuse } else { Verdict::Pass });
    let variables = [
        ("AWS_ENDPOINT", endpoint),
        ("AWS_ALLOW_HTTP", "true".into()),
        ("AWS_ACCESS_KEY_ID", "test".into()),
        ("AWS_SECRET_ACCESS_KEY", "test".into()),
        ("AWS_PAGER", "less".into()),
        ("ENDPOINT", proxy::start(&server("S3"), |_| Verdict::Refuse)),
        ("TOKEN", "stray".into()),
    ];
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--ignored", "takes_the_variables"]).env_clear().envs(variables).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

#[test]
#[ignore = "needs servers"]
fn a_read_outlasts_the_timeout_and_goes_on_where_a_response_broke_off() {
    write_blobs(&webdav_at(&server("WEBDAV"), "slow", "30s")).unwrap();
    let (seen, without_tags) = (AtomicUsize::new(0), proxy::start(&server("WEBDAV"), |_| Verdict::Without("etag")));
    let pause = || Duration::from_secs(if seen.fetch_add(1, SeqCst) == 0 { 6 } else { 0 });
    reopen::<Vec<u8>>(&webdav_at(&without_tags, "slow", "5s")).for_each(|_| std::thread::sleep(pause())).unwrap();
    assert_eq!(seen.into_inner(), 200);

    let cutting = |len| {
        let decide = move |head: &str| if head.contains(".part") { Verdict::Cut(len) } else { Verdict::Pass };
        reopen::<Vec<u8>>(&webdav_at(&proxy::start(&server("WEBDAV"), decide), "slow", "30s")).collect()
    };
    assert!(cutting(1_000_001).unwrap().into_iter().eq(blobs()));
    assert!(cutting(0).unwrap_err().to_string().contains("cannot use"));

    let without_ranges = proxy::start(&server("WEBDAV"), |_| Verdict::Without("range"));
    assert_eq!(reopen::<Vec<u8>>(&webdav_at(&without_ranges, "slow", "30s")).count().unwrap(), 200);
}

#[test]
#[ignore = "needs servers"]
fn an_upload_is_aborted_whichever_of_its_requests_fails() {
    for failing in ["partnumber=1", "partnumber=2", "partnumber=3", "post "] {
        let aborts = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&aborts);
        let endpoint = proxy::start(&server("S3"), move |head| {
            let line = head.lines().next().unwrap();
            counted.fetch_add(usize::from(line.starts_with("delete ") && line.contains("uploadid")), SeqCst);
            if line.contains(failing) && line.contains("uploadid") { Verdict::Refuse } else { Verdict::Pass }
        });
        assert!(write_blobs(&s3_at(&endpoint, "checkpoints/aborted")).is_err());
        assert_eq!(aborts.load(SeqCst), 1, "{failing}");
    }
}

#[test]
#[ignore = "needs servers"]
fn a_copy_in_another_container_or_on_another_server_is_another_checkpoint() {
    let containers = ["checkpoints", "copies"].map(|name| format!("abfss://{name}@test.dfs.core.windows.net/twins"));
    let folder = tempfile::tempdir().unwrap();
    numbers(&store_with(&Checkpoints::directory(folder.path())), 2, 3).0.checkpoint("a").unwrap();
    let put_copy = |url: &str, options: &[(&str, &str)]| {
        use object_store::ObjectStoreExt;
        let (store, prefix) = object_store::parse_url_opts(&url.parse().unwrap(), options.iter().copied()).unwrap();
        for file in std::fs::read_dir(folder.path().join("a")).unwrap().flatten() {
            let key = format!("{prefix}/a/{}", file.file_name().display()).into();
            let put = store.put(&key, std::fs::read(file.path()).unwrap().into());
            tokio::runtime::Runtime::new().unwrap().block_on(put).unwrap();
        }
        Checkpoints::url(url, options.iter().copied()).unwrap()
    };
    let endpoint = server("AZURE") + "/test";
    let in_containers = containers
        .map(|url| put_copy(&url, &[("endpoint", &endpoint), ("allow_http", "true"), ("account_key", AZURE_KEY)]));
    let on_servers = ["S3", "OTHER_S3"].map(server).map(|endpoint| {
        let keys =
            [("endpoint", &*endpoint), ("allow_http", "true"), ("access_key_id", "a"), ("secret_access_key", "a")];
        put_copy("s3://checkpoints/twins", &keys)
    });
    for [original, copy] in [in_containers, on_servers] {
        let reader = reopen::<i64>(&original);
        assert!(copy.delete("a").unwrap());
        drop(reader);
        assert_eq!((reopen::<i64>(&original).count().unwrap(), copy.clean_up(Duration::ZERO).unwrap()), (6, 0));
    }
}

/// The two reach the server by different endpoints, and so know as little of each other as two processes would.
#[test]
#[ignore = "needs servers"]
fn a_clean_up_before_any_request_of_a_write_leaves_a_whole_checkpoint() {
    let (direct, mut outcomes) = (s3_at(&server("S3"), "checkpoints/eager"), Vec::new());
    let write = |checkpoints: &Checkpoints, len| numbers(&store_with(checkpoints), 1, len).0.checkpoint("a");
    for moment in 0..12 {
        write(&direct, 1).unwrap();
        let (cleaner, requests) = (direct.clone(), AtomicUsize::new(0));
        let endpoint = proxy::start(&server("S3"), move |_| {
            if requests.fetch_add(1, SeqCst) == moment {
                cleaner.clean_up(Duration::ZERO).unwrap();
            }
            Verdict::Pass
        });
        let has_committed = write(&s3_at(&endpoint, "checkpoints/eager"), 2).is_ok();
        assert_eq!(reopen::<i64>(&direct).count().unwrap(), if has_committed { 2 } else { 1 }, "{moment}");
        outcomes.push(has_committed);
    }
    assert!(outcomes.contains(&false) && outcomes[11], "{outcomes:?}");
}

/// Here the clean-up has judged the write idle before it begins to commit, and goes on just before the manifest is put.
#[test]
#[ignore = "needs servers"]
fn a_clean_up_that_overlaps_a_commit_spares_its_parts() {
    let (to_cleaner, to_writer) = (Arc::new(std::sync::Barrier::new(2)), Arc::new(std::sync::Barrier::new(2)));
    let (may_delete, has_listed, deletions) = (Arc::clone(&to_cleaner), Arc::clone(&to_writer), AtomicUsize::new(0));
    let for_cleaner = proxy::start(&server("S3"), move |head| {
        if head.starts_with("post ") && deletions.fetch_add(1, SeqCst) == 0 {
            has_listed.wait();
            may_delete.wait();
        }
        Verdict::Pass
    });
    let cleaning = Mutex::new(None);
    let for_writer = proxy::start(&server("S3"), move |head| {
        if head.starts_with("put ") && head.contains("-committing") {
            let cleaner = s3_at(&for_cleaner, "checkpoints/overlap");
            *cleaning.lock().unwrap() = Some(std::thread::spawn(move || cleaner.clean_up(Duration::ZERO).unwrap()));
            to_writer.wait();
        } else if head.starts_with("put ") && head.contains("/manifest") {
            to_cleaner.wait();
            assert_eq!(cleaning.lock().unwrap().take().unwrap().join().unwrap(), 1, "it deletes only the marker");
        }
        Verdict::Pass
    });
    numbers(&store_with(&s3_at(&for_writer, "checkpoints/overlap")), 2, 3).0.checkpoint("a").unwrap();
    assert_eq!(reopen::<i64>(&s3_at(&server("S3"), "checkpoints/overlap")).count().unwrap(), 6);
}
