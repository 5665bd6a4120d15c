//! The keys that lead from rewards to a loss, and the parts that they describe.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::key::Form;
use super::schedule::Schedule;
use crate::parts::{
    Anchors, Cispo, Cumulative, Dapo, Differential, DrGrpo, GroupRelative, Gspo, Objective, Ppo,
    Returns,
};

section! {
    /// From rewards to scores and returns.
    CreditKeys {
        /// auto (the method's own) | differential | cumulative | single
        kind: CreditKind = CreditKind::Auto
            => one_of(&["auto", "differential", "cumulative", "single"]),
        /// The discount within an episode.
        gamma_step: f64 = 0.95 => within(0.0, 1.0),
        /// The discount across episodes. At the paper's 0.6 a second probe barely pays.
        gamma_traj: f64 = 0.7 => within(0.0, 1.0).basic(),
        /// Multiplies rewards in training. Reports keep the environment's units.
        reward_scale: f64 = 1.0 => within(1e-6, 1e6),
        /// Taken from the score of a turn with an invalid response.
        invalid_penalty: f64 = 0.5,
        /// The most taken from the score of a turn whose free text or quotes are long.
        length_penalty: f64 = 0.0,
    }
}

impl CreditKeys {
    /// The returns of `kind`, where `auto` stands for `own`.
    pub fn returns(&self, own: CreditKind) -> Arc<dyn Returns> {
        let Self { gamma_step, gamma_traj, .. } = *self;
        match if self.kind == CreditKind::Auto { own } else { self.kind } {
            CreditKind::Differential => Arc::new(Differential { gamma_step, gamma_traj }),
            CreditKind::Cumulative => Arc::new(Cumulative { gamma_step, gamma_traj }),
            CreditKind::Single | CreditKind::Auto => {
                Arc::new(Cumulative { gamma_step, gamma_traj: 0.0 })
            }
        }
    }
}

/// What an episode is credited with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CreditKind {
    /// The method's own.
    Auto,
    /// Its gain over the episode before, and later gains.
    Differential,
    /// Its own rewards, and later episodes'.
    Cumulative,
    /// Its own rewards alone.
    Single,
}

section! {
    /// From scores and returns to advantages.
    AdvantageKeys {
        /// The weight of the episode advantage. grpo and gigpo need it, so there 0 means 1.
        episode: f64 = 0.0,
        /// The weight of the step advantage. grpo leaves it out.
        step: f64 = 1.0,
        /// Divide each advantage by the standard deviation of the turns that it compares.
        normalise: bool = false,
        /// An ablation: each member of a group meets an opponent of its own.
        mixed_groups: bool = false,
        /// An ablation when false: in a mixed group, anchors mix opponents too.
        anchor_by_opponent: bool = true => only(|recipe| recipe.advantage.mixed_groups),
        /// The step advantage compares turns that share an anchor, which is their state. This keeps
        /// the anchors of different episodes apart.
        anchor_by_episode: bool = true,
        /// A turn's anchor is its whole prompt, so that it is compared only with answers to the same.
        /// The members of a group then share the environment's seed, so that they meet the same prompts.
        anchor_by_prompt: bool = false,
        /// The step advantage compares only what a turn can change: its return without the previous
        /// episode's reward, less its own penalties.
        causal: bool = true,
        /// A turn that is alone at its anchor is compared with all the turns of its episode.
        fallback: bool = true,
    }
}

impl AdvantageKeys {
    /// The estimator that these keys describe.
    pub fn estimator(&self) -> GroupRelative {
        let Self { episode, step, normalise, causal, .. } = *self;
        let anchors = Anchors {
            by_opponent: self.anchor_by_opponent,
            by_episode: self.anchor_by_episode,
            by_prompt: self.anchor_by_prompt,
            fallback: self.fallback,
        };
        GroupRelative { episode, step, normalise, causal, anchors }
    }
}

