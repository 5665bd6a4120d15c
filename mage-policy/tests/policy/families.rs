//! The families that run as a Burn module. `transformers.rs` holds them to their oracle.

use std::fs;
use std::path::Path;

use mage_policy::burn::backend::{Autodiff, Flex};
use mage_policy::{Blueprint, BurnPolicy, Footprint, Policy};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;

use crate::common::*;
use crate::transformers::recorded;

fn blueprint(dir: &Path) -> Blueprint {
    Blueprint::pretrained(dir.to_str().unwrap(), &quiet()).unwrap()
}

#[test]
fn cached_decoding_agrees_with_a_full_pass() {
    for family in OTHER_FAMILIES {
        let mut whole = settings(false, 0);
        whole.micro_batch = 1;
        let mut whole = load(family, &whole);
        for micro_batch in [1024, 23] {
            let mut settings = settings(false, 0);
            settings.micro_batch = micro_batch;
            let batch = Batch::drawn(&mut load(family, &settings), 1.0);
            assert_close(
                &batch.drawn_logprobs(),
                &batch.logprobs(&mut whole),
                1e-4,
                (family, micro_batch),
            );
        }
    }
}

#[test]
fn a_response_may_cross_the_length_at_which_longrope_changes() {
    let mut model = load("phi3", &settings(false, 0));
    let config = read_json(&fixture("phi3").join("config.json"));
    let limit = config["original_max_position_embeddings"].as_u64().unwrap() as u32;
    let prompt: Vec<u32> = (2..limit).collect();
    let request = |seed| mage_policy::Request::new(&prompt, mage_policy::Decoding::free(6), seed);
    let responses =
        model.sample(&[0, 1, 2].map(request), &mage_policy::Sampling::new(1.0)).unwrap();
    assert!(responses.iter().any(|response| response.tokens.len() == 6));
    let batch = Batch { prompts: vec![prompt.clone(); 3], responses };
    assert_close(&batch.drawn_logprobs(), &batch.logprobs(&mut model), 1e-4, ());
}

#[test]
fn an_adapter_resumes_exactly_and_is_read_back_merged_or_apart() {
    for family in OTHER_FAMILIES {
        let mut settings = settings(false, 2);
        settings.lora_layers = 2;
        let mut model = load(family, &settings);
        let batch = Batch::drawn(&mut model, 1.0);
        batch.train(&mut model, 2);
        let mut resumed = resume(save(&model).path(), &settings).unwrap();
        batch.train(&mut model, 1);
        batch.train(&mut resumed, 1);
        assert!(trained(&resumed) == trained(&model), "{family}");

        let expected = batch.logprobs(&mut model);
        assert!(gap(&expected, &batch.drawn_logprobs()) > 0.05, "{family}");
        let [merged, apart] = [scratch(), scratch()];
        model.export(merged.path()).unwrap();
        model.export_adapter(apart.path()).unwrap();
        for dir in [merged, apart] {
            let found = batch.logprobs(&mut open(dir.path(), &settings).unwrap());
            assert_close(&found, &expected, 1e-4, family);
        }
    }
}

#[test]
fn the_tuned_engine_is_chosen_wherever_it_can_run_the_model() {
    let plan = |family, context, portable| {
        let mut settings = settings(portable, 0);
        settings.context = context;
        let Footprint { tuned, tuned_lacks, .. } =
            blueprint(&fixture(family)).memory(&settings).unwrap();
        (tuned, tuned_lacks)
    };
    assert_eq!(plan("llama", 256, false), (true, None));
    assert_eq!(plan("llama", 256, true), (false, None));
    assert_eq!(plan("mistral", 9, false), (true, None));
    assert_eq!(plan("mistral", 10, false), (false, Some("a window shorter than the context")));
    assert_eq!(plan("lfm2", 256, false), (false, Some("convolutions")));
}

#[test]
fn the_tuned_engine_takes_yarn() {
    let dir = copy_of("qwen3");
    let yarn = json!({"rope_type": "yarn", "rope_theta": 100, "factor": 8, "original_max_position_embeddings": 256});
    set_json(&dir.path().join("config.json"), "rope_parameters", yarn);
    assert!(blueprint(dir.path()).memory(&settings(false, 0)).unwrap().tuned);
    let [mut tuned, mut module] =
        KERNELS.map(|portable| open(dir.path(), &settings(portable, 0)).unwrap());
    let batch = Batch::drawn(&mut tuned, 1.0);
    assert_close(&batch.drawn_logprobs(), &batch.logprobs(&mut module), 1e-4, ());
    assert_all_close(&batch.gradient(&mut tuned), &batch.gradient(&mut module), 1e-4, ());
}

