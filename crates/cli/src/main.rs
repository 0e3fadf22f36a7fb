//! The `offheap` command.

mod args;
mod chart;
mod condition;
mod input;
mod inspect;
mod job;
mod levels;
mod lineitem;
mod page;
mod recommend;
mod report;
mod scan;
mod selective;
mod text;
mod tpch;
mod worker;

use std::process::ExitCode;

use clap::Parser;

use args::{Cli, Command};

fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Levels(args) => levels::run(&args),
        Command::Inspect(args) => inspect::run(&args),
        Command::Worker => worker::run(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("offheap: {}", text::one_line(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
