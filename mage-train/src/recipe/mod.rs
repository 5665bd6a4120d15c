//! The settings as types. Each key is defined once, with its type, default, range and meaning, where
//! it applies, and whether a resumed run may change it. A key that only one environment or method
//! reads is defined in that one's file, and has its value in [`OwnKeys`].

/// Defines a struct whose fields are keys. Each has a default, and then calls to [`Key`]'s builder
/// methods. The sections within it follow a `;`.
macro_rules! section {
    ($(#[$meta:meta])* $section:ident {
        $($(#[doc = $about:literal])+ $name:ident: $type:ty = $default:expr
            $(=> $($rule:ident($($argument:expr),*)).+)?,)*
        $(; $($(#[$inner_meta:meta])+ $inner:ident: $inner_type:ty,)+)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub struct $section {
            $($(#[doc = $about])+ pub $name: $type,)*
            $($($(#[$inner_meta])+ pub $inner: $inner_type,)+)?
        }

        impl $crate::recipe::Section for $section {
            fn keys(prefix: &str) -> Vec<$crate::recipe::Key> {
                let own = vec![$(
                    $crate::recipe::Key::new::<$type>(
                        prefix, stringify!($name), &[$($about),+], $default.into()
                    )$($(.$rule($($argument),*))+)?
                ),*];
                let inner: Vec<Vec<_>> = vec![
                    $($(<$inner_type>::keys(&format!("{prefix}{}.", stringify!($inner)))),+)?
                ];
                own.into_iter().chain(inner.into_iter().flatten()).collect()
            }
        }
    };
}

mod agent;
mod key;
mod learning;
mod loss;
mod method;
mod mix;
mod playing;
mod schedule;

use std::collections::BTreeMap;

pub use self::agent::{Answering, ModelKind, NoteForm, PolicyKeys, PromptKeys};
pub use self::key::OwnKeys;
pub(crate) use self::key::{Change, Form, Key, Section};
pub use self::learning::{TrainKeys, WarmStartKeys};
pub use self::loss::{
    ActionLossKeys, AdvantageKeys, Clip, CreditKeys, CreditKind, LossKeys, NoteLossKeys,
    ObjectiveName,
};
pub use self::method::MethodKeys;
pub use self::mix::MixEntry;
pub(crate) use self::mix::{MIX, Scope};
pub use self::playing::{
    EnvKeys, EvalKeys, EvalSeat, LeagueKeys, MetaKeys, OpponentSampling, PopulationKeys,
};
pub use self::schedule::Schedule;

section! {
    /// Every setting of a run.
    Recipe {
        /// Seeds the weights, the training tasks and all sampling.
        seed: u64 = 0_u64 => within(0.0, 1e15).basic(),
        /// The names of the parts that a program has swapped in. Only that program has them.
        parts: BTreeMap<String, String> = [] => form(Form::Parts).only(|_| false),
        /// Several environments in place of one. Each `[[mix]]` has `use` (a preset or a file), a
        /// `weight`, and optionally a `name`, `held_out = true` and keys of its own.
        mix: Vec<MixEntry> = [] => form(Form::Mix).local().only(|recipe| !recipe.mix.is_empty()),
        ;
        /// The environment.
        env: EnvKeys,
        /// The opponents in training.
        population: PopulationKeys,
        /// The agent's past selves, as opponents.
        league: LeagueKeys,
        /// The shape of a meta-episode.
        meta: MetaKeys,
        /// How prompts are built.
        prompt: PromptKeys,
        /// The model.
        policy: PolicyKeys,
        /// Supervised fine-tuning before RL.
        warm_start: WarmStartKeys,
        /// The RL updates.
        train: TrainKeys,
        /// The keys of the method that `train.method` names.
        method: MethodKeys,
        /// From rewards to scores and returns.
        credit: CreditKeys,
        /// From returns to advantages.
        advantage: AdvantageKeys,
        /// From advantages to a loss.
        loss: LossKeys,
        /// Validation and the test.
        eval: EvalKeys,
    }
}