/// Renames a copy's tensors, adds one that is no part of the decoder, and checks that it still loads.
fn assert_loads_as_published(family: &str, dir: &Path, rename: fn(&str) -> String, extra: &str) {
    let path = dir.join("model.safetensors");
    let bytes = fs::read(&path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let mut tensors: Vec<_> = file.iter().map(|(name, view)| (rename(name), view)).collect();
    tensors.push((extra.into(), TensorView::new(Dtype::U8, vec![1], &[1]).unwrap()));
    safetensors::serialize_to_file(tensors, None, &path).unwrap();
    let mut model = open(dir, &settings(false, 0)).unwrap();
    let (batch, expected) = recorded(&model, family);
    let scores = model.score(&batch.samples(), crate::transformers::TEMPERATURE).unwrap();
    assert_close(&logprobs(&scores), &expected, 1e-4, family);
}

#[test]
fn gpt2_loads_with_its_masks_and_without_its_prefix() {
    let rename = |name: &str| name.replace("transformer.", "");
    assert_loads_as_published("gpt2", copy_of("gpt2").path(), rename, "h.0.attn.bias");
}

#[test]
fn qwen3_5_loads_from_a_model_with_vision() {
    let dir = copy_of("qwen3_5_text");
    let path = dir.path().join("config.json");
    let config = json!({"model_type": "qwen3_5", "architectures": ["Qwen3_5ForConditionalGeneration"], "text_config": read_json(&path)});
    fs::write(path, config.to_string()).unwrap();
    let rename = |name: &str| name.replace("model.", "model.language_model.");
    assert_loads_as_published("qwen3_5_text", dir.path(), rename, "model.visual.pos_embed.weight");
}

#[test]
fn a_family_is_a_burn_module_like_any_other() {
    let mut model = load("lfm2", &settings(false, 2));
    let batch = Batch::drawn(&mut model, 1.0);
    batch.train(&mut model, 2);
    let saved = save(&model);
    let saved = Blueprint::saved(saved.path(), None, &quiet()).unwrap();
    let module = saved.module::<Autodiff<Flex>>(&Default::default()).unwrap();
    let mut policy =
        BurnPolicy::new(module, blueprint(&fixture("lfm2")), &settings(false, 0)).unwrap();
    assert_close(&batch.logprobs(&mut policy), &batch.logprobs(&mut model), 1e-5, ());
}

#[test]
fn gemma3_loads_from_a_model_with_vision_under_either_naming() {
    let old = |name: &str| format!("language_model.{name}");
    let new = |name: &str| name.replace("model.", "model.language_model.");
    type Rename = fn(&str) -> String;
    let namings: [(Rename, _); 2] =
        [(old, "vision_tower.embeddings.weight"), (new, "model.multi_modal_projector.weight")];
    for (rename, extra) in namings {
        let dir = copy_of("gemma3_text");
        let path = dir.path().join("config.json");
        let config = json!({"model_type": "gemma3", "text_config": read_json(&path)});
        fs::write(path, config.to_string()).unwrap();
        assert_loads_as_published("gemma3_text", dir.path(), rename, extra);
    }
}

#[test]
fn an_adapter_may_name_its_layers_as_a_model_with_vision_does() {
    let settings = settings(false, 2);
    let mut model = load("qwen3_5_text", &settings);
    let batch = Batch::drawn(&mut model, 1.0);
    batch.train(&mut model, 2);
    let dir = scratch();
    model.export_adapter(dir.path()).unwrap();
    let path = dir.path().join("adapter_model.safetensors");
    let bytes = fs::read(&path).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let moved =
        file.iter().map(|(name, view)| (name.replace(".layers", ".language_model.layers"), view));
    safetensors::serialize_to_file(moved, None, &path).unwrap();
    let found = batch.logprobs(&mut open(dir.path(), &settings).unwrap());
    assert_close(&found, &batch.logprobs(&mut model), 1e-4, ());
}

#[test]
fn a_special_token_past_the_embedding_is_left_unused() {
    let dir = copy_of("gemma3_text");
    let path = dir.path().join("tokenizer.json");
    let mut added = read_json(&path)["added_tokens"].as_array().unwrap().clone();
    let size = read_json(&dir.path().join("config.json"))["vocab_size"].as_u64().unwrap() as u32;
    let known = tokenizers::Tokenizer::from_file(&path).unwrap().get_vocab_size(true) as u32;
    for id in known..=size {
        let mut token = added[0].clone();
        (token["id"], token["content"]) = (id.into(), format!("<soft_{id}>").into());
        added.push(token);
    }
    set_json(&path, "added_tokens", added);
    let model = open(dir.path(), &settings(false, 0)).unwrap();
    assert!(model.encode(&format!("See <soft_{size}>.")).unwrap().iter().all(|&id| id < size));
}

#[test]
fn gguf_is_refused_by_name() {
    let dir = scratch();
    let file = dir.path().join("model-Q4_K_M.gguf");
    fs::write(&file, "GGUF").unwrap();
    for path in [dir.path(), &file] {
        assert_refused(open(path, &settings(false, 0)), &["GGUF files are not read"]);
    }
}
