use super::checkpoints::{store_with, write_replace_reopen_list_and_delete};
use super::*;

const NO_OPTIONS: [(&str, &str); 0] = [];

fn s3(bucket_and_prefix: &str) -> Checkpoints {
    let endpoint =
        std::env::var("OFFHEAP_S3_ENDPOINT").expect("OFFHEAP_S3_ENDPOINT names a server with a bucket `checkpoints`");
    let options = [
        ("AWS_ENDPOINT", &*endpoint),
        ("aws_allow_http", "true"),
        ("aws_access_key_id", "test"),
        ("aws_secret_access_key", "test"),
    ];
    Checkpoints::url(&format!("s3://{bucket_and_prefix}/{}", std::process::id()), options).unwrap()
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
#[ignore = "needs an S3 server"]
fn s3_keeps_checkpoints() {
    write_replace_reopen_list_and_delete(&s3("checkpoints/life"));
}

#[test]
#[ignore = "needs an S3 server"]
fn s3_streams_a_partition_larger_than_the_budget_in_parts() {
    let blobs = || (0..200).map(|byte| vec![byte; 100_000]);
    Dataset::from_fn(&store_with(&s3("checkpoints/large")), 1, move |_| blobs()).checkpoint("a").unwrap();
    let reopened = Dataset::<Vec<u8>>::from_checkpoint(&store_with(&s3("checkpoints/large")), "a").unwrap();
    assert!(reopened.collect().unwrap().into_iter().eq(blobs()));
}

#[test]
#[ignore = "needs an S3 server"]
fn s3_refusing_a_write_fails_before_any_work() {
    let (dataset, computed) = numbers(&store_with(&s3("no-such-bucket")), 2, 2);
    let error = dataset.checkpoint("a").unwrap_err().to_string();
    assert!(
        error.contains("s3://no-such-bucket") && error.contains("NoSuchBucket") && computed.take().is_empty(),
        "{error}"
    );
}
