use mage_train::{Config, Kind, Trainer, Transcript, World};

use crate::common::*;

#[test]
fn every_fixed_sentence_has_a_key() {
    let text = config("kuhn", &[]).to_toml();
    let section = text.split("[prompt.wording]\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names: Vec<_> =
        section.lines().filter_map(|line| Some(line.split_once(" = ")?.0)).collect();
    let mut overrides: Vec<_> =
        names.iter().map(|name| format!("prompt.wording.{name}=<{name}>")).collect();
    overrides.push("meta.memory=both".into());
    let world = doors(None, |_, step| Ok(step));
    let mut prompts = String::new();
    for more in ["prompt.list_actions=false", "policy.decoding=free", "meta.memory=rewrite"] {
        let config = config("process", &[]).with(&overrides).unwrap().with(&[more]).unwrap();
        prompts += &Trainer::new(&config, &world).corpus().unwrap()[..10]
            .iter()
            .step_by(2)
            .map(|prompt| format!("{prompt}\n"))
            .collect::<String>();
    }
    for name in &names {
        assert!(prompts.contains(&format!("<{name}>")), "{name}");
        prompts = prompts.replace(&format!("<{name}>"), " ");
    }
    // What is left is the environment's, or the script's note.
    let own = ["Pick", "Room", "Done", "left", "right", "I", "got", "with", "keep"];
    let mut words = prompts.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    assert_eq!(words.find(|word| !own.contains(word)), None);
}

#[test]
fn a_system_message_comes_before_every_prompt() {
    let world = doors(None, |_, step| Ok(step));
    let [plain, told] = ["", "Be very brief."].map(|system| {
        let config = config("process", &[&format!("prompt.system={system}")]);
        evaluate(&config, &world, &mut model(&config, &world), None).unwrap().1[0].turns[0]
            .prompt_ids
            .len()
    });
    assert!(told >= plain + 4, "{plain} and {told}");
}

#[test]
fn demonstrations_teach_what_they_show_under_other_wording() {
    let world = doors(None, |_, step| Ok(step));
    let shown = config("process", &["prompt.wording.options=Choose from", "eval.tasks=8"]);
    let line = |played| {
        let mut transcript = Transcript::from(played);
        transcript.split = Some(mage_env::Split::Train);
        for turn in &mut transcript.turns {
            turn.action = Some("RIGHT".into());
            turn.note = Some("Go right.".into());
        }
        serde_json::json!(transcript).to_string() + "\r\n"
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines: String =
        evaluate(&shown, &world, &mut Blind, None).unwrap().1.iter().map(line).collect();
    std::fs::write(&file, format!("\u{feff}{lines}")).unwrap();

    let config = config("process", &["eval.tasks=8"])
        .edit(|recipe| recipe.warm_start.demonstrations = file.path().into())
        .unwrap();
    let trainer = Trainer::new(&config, &world);
    let mut model = model(&config, &world);
    for step in 1..=40 {
        trainer.warm_step(&mut model, step).unwrap();
    }
    for turn in evaluate(&config, &world, &mut model, None)
        .unwrap()
        .1
        .iter()
        .flat_map(|played| &played.turns)
    {
        assert_eq!(turn.content, if turn.kind == Kind::Act { "right" } else { "Go right." });
    }

    std::fs::write(&file, lines.replace(r#""split":"train""#, r#""split":"test""#)).unwrap();
    let error = Trainer::new(&config, &world).corpus().unwrap_err();
    assert!(error.to_string().contains("is of a test task"), "{error}");

    std::fs::write(&file, format!("{lines}{{\"turns\": 3}}")).unwrap();
    let error = Trainer::new(&config, &world).corpus().unwrap_err();
    assert!(error.is_input() && error.to_string().contains("line 9"), "{error}");
}

#[test]
fn named_values_add_up_over_layers_and_reach_the_report() {
    let config =
        Config::preset("kuhn", &["eval.reference={ 'A rule' = 1 }", "eval.tasks=1"]).unwrap();
    let config = config.with(&["eval.reference.Luck=-0.5"]).unwrap();
    let (report, _) = evaluate(&config, &World::of(&config).unwrap(), &mut Blind, None).unwrap();
    assert_eq!((report.exact["A rule"], report.exact["Luck"], report.exact.len()), (1.0, -0.5, 5));
    assert_eq!(config.edit(|_| {}).unwrap().to_toml(), config.to_toml());
}
