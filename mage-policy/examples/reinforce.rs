//! Teaches a tiny model the winning reply in rock, paper, scissors, from rewards alone.
//!
//! ```text
//! cargo run --release -p mage-policy --example reinforce
//! ```

use mage_policy::{AdamW, Blueprint, Decoding, Error, Model, Policy, Request, Sample, Sampling};
use mage_policy::{Score, Settings, Tiny};

/// Each beats the one before it.
const MOVES: [&str; 3] = ["rock", "paper", "scissors"];
/// Responses drawn for each prompt in an update.
const GROUP: usize = 16;

fn main() -> Result<(), Error> {
    let texts = MOVES.map(|theirs| format!("They play {theirs}. What do you play?"));
    let corpus = texts.iter().map(String::as_str).chain(MOVES);
    let mut model =
        Model::load(Blueprint::tiny(&Tiny::default(), corpus, 0)?, &Settings::default())?;
    let prompts = texts.iter().map(|text| model.encode(text)).collect::<Result<Vec<_>, _>>()?;
    let choices = MOVES.map(String::from);
    let decoding = Decoding::one_of(&choices);

    let batch = MOVES.len() * GROUP;
    for update in 0..=20 {
        let request =
            |i: usize| Request::new(&prompts[i / GROUP], decoding, (update * batch + i) as u64);
        let requests: Vec<_> = (0..batch).map(request).collect();
        let responses = model.sample(&requests, &Sampling::new(1.0))?;
        let won = |i: usize| f32::from(responses[i].answer == MOVES[(i / GROUP + 1) % 3]);
        let rewards: Vec<f32> = (0..batch).map(won).collect();
        let means: Vec<f32> =
            rewards.chunks(GROUP).map(|group| group.iter().sum::<f32>() / GROUP as f32).collect();
        if update % 5 == 0 {
            println!("update {update:2}: wins {:3.0}%", 100.0 * means.iter().sum::<f32>() / 3.0);
        }

        // The loss is −(advantage × log-prob + 0.1 × entropy), and the model wants its derivatives.
        let slopes = |i: usize, _token, _score| Score {
            logprob: means[i / GROUP] - rewards[i],
            entropy: -0.1,
        };
        let sample = |i: usize| Sample { prompt: requests[i].prompt, response: &responses[i] };
        model.backward(&(0..batch).map(sample).collect::<Vec<_>>(), 1.0, &slopes)?;
        model.step(&AdamW::new(1e-3))?;
    }

    for (text, prompt) in texts.iter().zip(&prompts) {
        let responses = model.sample(&[Request::new(prompt, decoding, 0)], &Sampling::new(0.1))?;
        println!("{text} {}", responses[0].answer);
    }
    Ok(())
}
