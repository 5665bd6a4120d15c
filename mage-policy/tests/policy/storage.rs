//! Saving, resuming and exporting.

use mage_policy::{Blueprint, Model, Policy, Settings};

use crate::common::*;

fn start(family: &str, settings: &Settings) -> Model {
    match family {
        "tiny" => {
            Model::load(Blueprint::tiny(&two_layers(), ["Your card is"], 5).unwrap(), settings)
                .unwrap()
        }
        _ => load(family, settings),
    }
}

/// A model with moments and a reference, each different from its weights.
fn under_way(family: &str, settings: &Settings) -> (Model, Batch) {
    let mut model = start(family, settings);
    let batch = Batch::drawn(&mut model, 1.0);
    batch.train(&mut model, 1);
    model.freeze_reference();
    batch.train(&mut model, 2);
    (model, batch)
}

const CASES: [(&str, usize); 4] = [("tiny", 0), ("tiny", 2), ("llama", 0), ("qwen3", 2)];

#[test]
fn a_saved_model_carries_on_bit_for_bit_and_on_the_other_kernels_to_rounding() {
    for (family, rank) in CASES {
        for portable in KERNELS {
            let (model, batch) = under_way(family, &settings(portable, rank));
            let saved = save(&model);
            let resume = |portable| resume(saved.path(), &settings(portable, rank)).unwrap();
            let [unbroken, resumed, moved] =
                [model, resume(portable), resume(!portable)].map(|mut model| {
                    batch.train(&mut model, 2);
                    let reference = logprobs(&model.reference(&batch.samples(), 1.0).unwrap());
                    let scores = [batch.logprobs(&mut model), reference].concat();
                    (scores, trained(&model), Batch::drawn(&mut model, 1.0).responses)
                });
            assert!(resumed == unbroken, "{family} {rank} {portable}");
            assert_close(&moved.0, &unbroken.0, 1e-3, (family, rank, portable));
        }
    }
}

#[test]
fn weights_only_starts_the_optimiser_and_the_reference_afresh() {
    let settings = settings(false, 0);
    let (mut model, batch) = under_way("llama", &settings);
    let saved = save(&model);
    let blueprint = Blueprint::saved(saved.path(), None, &quiet()).unwrap().weights_only();
    let mut fresh = Model::load(blueprint, &settings).unwrap();
    assert_eq!(
        logprobs(&fresh.reference(&batch.samples(), 1.0).unwrap()),
        batch.logprobs(&mut model)
    );
    model.freeze_reference();
    batch.train(&mut model, 1);
    batch.train(&mut fresh, 1);
    assert!(trained(&fresh) == trained(&model));
}

#[test]
fn an_export_reproduces_the_trained_model_and_not_its_base() {
    for (family, rank) in CASES.into_iter().chain([("qwen2", 2), ("granitemoehybrid", 2)]) {
        for portable in KERNELS {
            let (mut model, batch) = under_way(family, &settings(portable, rank));
            let dir = scratch();
            model.export(dir.path()).unwrap();
            let mut exported = open(dir.path(), &settings(false, 0)).unwrap();
            let found = batch.logprobs(&mut exported);
            assert_close(&found, &batch.logprobs(&mut model), 1e-4, (family, rank, portable));
            assert!(gap(&found, &batch.logprobs(&mut start(family, &settings(false, 0)))) > 0.1);
            assert_eq!(exported.encode("Your card").unwrap(), model.encode("Your card").unwrap());
            assert_eq!(read_json(&dir.path().join("config.json"))["dtype"], "float32");
        }
    }
}

#[test]
fn an_adapter_is_exported_under_pefts_names() {
    let (model, _) = under_way("qwen3", &settings(false, 2));
    let dir = scratch();
    model.export_adapter(dir.path()).unwrap();
    let renamed = trained(&model)
        .into_iter()
        .map(|(name, values)| (format!("base_model.model.{name}"), values));
    assert!(read_tensors(&dir.path().join("adapter_model.safetensors")) == renamed.collect());
    let config = read_json(&dir.path().join("adapter_config.json"));
    assert_eq!((config["r"].as_u64(), config["lora_alpha"].as_f64()), (Some(2), Some(5.0)));
    for (family, rank) in [("qwen3", 0), ("tiny", 2)] {
        assert_refused(
            start(family, &settings(false, rank)).export_adapter(dir.path()),
            &["lora_rank"],
        );
    }
}

#[test]
fn an_adapter_resumes_only_on_its_own_base_and_rank() {
    let base = copy_of("llama");
    let lora = settings(false, 2);
    let saved = save(&open(base.path(), &lora).unwrap());
    assert_refused(resume(saved.path(), &settings(false, 4)), &["lora_rank = 2"]);

    let shard = base.path().join("model-00002-of-00002.safetensors");
    let (name, mut values) = read_tensors(&shard).pop_first().unwrap();
    values[0] += 1.0;
    write_tensor(&shard, &name, &values);
    assert_refused(
        resume(saved.path(), &lora),
        &[base.path().to_str().unwrap(), "not the weights"],
    );

    // Tests run in the crate's folder. The next resume may not.
    let elsewhere = Blueprint::saved(saved.path(), Some("tests/fixtures/llama"), &quiet()).unwrap();
    let again = save(&Model::load(elsewhere, &lora).unwrap());
    let record = read_json(&again.path().join("policy.json"));
    assert!(
        std::path::Path::new(record["origin"]["pretrained"]["model"].as_str().unwrap())
            .is_absolute()
    );
}

#[test]
fn a_saved_model_with_a_file_gone_or_cut_is_refused_by_that_file() {
    let settings = settings(false, 0);
    let saved = save(&under_way("tiny", &settings).0);
    for file in std::fs::read_dir(saved.path()).unwrap().map(Result::unwrap).collect::<Vec<_>>() {
        let bytes = std::fs::read(file.path()).unwrap();
        let name = file.file_name().into_string().unwrap();
        std::fs::remove_file(file.path()).unwrap();
        assert_refused(resume(saved.path(), &settings), &[&name]);
        std::fs::write(file.path(), &bytes[..bytes.len() / 2]).unwrap();
        assert_refused(resume(saved.path(), &settings), &[&name]);
        std::fs::write(file.path(), bytes).unwrap();
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_named() {
    let model = start("tiny", &settings(false, 0));
    let dir = scratch();
    assert_refused(model.save(&dir.path().join("absent")), &["cannot write", "absent"]);
    assert_refused(model.export(&dir.path().join("absent")), &["cannot write", "absent"]);
}
