//! `offheap levels`: plans the input, and runs one worker for each level.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use offheap::StorageLevel;

use crate::args::LevelsArgs;
use crate::input::FileInput;
use crate::job::{Input, Job, Message};
use crate::lineitem::Lineitem;
use crate::page;
use crate::report::Report;
use crate::selective::Selective;
use crate::text::one_line;

/// The exit status that shells give a command ended by Ctrl-C.
pub const INTERRUPTED: i32 = 130;

/// The pipe to the running worker, which stops when it is closed.
static WORKER: Mutex<Option<ChildStdin>> = Mutex::new(None);
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn run(args: &LevelsArgs) -> Result<()> {
    args.html.iter().try_for_each(|target| page::check_target(target, args.file.as_deref()))?;
    let bar =
        ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {msg:20} {wide_bar} {elapsed}")?);
    let bar = bar.with_finish(ProgressFinish::AndClear).with_message("reading the input");
    bar.enable_steady_tick(Duration::from_millis(200));
    let job = plan(args)?;
    ctrlc::set_handler(|| {
        WAS_INTERRUPTED.store(true, Ordering::SeqCst);
        worker_pipe().take();
    })?;

    let mut report = Report::new(&job, args.encodings)?;
    for &level in &args.levels {
        bar.set_message(level.to_string());
        match measure(&job, level, &bar)? {
            Message::Measured { figures, rows, nulls, packed } => report.add(level, figures, rows, nulls, packed),
            Message::LevelFailed(reason) => report.add_failure(level, reason),
            Message::InputFailed(reason) => bail!(reason),
            Message::Progress { .. } => unreachable!("progress is not an outcome"),
        }
    }
    bar.finish_and_clear();
    if let Input::File(file) = &job.input {
        file.notes.iter().for_each(|note| eprintln!("offheap: {}", one_line(&format!("{}: {note}", file.name))));
    }
    let printed = writeln!(io::stdout(), "{}", if args.json { report.json()? } else { report.text() });
    args.html.iter().try_for_each(|target| page::write(target, &report))?;
    match printed {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot print the report"),
        _ => report.verdict(),
    }
}

fn plan(args: &LevelsArgs) -> Result<Job> {
    let selective = Selective::of(args);
    let args = &LevelsArgs { columns: Selective::cached_columns(args)?, ..args.clone() };
    let mut job = Job {
        input: Input::Lineitem(Lineitem::new(args)),
        selective,
        memory: args.memory.as_u64(),
        spill_dir: args.spill_dir.clone().unwrap_or_else(std::env::temp_dir).into(),
        disk_quota: args.disk_quota.map(|quota| quota.as_u64()),
        compression: args.compression,
        layout: args.layout,
        passes: args.passes,
        threads: args
            .threads
            .map_or_else(|| std::thread::available_parallelism().map_or(1, usize::from), |threads| threads as usize),
        is_cold: args.cold,
    };
    // Check the budget before reading through the input, which may take long.
    let store = job.store(false).build().context("--memory")?;
    if let Some(path) = &args.file {
        job.input = Input::File(FileInput::plan(path, args)?);
    }
    let schema = job.input.schema()?;
    job.selective.iter().try_for_each(|selective| selective.check(&store, &schema)).context("--where")?;
    Ok(job)
}

fn worker_pipe() -> MutexGuard<'static, Option<ChildStdin>> {
    WORKER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a worker until it exits, and returns its final message.
fn measure(job: &Job, level: StorageLevel, bar: &ProgressBar) -> Result<Message> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut worker =
        command.arg("worker").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start a worker")?;
    let (mut requests, replies) = worker.stdin.take().zip(worker.stdout.take()).expect("both were piped");
    // If the worker has died already, its exit status says more than the broken pipe would.
    let _ = writeln!(requests, "{}", serde_json::to_string(&(job, level.to_string()))?);
    let mut pipe = worker_pipe();
    *pipe = Some(requests).filter(|_| !WAS_INTERRUPTED.load(Ordering::SeqCst));
    drop(pipe);

    let mut outcome = None;
    for message in BufReader::new(replies).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()) {
        match message {
            Message::Progress { done, total } => bar.update(|state| {
                state.set_len(total);
                state.set_pos(done);
            }),
            last => outcome = Some(last),
        }
    }
    let status = worker.wait()?;
    if !status.success() && level.uses_disk() {
        // Building a store deletes the spill files that dead stores left in its directory.
        let _ = job.store(true).build();
    }
    if WAS_INTERRUPTED.load(Ordering::SeqCst) {
        bar.finish_and_clear();
        std::process::exit(INTERRUPTED);
    }
    Ok(outcome.unwrap_or_else(|| Message::LevelFailed(format!("its process ended early ({status})"))))
}
