//! The `mage` command: parse, validate, dispatch, show.
//!
//! Results go to standard output and progress to standard error. The exit code is 0 when done, 1
//! after a failure while running, 2 for bad usage or input, and 130 when interrupted.

mod agent;
mod args;
mod check;
mod compare;
mod config;
mod doctor;
mod eval;
mod export;
mod host;
mod http;
mod input;
mod output;
mod play;
mod progress;
mod read;
mod report;
mod serve;
mod tables;
mod tournament;
mod train;
mod trust;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use mage_train::{Error, World};

use crate::args::{Cli, Command};

// The system allocator costs about a quarter of a small model's training time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Error>;

fn main() -> ExitCode {
    output::show_logged_warnings();
    let cli = Cli::parse();
    let connected = cli.host.as_deref().map_or(Ok(()), |offer| host::connect(offer, &input::STOP));
    let Err(error) = connected.and_then(|()| dispatch(cli.command)) else {
        return ExitCode::SUCCESS;
    };
    output::failure(&error);
    ExitCode::from(match error {
        Error::Interrupted => 130,
        _ if error.is_input() => 2,
        _ => 1,
    })
}

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Train(args) => train::run(args),
        Command::Eval(args) => eval::run(args),
        Command::Compare(args) => compare::run(&args),
        Command::Tournament(args) => tournament::run(args),
        Command::Report(args) => report::run(args),
        Command::Play(args) => play::run(args),
        Command::Export(args) => export::run(&args),
        Command::Doctor { backend, large, json } => doctor::run(&backend.name, large, json),
        Command::Config(args) => config::run(&args),
        Command::ServeEnv { preset, overrides } => {
            let config = input::config(Some(&preset), &overrides.set)?;
            World::of(&config)?.serve(&config, std::io::stdin().lock(), std::io::stdout().lock())
        }
        Command::ServeAgent(args) => serve::run(&args),
        Command::Check { source, tasks, overrides } => check::run(&source, tasks, &overrides.set),
        Command::Read(args) => read::run(&args),
        Command::PythonModule => output::show(mage_env::python::MODULE),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "mage", &mut script);
            output::show(&String::from_utf8_lossy(&script))
        }
    }
}
