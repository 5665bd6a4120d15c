//! The settings as types. Each key is defined here once, with its type, default, range and meaning,
//! and whether a resumed run may change it. A [`Config`](crate::Config) loads into a [`Recipe`].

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

        impl $crate::recipe::key::Section for $section {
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
mod playing;
mod schedule;

pub use self::agent::{Answering, Policy, Prompt};
pub(crate) use self::key::{Change, KEYS, Key};
pub use self::learning::{Advantage, Credit, CreditKind, Loss, LossPart, Method, Train, WarmStart};
pub use self::playing::{
    Env, Eval, EvalSeat, League, LeagueSampling, Meta, OpponentSampling, Population,
};
pub use self::schedule::Schedule;

section! {
    /// Every setting of a run.
    Recipe {
        /// Seeds the weights, the training tasks and every draw.
        seed: u64 = 0_u64 => within(0.0, 1e15),
        ;
        /// The environment.
        env: Env,
        /// Whom training meets.
        population: Population,
        /// The agent's past selves, as opponents.
        league: League,
        /// The shape of a meta-episode.
        meta: Meta,
        /// What the agent reads.
        prompt: Prompt,
        /// The model.
        policy: Policy,
        /// Imitation before RL.
        warm_start: WarmStart,
        /// The updates.
        train: Train,
        /// From rewards to scores and returns.
        credit: Credit,
        /// From those to advantages.
        advantage: Advantage,
        /// From those to a loss.
        loss: Loss,
        /// The names of the parts that a program has swapped in.
        parts: Parts,
        /// Validation and the test.
        eval: Eval,
    }
}

section! {
    /// The names of the parts that a program has swapped in. A run that has any needs that program.
    Parts {
        /// A program's own kind of memory, in place of `meta.memory`.
        memory: String = "" => since(2),
        /// A program's own advantage estimator.
        estimator: String = "" => since(2),
    }
}
