//! Training in an environment whose actions are calls.

use mage_env::{Env, Error, Observation, Opening, Outcome, Reset, Step, Tool, ToolCall};
use mage_policy::{Decoding, Policy};
use mage_train::{Kind, Trainer, World};
use serde_json::json;

use crate::common::*;

/// Two turns, each of which pays for an even number.
struct Dial(u32);

impl Env for Dial {
    fn reset(&mut self, _: &Reset) -> Result<Opening, Error> {
        self.0 = 2;
        let number = json!({"type": "integer", "minimum": 1, "maximum": 4});
        let properties = json!({"to": number, "why": {"type": "string", "maxLength": 5}});
        let schema = json!({"type": "object", "properties": properties, "required": ["to", "why"]});
        let tools = [Tool::new("turn", "Turns it.", schema)];
        Ok(Opening::new("Find the number.", Observation::new("A dial.")).with_tools(tools))
    }

    fn step(&mut self, action: &str) -> Result<Step, Error> {
        self.0 = self.0.checked_sub(1).ok_or(Error::NoEpisode)?;
        let number = ToolCall::find(action).and_then(|call| call.arguments.get("to")?.as_u64());
        let mut step =
            Step::new(Observation::new("A dial."), number.is_some_and(|n| n % 2 == 0).into());
        step.valid = number.is_some_and(|number| (1..=4).contains(&number));
        Ok(if self.0 == 0 { step.finish(Outcome::Draw) } else { step })
    }
}

pub fn dial() -> World {
    World::new(|| Ok(Box::new(Dial(0))))
}

#[test]
fn every_call_is_valid_and_only_what_was_drawn_has_a_loss() {
    let world = dial();
    for model_key in ["policy.model=tiny", GRANITE] {
        let sizes =
            ["train.tasks=2", "meta.episodes=2", "train.token_budget=0", "policy.note_tokens=4"];
        let config =
            config("process", &[&[model_key], &sizes[..]].concat()).fitted(&world).unwrap();
        assert_eq!(config.recipe().policy.action_tokens, 64);
        world.check(&config, 2).unwrap();
        let mut model = model(&config, &world);
        let mut trainer = Trainer::new(&config, &world);
        assert!(trainer.warm_step(&mut model, 1).unwrap() > 0.0);
        let (metrics, groups) = trainer.update(&mut model, 1).unwrap();
        assert!(metrics.grad_norm > 0.0 && metrics.logprob_gap < 1e-4, "{metrics:?}");
        for turn in
            groups.iter().flat_map(|group| group.turns()).filter(|turn| turn.kind == Kind::Act)
        {
            assert!(turn.valid, "{}", turn.response.text);
            assert!(turn.response.drawn().count() + 8 < turn.response.tokens.len());
        }
    }
}

#[test]
fn the_warm_starts_own_calls_fit_any_schema_that_is_accepted() {
    let model = model(&config("process", &[GRANITE]), &dial());
    let text = |key: &str, value| json!({"type": "string", key: value});
    let formats = "date-time time date duration email hostname ipv4 ipv6 uuid uri color".split(' ');
    let others = [
        text("pattern", r"^[A-Z]{2}-\d{3,5}(x|yz)?$"),
        json!({"type": "string", "minLength": 9, "maxLength": 9}),
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 0.5}),
        json!({"type": "integer", "minimum": 11, "multipleOf": 5}),
        json!({"type": "array", "prefixItems": [{"type": "integer"}, {"type": "boolean"}], "minItems": 2, "maxItems": 2}),
        json!({"type": "object", "additionalProperties": {"type": "integer"}, "minProperties": 1}),
        json!({"allOf": [{"properties": {"a": {"type": "null"}}, "required": ["a"]}, {"required": ["b"], "properties": {"b": {"const": 2}}}]}),
        json!({"type": ["string", "null"]}),
        json!({"$ref": "#/$defs/Node"}),
    ];
    let next = json!({"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]});
    let defs =
        json!({"Node": {"type": "object", "properties": {"next": next}, "required": ["next"]}});
    let mut rng = mage_env::seed::rng("calls", &[]);
    for schema in formats.map(|format| text("format", format)).chain(others) {
        let parameters = json!({"type": "object", "properties": {"it": schema}, "required": ["it"], "$defs": defs});
        let tool = Tool::new("use", "", parameters);
        let tools = [json!({"type": "function", "function": tool})];
        for _ in 0..8 {
            let call = tool.random_call(&["word", "東京"], &mut rng).to_string();
            let spelled = model.spell(&call, &Decoding::call(&tools, 200));
            assert_eq!(spelled.expect(&call).answer, call);
        }
    }
}

#[test]
fn a_pretrained_model_gets_the_recipe_for_calls_only_with_tools_and_replays() {
    let recipe = |world: &World, keys: &[&str]| {
        let model = ["policy.model=ibm-granite/granite-4.0-350m", "policy.notes=free"];
        let config = mage_train::Config::preset("process", &[&model, keys].concat()).unwrap();
        let train = config.fitted_for_training(world).unwrap().recipe().train.clone();
        (train.updates, train.group)
    };
    let dial = World::new(|| Ok(Box::new(Dial(0))));
    assert_eq!(recipe(&dial, &[]), (32, 4));
    assert_eq!(recipe(&dial, &["train.updates=5", "train.group=6"]), (5, 6));
    assert_eq!(recipe(&dial, &["train.replay_calls=false"]).0, 44);
    assert_eq!(recipe(&doors(None, |_, step| Ok(step)), &[]).0, 44);
}

#[test]
fn a_replay_labels_the_better_call_of_an_episode_of_several() {
    /// Takes two calls, and pays if the second goes right.
    struct Fork(u32);

    impl Env for Fork {
        fn reset(&mut self, _: &Reset) -> Result<Opening, Error> {
            self.0 = 0;
            let side =
                json!({"properties": {"side": {"enum": ["left", "right"]}}, "required": ["side"]});
            Ok(Opening::new("Go.", Observation::new("A fork."))
                .with_tools([Tool::new("go", "", side)]))
        }

        fn step(&mut self, action: &str) -> Result<Step, Error> {
            self.0 += 1;
            let step = Step::new(
                Observation::new("On."),
                (self.0 == 2 && action.contains("right")).into(),
            );
            Ok(if self.0 == 2 { step.finish(Outcome::Draw) } else { step })
        }
    }

    let world = World::new(|| Ok(Box::new(Fork(0))));
    let last_reward = |replays: &str| {
        // With no weight on its own loss, the policy can learn only from labels.
        let silent = [
            "loss.action.weight=0",
            "loss.note.weight=0",
            "policy.note_tokens=2",
            "meta.episodes=2",
        ];
        let config = config("process", &[&silent[..], &[replays, "train.tasks=16"]].concat());
        let config = config.fitted(&world).unwrap();
        let mut model = model(&config, &world);
        let mut trainer = Trainer::new(&config, &world);
        (1..=12)
            .map(|update| trainer.update(&mut model, update).unwrap().0.rewards[1])
            .collect::<Vec<_>>()[11]
    };
    let [with, without] = ["train.replay_calls=true", "train.replay_calls=false"].map(last_reward);
    assert!(with > 0.9 && without < 0.75, "{with} {without}");
}
