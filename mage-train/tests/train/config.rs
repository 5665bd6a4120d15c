use std::fs;

use mage_policy::{Backend, Device};
use mage_train::{Config, Error, presets};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NONE: &[&str] = &[];

fn from_bytes(bytes: impl AsRef<[u8]>) -> Result<Config, Error> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("my.toml"), bytes).unwrap();
    Config::file(&dir.path().join("my.toml"), NONE)
}

#[test]
fn every_preset_prints_a_file_that_gives_it_back() {
    for (name, _) in presets() {
        let text = Config::preset(name, NONE).unwrap().to_toml();
        assert_eq!(from_bytes(&text).unwrap().to_toml(), text, "{name}");
        for model in [NONE, &["policy.model=a/b"], &["policy.model=tiny"]] {
            let config = Config::preset(name, model).unwrap();
            let brief = from_bytes(config.to_brief_toml()).unwrap();
            assert_eq!(brief.to_toml(), config.to_toml(), "{name} {model:?}");
        }
    }
}

#[test]
fn a_file_builds_on_its_environments_preset_and_overrides_build_on_the_file() {
    let config =
        from_bytes("[env]\nname = \"tictactoe\"\n[train]\ngroup = 4\nupdates = 9").unwrap();
    let expected = Config::preset("tictactoe", &["train.group=4", "train.updates=7"]).unwrap();
    assert_eq!(config.with(&["train.updates=7"]).unwrap().to_toml(), expected.to_toml());
}

#[test]
fn a_file_means_the_same_however_it_was_typed_or_saved() {
    let clean = "[meta]\nmemory = \"both\"\n[policy]\ntemperature = 2.0\n[train]\nupdates = 5\n";
    let expected = from_bytes(clean).unwrap().to_toml();
    let wide: Vec<u8> =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for variant in [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace("2.0", "2").replace('5', "5.0").into_bytes(),
        clean.to_uppercase().into_bytes(),
        wide,
    ] {
        assert_eq!(from_bytes(&variant).unwrap().to_toml(), expected);
    }
}

#[test]
fn a_relative_path_resolves_against_its_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("mon modèle")).unwrap();
    fs::write(dir.path().join("my.toml"), "policy.model = \"mon modèle\"\nenv.data = \"data\"")
        .unwrap();
    let config = Config::file(&dir.path().join("my.toml"), NONE).unwrap();
    assert_eq!(
        config.get("policy.model").unwrap(),
        dir.path().join("mon modèle").to_str().unwrap()
    );
    assert_eq!(config.get("env.data").unwrap(), dir.path().join("data").to_str().unwrap());
}