section! {
    /// From advantages to a loss.
    LossKeys {
        /// The policy loss: ppo | dr-grpo | dapo | gspo | cispo
        objective: ObjectiveName = ObjectiveName::Ppo
            => one_of(&["ppo", "dr-grpo", "dapo", "gspo", "cispo"]).basic(),
        /// The clip range of the importance ratio: auto (the objective's own), a number, or [below, above].
        clip: Clip = Clip::Auto => form(Form::Clip).within(0.0, 100.0),
        /// ppo: the most that a ratio counts for under a negative advantage.
        dual_clip: f64 = 3.0 => within(1.0, 1e8).only(|recipe| recipe.loss.objective == ObjectiveName::Ppo),
        /// Take one mean over all tokens, as the paper does, and not one each for actions and notes.
        pooled: bool = false,
        /// Divide advantages by the standard deviation of the update's episode rewards, so that the
        /// same entropy and KL terms suit rewards of any size. A mix always divides by each
        /// environment's own.
        standardise: bool = true => only(|recipe| recipe.mix.is_empty()),
        /// Clamp the KL penalty's gradient, and not its value, so that it still pulls back a token that has
        /// become rare. The paper clamps the value.
        soft_kl_cap: bool = true,
        ;
        /// The actions' part.
        action: ActionLossKeys,
        /// The notes' part.
        note: NoteLossKeys,
    }
}

impl LossKeys {
    /// The objective that these keys describe. Each has its paper's clip range by default. CISPO's paper
    /// sets no lower bound, and gives no figure for the upper.
    pub fn objective(&self) -> Arc<dyn Objective> {
        let clip = |own| self.clip.or(own);
        match self.objective {
            ObjectiveName::Ppo => {
                Arc::new(Ppo { clip: clip([0.2, 0.2]), dual_clip: self.dual_clip })
            }
            ObjectiveName::DrGrpo => Arc::new(DrGrpo { clip: clip([0.2, 0.2]) }),
            ObjectiveName::Dapo => Arc::new(Dapo { clip: clip([0.2, 0.28]), resamples: 3 }),
            ObjectiveName::Gspo => Arc::new(Gspo { clip: clip([3e-4, 4e-4]) }),
            ObjectiveName::Cispo => Arc::new(Cispo { clip: clip([1.0, 4.0]) }),
        }
    }
}

/// One of the built-in [objectives](Objective).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ObjectiveName {
    /// [`Ppo`].
    Ppo,
    /// [`DrGrpo`].
    DrGrpo,
    /// [`Dapo`].
    Dapo,
    /// [`Gspo`].
    Gspo,
    /// [`Cispo`].
    Cispo,
}

/// The clip range of the importance ratio.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Clip {
    /// The objective's own.
    Auto,
    /// One range for both sides of 1.
    #[serde(untagged)]
    Both(f64),
    /// The range below 1, and the range above.
    #[serde(untagged)]
    Each([f64; 2]),
}

impl Clip {
    /// The ranges below and above 1, where `auto` stands for `own`.
    pub fn or(self, own: [f64; 2]) -> [f64; 2] {
        match self {
            Self::Auto => own,
            Self::Both(both) => [both; 2],
            Self::Each(each) => each,
        }
    }
}

section! {
    /// The loss on actions.
    ActionLossKeys {
        /// The weight of this part of the loss.
        weight: f64 = 1.0,
        /// The entropy bonus: a number, or [first, last].
        entropy: Schedule = [0.15, 0.0] => form(Form::Schedule).basic(),
        /// The KL penalty against the policy as RL began: a number, or [first, last]. Unlike the entropy
        /// bonus, it revives an action that has become rare.
        kl: Schedule = [0.3, 0.0] => form(Form::Schedule).basic(),
        /// Divide entropy and kl by the episodes trained on. Differential credit shares one episode's
        /// worth of reward among all, so the same values then suit any number of them.
        divide_by_episodes: bool = true,
        /// Divide entropy and kl by the actions of each episode too, since a long one fails if any goes astray.
        divide_by_actions: bool = true,
        /// An unlikelihood penalty on actions with zero advantage, scaled by the group's gap to the best
        /// reward. It applies where episodes have several actions. A number, or [first, last].
        unlikelihood: Schedule = [0.12, 0.06] => form(Form::Schedule),
        /// Where RL starts from a pretrained model, a teacher, demonstrations or another run, the entropy
        /// bonus and the unlikelihood pause while the mean episode is more uncertain than one choice among eight,
        /// and never fall on free text.
        cap_entropy: bool = true,
    }
}

section! {
    /// The loss on notes, and on a scaffold's asides.
    NoteLossKeys {
        /// The weight of this part of the loss.
        weight: f64 = 0.6,
        /// The entropy bonus: a number, or [first, last].
        entropy: Schedule = 0.0 => form(Form::Schedule),
        /// The KL penalty against the policy as RL began, which keeps notes true: a number, or [first, last].
        kl: Schedule = 1.2 => form(Form::Schedule),
    }
}
