//! Measures one level, in a process of its own so that the peak memory is that level's.

use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::Result;
use offheap::codec::{Records, Rows};
use offheap::levels::{Measurement, Trial};
use offheap::{Error, StorageLevel};

use crate::job::{Figures, Input, Job, Message, PackedColumn};
use crate::levels::INTERRUPTED;
use crate::{scan, tpch};

/// Set once the store is built. Until then its folder may lack the lock file by which a later store recognises and
/// clears it.
static STORE_IS_BUILT: OnceLock<()> = OnceLock::new();

pub fn run() -> Result<()> {
    ctrlc::set_handler(stop)?;
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let (job, level): (Job, String) = serde_json::from_str(&line)?;
    // The pipe closes when the parent wants this worker to stop, and also when the parent dies.
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop();
    });
    send(&match measure(&job, level.parse()?)? {
        Ok(measured) => {
            let packed = measured.packed_columns.iter().map(|column| PackedColumn {
                encoding: column.encoding.clone(),
                rows: column.rows,
                bytes: column.bytes,
            });
            let (figures, packed) = (figures(&measured), packed.collect());
            Message::Measured { figures, rows: measured.rows, nulls: measured.nulls, packed }
        }
        Err(Error::Producer { cause, .. }) => Message::InputFailed(cause.to_string()),
        Err(error) => Message::LevelFailed(error.to_string()),
    });
    Ok(())
}

fn stop() {
    STORE_IS_BUILT.wait();
    std::process::exit(INTERRUPTED);
}

fn measure(job: &Job, level: StorageLevel) -> Result<Result<Measurement, Error>> {
    let trial = Trial::new(job.store(level.uses_disk()), job.input.partitions());
    let trial = trial.passes(job.passes).threads(job.threads).layout(job.layout.into()).cold(job.is_cold).on_progress(
        |done, total| {
            STORE_IS_BUILT.get_or_init(|| ());
            send(&Message::Progress { done, total });
        },
    );
    let schema = job.input.schema()?;
    let trial = match job.selective.as_ref().map(|selective| selective.bind(&schema)).transpose()? {
        Some((columns, filter)) => trial.selective(columns, filter),
        None => trial,
    };
    Ok(match &job.input {
        Input::Lineitem(lineitem) if lineitem.has_all_columns() => {
            tpch::prepare();
            trial.run(Records::new(), level, |partition| Ok::<_, Error>(lineitem.items(partition).map(Ok)), tpch::sum)
        }
        Input::Lineitem(lineitem) => {
            tpch::prepare();
            trial.run(Rows::new(&schema), level, |partition| lineitem.rows(partition, &schema), scan::rows)
        }
        Input::File(file) => {
            let converter = file.converter()?;
            trial.run(Rows::new(&schema), level, |partition| Ok(file.rows(partition, &converter)), scan::rows)
        }
    })
}

fn figures(measured: &Measurement) -> Figures {
    Figures {
        fill_seconds: measured.fill.as_secs_f64(),
        scan_seconds: measured.scan.as_secs_f64(),
        selective_seconds: measured.selective.map(|(time, _)| time.as_secs_f64()),
        selected_rows: measured.selective.map(|(_, rows)| rows),
        bytes_per_row: measured.bytes_per_row,
        memory_bytes: measured.memory_bytes as u64,
        disk_bytes: measured.disk_bytes,
        fraction_cached: measured.fraction_cached,
        hits: measured.hits,
        recomputes: measured.recomputes,
        peak_rss_bytes: peak_rss_bytes(),
        digest: format!("{:016x}", measured.digest),
    }
}

/// The peak resident memory of this process. `getrusage` will not do, because its figure starts from the parent's.
fn peak_rss_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}

fn send(message: &Message) {
    let line = serde_json::to_string(message).expect("messages are plain data");
    // If the parent has gone, the closed pipe stops us.
    let _ = writeln!(io::stdout().lock(), "{line}");
}
