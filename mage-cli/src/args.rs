//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use mage_train::Checkpoint;

/// Train language agents that get better within a few episodes, from notes they write themselves.
#[derive(Parser)]
#[command(
    name = "mage",
    version,
    after_help = "Examples:
  mage train                              a tiny model learns to read its Kuhn poker opponent
  mage eval runs/kuhn --memory-control shuffled
  mage train kuhn-granite                 the same with a pretrained chat model
  mage config tictactoe > my.toml         a commented file to edit"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Speak to the program that started this one, which offers the parts in this JSON object
    #[arg(long, hide = true, value_name = "OFFER")]
    pub host: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train an agent, then test it
    #[command(after_help = "Examples:
  mage train tictactoe --seed 1 --out runs/noughts
  mage train my.toml --set meta.memory=history
  mage train --resume runs/kuhn --set train.updates=2000")]
    Train(Train),
    /// Test a run's agent, a preset's untrained model, or a served model
    #[command(after_help = "Examples:
  mage eval runs/kuhn --opponent bluffer --seat second --json
  mage eval runs/kuhn --opponent run:runs/kuhn@start --exploitability
  mage eval kuhn --set policy.model=HuggingFaceTB/SmolLM2-135M-Instruct --tasks 100
  mage eval kuhn --set policy.url=http://127.0.0.1:8080/v1 --set policy.model=NAME")]
    Eval(Eval),
    /// Train and test variants with several seeds, and tabulate them
    #[command(after_help = "Examples:
  mage compare experiments/methods.toml
  mage compare experiments/memory.toml --set train.updates=1200 --out runs/longer")]
    Compare(Compare),
    /// Play runs, checkpoints, models and scripts against each other, and rate them
    #[command(after_help = "Examples:
  mage tournament runs/kuhn runs/kuhn@start cfr bluffer --out table.html
  mage tournament random mcts-100 minimax --game tictactoe --json")]
    Tournament(Tournament),
    /// Write curves, tables and transcripts as one HTML file
    #[command(after_help = "Examples:
  mage report runs/kuhn
  mage report runs/kuhn runs/kuhn-2 --out both.html")]
    Report(Report),
    /// Play against a run's agent, or try a preset's environment yourself
    #[command(after_help = "Examples:
  mage play runs/kuhn
  mage play sokoban --task 7")]
    Play(Play),
    /// List the presets, or print one as commented TOML
    Config(ShowConfig),
    /// Write a run's model as a Hugging Face folder
    Export(Export),
    /// Offer a built-in environment over the bridge protocol, on standard input and output
    ServeEnv {
        /// A preset or a TOML file
        preset: String,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Offer a run's agent as JSON lines on standard input and output, or its model over HTTP
    #[command(after_help = "Examples:
  mage serve-agent runs/kuhn
  mage serve-agent runs/supper --http 8000")]
    ServeAgent(ServeAgent),
    /// Check that an environment keeps the rules that training relies on
    #[command(after_help = "Examples:
  mage check my.toml
  mage check textarena --set env.game=Mastermind-v0")]
    Check {
        /// A preset or a TOML file
        #[arg(value_name = "PRESET|FILE")]
        source: String,
        /// How many tasks from each of the three splits
        #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..1 << 31))]
        tasks: u32,
        #[command(flatten)]
        overrides: Overrides,
    },
    /// Print mage_bridge.py, for a program that mage does not start, or for an editor
    PythonModule,
    /// List devices, and check one against the CPU
    Doctor {
        #[command(flatten)]
        backend: Backend,
        /// Check one layer of a 4B model's shape instead. It takes up to 8 GB
        #[arg(long)]
        large: bool,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a part of a run as JSON, for `mage_rl`
    #[command(hide = true)]
    Read(Read),
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
pub struct Overrides {
    /// Change one key of the configuration
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
}

#[derive(Args)]
pub struct Backend {
    /// auto, cpu, wgpu or cuda; cuda:1 takes a second device
    #[arg(long = "backend", value_name = "B", default_value = "auto")]
    pub name: String,
}

#[derive(Args)]
pub struct Trust {
    /// Let the run's folder start the program and call the servers that it names, from now on
    #[arg(long = "trust")]
    pub is_given: bool,
}

#[derive(Args)]
pub struct Train {
    /// A preset or a TOML file [default: kuhn]
    #[arg(value_name = "PRESET|FILE")]
    pub source: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Short for --set seed=N
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The run's folder [default: a new one under runs/]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Continue the run in this folder from its last checkpoint
    #[arg(long, value_name = "DIR", conflicts_with_all = ["source", "seed", "out"])]
    pub resume: Option<PathBuf>,
    /// Continue although its environment, or a file or a run that it depends on, has changed
    #[arg(long, requires = "resume")]
    pub accept_changes: bool,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Eval {
    /// A run's folder; or a preset or a TOML file, whose model is tested untrained
    #[arg(value_name = "RUN")]
    pub source: String,
    /// Test the run's agent in another environment, with every control: a preset, a TOML file, or
    /// an entry of its mix
    #[arg(long, value_name = "PRESET_OR_FILE", conflicts_with = "player")]
    pub on: Option<String>,
    /// Play this opponent instead of the configured ones; repeat for several. It is a script's
    /// name, self, run:FOLDER, run:FOLDER@CHECKPOINT, model:ID or served:MODEL@URL
    #[arg(long, value_name = "NAME")]
    pub opponent: Vec<String>,
    /// Test this scripted opponent, or the environment's `teacher`, in the agent's place
    #[arg(long, value_name = "NAME", conflicts_with_all = ["checkpoint", "memory_control", "exploitability"])]
    pub player: Option<String>,
    /// In Kuhn poker, also give what a best reply would win from the agent's first hand
    #[arg(long)]
    pub exploitability: bool,
    /// The agent's seat
    #[arg(long, ignore_case = true, value_parser = ["first", "second", "both"])]
    pub seat: Option<String>,
    /// How many tasks [default: eval.tasks]
    #[arg(long, value_name = "N")]
    pub tasks: Option<u64>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Take the agent's own memory away
    #[arg(long, ignore_case = true)]
    pub memory_control: Option<Control>,
    /// last, best, start or an update's number [default: last]
    #[arg(long, value_name = "WHICH")]
    pub checkpoint: Option<Checkpoint>,
    /// Use validation tasks, as all tuning should, instead of test tasks
    #[arg(long)]
    pub validation: bool,
    /// Use training tasks, as demonstrations must, instead of test tasks
    #[arg(long, conflicts_with = "validation")]
    pub training: bool,
    /// Write every meta-episode to this new file, one JSON object a line
    #[arg(long, value_name = "FILE")]
    pub transcripts: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct ServeAgent {
    /// A run's folder; or a preset or a TOML file, whose model is served untrained
    #[arg(value_name = "RUN")]
    pub source: String,
    /// Serve the model as an OpenAI-compatible chat endpoint, at a PORT of the loopback or at
    /// HOST:PORT. Anywhere but the loopback it needs a key, in MAGE_API_KEY
    #[arg(long, value_name = "ADDRESS")]
    pub http: Option<String>,
    #[command(flatten)]
    pub overrides: Overrides,
    /// last, best, start or an update's number [default: last]
    #[arg(long, value_name = "WHICH")]
    pub checkpoint: Option<Checkpoint>,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Read {
    /// A run's folder
    pub run: PathBuf,
    /// Which part
    pub part: Part,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    Config,
    Metrics,
    Results,
    Transcripts,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Control {
    /// Every episode starts with an empty memory
    Blank,
    /// The memory comes from another task of the whole pool
    Shuffled,
    /// The notes are written by the run's model as RL began
    Untrained,
}

#[derive(Args)]
pub struct ShowConfig {
    /// A preset, or a TOML file to print with its keys filled in
    pub preset: Option<String>,
    /// Print every key that has an effect here, and where its value comes from
    #[arg(long, conflicts_with = "all")]
    pub why: bool,
    /// Print every key, even those of other environments and methods
    #[arg(long)]
    pub all: bool,
    /// First fit the settings to the task as a new run does, which starts the environment
    #[arg(long)]
    pub fit: bool,
    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Args)]
pub struct Compare {
    /// A configuration with `seeds`, and `[variants.NAME]` tables or a `[grid]`
    #[arg(value_name = "FILE")]
    pub experiment: PathBuf,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The folder for the tables and the runs. Experiments in one folder share equal runs
    #[arg(long, value_name = "DIR", default_value = "runs/compare")]
    pub out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Tournament {
    /// Each is a run's FOLDER or FOLDER@CHECKPOINT, a script's name, model:ID or served:MODEL@URL
    #[arg(value_name = "ENTRANT", required = true, num_args = 2..)]
    pub entrants: Vec<String>,
    /// The game: a preset, a TOML file or a run [default: that of the first run by name]
    #[arg(long, value_name = "PRESET|FILE|RUN")]
    pub game: Option<String>,
    /// How many tasks each pair plays, once from each seat
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(2..))]
    pub tasks: u32,
    #[command(flatten)]
    pub overrides: Overrides,
    /// Also write a report, with a heat map, to this HTML file
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Report {
    /// Run folders. Several are overlaid
    #[arg(value_name = "RUN", required = true)]
    pub runs: Vec<PathBuf>,
    /// The file to write [default: report.html, in the run's folder if there is one run]
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct Play {
    /// A run's folder; or a preset or a TOML file
    #[arg(value_name = "RUN|PRESET")]
    pub source: String,
    /// Have the run's agent play in another environment: a preset, a TOML file, or an entry of its mix
    #[arg(long, value_name = "PRESET_OR_FILE")]
    pub on: Option<String>,
    /// Your seat in a game [default: as configured]
    #[arg(long, value_parser = ["first", "second"], ignore_case = true)]
    pub seat: Option<String>,
    /// How many episodes [default: meta.episodes]
    #[arg(long, value_name = "N")]
    pub episodes: Option<u64>,
    /// Which task, and so which deals or level [default: a random one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..1 << 31))]
    pub task: Option<u32>,
    #[command(flatten)]
    pub overrides: Overrides,
    #[command(flatten)]
    pub trust: Trust,
    #[command(flatten)]
    pub backend: Backend,
}

#[derive(Args)]
pub struct Export {
    /// A run's folder
    pub run: PathBuf,
    /// The folder to write, which must be empty or absent
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Write the LoRA adapter alone, for PEFT, instead of merging it
    #[arg(long)]
    pub adapter: bool,
    /// last, best, start or an update's number
    #[arg(long, value_name = "WHICH", default_value = "last")]
    pub checkpoint: Checkpoint,
}
