//! One token's loss and its derivatives: clipped PPO, an entropy bonus and a KL term.

const MAX_KL: f64 = 10.0;
/// Under a soft cap, the steepest that the KL term gets.
const MAX_KL_SLOPE: f64 = 50.0;

/// The coefficients for one kind of token at one update.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Objective {
    pub clip: f64,
    pub dual_clip: f64,
    pub entropy: f64,
    pub kl: f64,
    pub soft_kl_cap: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token {
    pub advantage: f64,
    /// Its log-prob when it was drawn.
    pub old: f64,
    /// Its log-prob under the reference, where the KL term needs one.
    pub reference: Option<f64>,
    pub logprob: f64,
    pub entropy: f64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub loss: f64,
    pub d_logprob: f64,
    pub d_entropy: f64,
    pub kl: f64,
    pub clipped: bool,
}

impl Objective {
    pub fn terms(&self, token: Token) -> Terms {
        let ratio = (token.logprob - token.old).exp();
        let counted = if token.advantage >= 0.0 {
            ratio.min(1.0 + self.clip)
        } else {
            ratio.clamp(1.0 - self.clip, self.dual_clip)
        };
        let clipped = counted != ratio;
        let surrogate = -token.advantage * counted;

        let gap = token.reference.map_or(0.0, |reference| reference - token.logprob);
        let (kl, slope) = self.divergence(gap);
        Terms {
            loss: surrogate + self.kl * kl - self.entropy * token.entropy,
            d_logprob: if clipped { 0.0 } else { surrogate } - self.kl * slope,
            d_entropy: -self.entropy,
            kl,
            clipped,
        }
    }

    /// The KL term, and its slope in `gap`, which is the reference's log-prob less the policy's.
    fn divergence(&self, gap: f64) -> (f64, f64) {
        if self.soft_kl_cap {
            let curved = gap.min(MAX_KL_SLOPE.ln_1p());
            let slope = curved.exp_m1();
            return (slope - curved + slope * (gap - curved), slope);
        }
        let kl = gap.exp_m1() - gap;
        if kl < MAX_KL { (kl, gap.exp_m1()) } else { (MAX_KL, 0.0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Objective =
        Objective { clip: 0.2, dual_clip: 3.0, entropy: 0.0, kl: 0.0, soft_kl_cap: false };

    fn token(advantage: f64, ratio: f64) -> Token {
        Token { advantage, old: -2.0, reference: None, logprob: ratio.ln() - 2.0, entropy: 0.7 }
    }

    #[test]
    fn the_clips_bind_where_ppo_says() {
        for (advantage, ratio, loss, clipped) in [
            (2.0, 1.1, -2.2, false),
            (2.0, 1.5, -2.4, true),
            (2.0, 0.5, -1.0, false),
            (-2.0, 0.5, 1.6, true),
            (-2.0, 2.0, 4.0, false),
            (-2.0, 5.0, 6.0, true),
        ] {
            let terms = PLAIN.terms(token(advantage, ratio));
            assert!((terms.loss - loss).abs() < 1e-12, "{advantage} at {ratio}: {terms:?}");
            assert_eq!(terms.clipped, clipped);
        }
    }

    #[test]
    fn the_kl_term_is_capped() {
        let kl = |reference| {
            Objective { kl: 1.0, ..PLAIN }
                .terms(Token { reference: Some(reference), ..token(0.0, 1.0) })
        };
        assert!((kl(-1.0).loss - (1.0_f64.exp() - 2.0)).abs() < 1e-12);
        assert_eq!((kl(800.0).loss, kl(800.0).d_logprob), (10.0, 0.0));
    }

    #[test]
    fn a_soft_cap_still_pulls_a_rare_token_back_and_pushes_a_wrong_one_away() {
        let soft = Objective { kl: 1.0, soft_kl_cap: true, ..PLAIN };
        assert_eq!(soft.divergence(1.0), PLAIN.divergence(1.0));
        for (gap, pull) in [(3.0, 3.0_f64.exp_m1()), (5.0, 50.0), (800.0, 50.0), (-30.0, -1.0)] {
            let at = Token { reference: Some(gap - 2.0), ..token(0.0, 1.0) };
            let (terms, moved) = (soft.terms(at), Token { logprob: at.logprob + 1e-6, ..at });
            assert!((terms.d_logprob + pull).abs() < 1e-9, "{gap}: {terms:?}");
            assert!(((soft.terms(moved).loss - terms.loss) / 1e-6 + pull).abs() < 1e-3, "{gap}");
            assert_eq!(PLAIN.divergence(gap), (10.0, 0.0));
        }
    }

    #[test]
    fn the_derivatives_match_finite_differences() {
        let objective = Objective { entropy: 0.3, kl: 0.5, ..PLAIN };
        for (advantage, ratio) in
            [-1.5, 0.7].into_iter().flat_map(|a| [0.5, 0.9, 1.1, 2.0, 4.0].map(|r| (a, r)))
        {
            let at = Token { reference: Some(-1.2), ..token(advantage, ratio) };
            let (terms, h) = (objective.terms(at), 1e-7);
            let slope = |moved: Token| (objective.terms(moved).loss - terms.loss) / h;
            assert!(
                (slope(Token { logprob: at.logprob + h, ..at }) - terms.d_logprob).abs() < 1e-5
            );
            assert!(
                (slope(Token { entropy: at.entropy + h, ..at }) - terms.d_entropy).abs() < 1e-5
            );
        }
    }
}