#[test]
fn a_mistake_in_a_file_names_its_line_and_its_key() {
    for (text, cause) in [
        (
            "seed = 1\n[train]\nupdtes = 3",
            "my.toml:3: unknown key `train.updtes`; did you mean `train.updates`?",
        ),
        ("\nupdates = 3", "my.toml:2: unknown key `updates`; did you mean `train.updates`?"),
        (
            "[train]\ngroup = 0",
            "my.toml:2: `train.group` is 0, but must be a whole number from 1 to 65536",
        ),
        ("[train]\ngroup = 2.5", "must be a whole number"),
        ("[credit]\ngamma_step = nan", "my.toml:2: `credit.gamma_step` is nan"),
        ("[train]\ngroup = 2\nGROUP = 3", "`train.group` is also set at"),
        ("[train]\ngroup = 2,5", "my.toml:2: "),
        (
            "[loss.note]\ndivide_by_episodes = true",
            "my.toml:2: `loss.note.divide_by_episodes` is gone: remove it, and if it was true divide `loss.note.entropy` and `loss.note.kl`",
        ),
        ("loss.objective = \"drgrpo\"", "did you mean `dr-grpo`?"),
        ("parts.critic = \"mine\"", "a table of names for: environment, tasks, "),
        ("# nothing\n", "it sets nothing"),
        ("policy.top_p = 0.9", "training samples the whole distribution"),
        ("meta.memory = \"reflexion\"", "did you mean `reflection`?"),
        (
            "\npopulation.opponents = [\"agressive\"]",
            "my.toml:2: `population.opponents`: in kuhn, unknown opponent `agressive`; did you \
             mean `aggressive`?",
        ),
        ("population.opponents = []", "a game needs at least one opponent"),
        ("preset = \"khun\"", "my.toml:1: unknown preset `khun`; did you mean `kuhn`?"),
        ("[train]\ntasks = 65536\ngroup = 65536", "at most 1048576 meta-episodes"),
    ] {
        let error = from_bytes(text).unwrap_err();
        assert!(error.is_input() && error.to_string().contains(cause), "{error}");
    }
    assert!(
        from_bytes(vec![b'#'; (1 << 20) + 1]).unwrap_err().to_string().contains("at most 1 MiB")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_override_is_refused_or_survives_a_file(
        key in prop::sample::select(&["seed", "env.game", "env.command", "eval.opponents", "train.learning_rate", "meta.stop_on_win", ""]),
        value in r#"[-\[\]{}"'\\=,.e0-9 #\n]{0,8}|[0-9]{1,20}|\PC{0,12}"#,
    ) {
        if let Ok(config) = Config::new(&[format!("{key}={value}")]) {
            prop_assert_eq!(from_bytes(config.to_toml()).unwrap().to_toml(), config.to_toml());
        }
    }
}

/// They build on the small presets, whose tuning must not leak into them.
#[test]
fn the_qwen3_presets_keep_the_papers_credit() {
    for (name, gamma) in [("kuhn", "0.6"), ("tictactoe", "0.6"), ("sokoban", "0.9")] {
        let config = Config::preset(&format!("{name}-qwen3"), NONE).unwrap();
        let values = ["credit.gamma_traj", "advantage.episode", "loss.note.weight"];
        assert_eq!(values.map(|key| config.get(key).unwrap()), [gamma, "1.0", "1.0"]);
    }
}

#[test]
fn a_file_with_only_a_command_gets_the_defaults_which_are_those_of_process() {
    let process = Config::preset("process", &["env.command=['my-env']"]).unwrap();
    assert_eq!(from_bytes("env.command = ['my-env']").unwrap().to_toml(), process.to_toml());
    let bare = from_bytes("preset = 'paper-lora'\nenv.command = ['my-env']").unwrap();
    for key in ["credit.gamma_traj", "advantage.causal", "loss.action.kl", "policy.tiny.layers"] {
        assert_eq!(bare.get(key), process.get(key));
    }
}

#[test]
fn the_brief_listing_has_about_thirty_keys_with_the_environments_own_and_any_that_was_set() {
    let listed = |name, overrides| Config::preset(name, overrides).unwrap().to_brief_toml();
    for name in ["process", "kuhn", "alfworld", "kuhn-granite"] {
        let keys = listed(name, NONE)
            .lines()
            .filter(|line| line.contains(" = ") && !line.starts_with('#'))
            .count();
        assert!((25..=35).contains(&keys), "{name} has {keys}");
    }
    assert!(
        listed("sokoban", NONE).contains("\nboxes = 2") && !listed("kuhn", NONE).contains("boxes")
    );
    assert!(
        listed("sac-glam", NONE).contains("\nalpha = ")
            && !listed("sge", NONE).contains("\nalpha = ")
    );
    assert!(listed("kuhn", &["env.boxes=3"]).contains("\nboxes = 3"));
}

#[test]
fn each_value_names_the_pass_that_gave_it() {
    let mut gpu = Device::cpu();
    gpu.backend = Backend::Cuda;
    let config = Config::preset("oracle", &["policy.model=a/b", "train.group=8"]).unwrap();
    let config = config.on_device(&gpu).unwrap().edit(|recipe| recipe.seed = 3).unwrap();
    let text = config.to_explained_toml();
    for line in [
        "gamma_step = 0.95  # the defaults",
        "gamma_traj = 1.0  # preset oracle:",
        "lora_rank = 16  # the model's recipe, pretrained:",
        "group = 8  # the setting train.group=8",
        "seed = 3  # an edit",
        "token_budget = 40000  # the sizes for a GPU, pretrained:",
    ] {
        assert!(text.contains(line), "{line}");
    }
    assert_eq!(from_bytes(text).unwrap().to_toml(), config.to_toml());
}

#[test]
fn a_value_does_not_depend_on_the_order_of_calls() {
    let settings =
        ["policy.model=a/b", "warm_start.teacher=true", "train.group=3", "policy.model=tiny"];
    for count in [3, 4] {
        let at_once = Config::preset("sokoban", &settings[..count]).unwrap();
        let plain = Config::preset("sokoban", NONE).unwrap();
        let in_turn =
            settings[..count].iter().fold(plain, |config, one| config.with(&[one]).unwrap());
        assert_eq!(in_turn.to_toml(), at_once.to_toml());
    }
}

#[test]
fn a_pretrained_model_takes_a_presets_task_and_nothing_that_was_tuned_for_the_tiny_one() {
    let config = Config::preset("kuhn-self", &["policy.model=a/b"]).unwrap();
    let keys = ["meta.episodes", "eval.temperature", "train.schedule_updates", "policy.lora_rank"];
    assert_eq!(keys.map(|key| config.get(key).unwrap()), ["1", "1.0", "0", "16"]);
}

#[test]
fn a_presets_known_values_do_not_hold_for_another_task() {
    let known =
        |overrides| Config::preset("frozenlake", overrides).unwrap().recipe().eval.reference.len();
    assert_eq!([known(NONE), known(&["meta.episodes=3"]), known(&["meta.episodes=5"])], [2, 2, 0]);
}

#[test]
fn an_owners_keys_can_be_edited_by_name_and_are_checked() {
    let edit = |name: &str, value: u32| {
        let config = Config::preset("sokoban", NONE).unwrap();
        config.edit(|recipe| drop(recipe.env.own.0.insert(name.into(), value.into())))
    };
    assert_eq!(edit("boxes", 3).unwrap().get("env.boxes").unwrap(), "3");
    assert!(edit("boxes", 9).unwrap_err().to_string().contains("from 1 to 3"));
    assert!(edit("boxs", 3).unwrap_err().to_string().contains("did you mean `env.boxes`?"));
}
