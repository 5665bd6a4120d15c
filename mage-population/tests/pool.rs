//! Drawing from pools, and reading them.

use mage_env::{Seat, seed};
use mage_population::{Pool, Seats};
use serde_json::json;

#[test]
fn draws_follow_the_weights_and_seats() {
    let pool =
        Pool::new([("none", 0.0), ("a", 1.0), ("b", 3.0), ("nil", 0.0)], Seats::Both).unwrap();
    let mut rng = seed::rng("test", &[]);
    let draws: Vec<_> = (0..8000).map(|_| pool.draw(&mut rng)).collect();
    for seat in [Seat::First, Seat::Second] {
        let count = |name| draws.iter().filter(|d| d.opponent == name && d.seat == seat).count();
        assert!(count("a").abs_diff(1000) < 100 && count("b").abs_diff(3000) < 150);
        assert_eq!(count("none") + count("nil"), 0);
    }
    let second = pool.with_seats(Seats::Second);
    assert!((0..50).all(|_| second.draw(&mut rng).seat == Seat::Second));
}

#[test]
fn bad_pools_are_refused_with_the_cause() {
    let cases: [(&[(&str, f64)], &str); 8] = [
        (&[], "needs an opponent"),
        (&[("a", 0.0)], "needs an opponent"),
        (&[("a", -1.0)], "`a` has weight -1"),
        (&[("a", f64::NAN)], "`a` has weight NaN"),
        (&[("a", f64::INFINITY)], "`a` has weight inf"),
        (&[("a", f64::MAX), ("b", f64::MAX)], "too large"),
        (&[("a", 1.0), ("a", 2.0)], "`a` is listed twice"),
        (&[(" ", 1.0)], "name is empty"),
    ];
    for (opponents, cause) in cases {
        let error = Pool::new(opponents.iter().copied(), Seats::First).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn reading_fills_in_defaults_and_makes_the_same_checks() {
    let read = serde_json::from_value::<Pool>;
    let pool = read(json!({"opponents": [{"name": "a"}, {"name": "b", "weight": 2}]})).unwrap();
    assert_eq!(pool, Pool::new([("a", 1.0), ("b", 2.0)], Seats::First).unwrap());

    let pool = pool.with_seats(Seats::Both);
    let written = serde_json::to_value(&pool).unwrap();
    assert_eq!(written["seat"], "both");
    assert_eq!(read(written).unwrap(), pool);

    assert!(read(json!({"opponents": [{"name": "a", "weight": -2}]})).is_err());
    assert!(read(json!({"opponents": [{"name": "a", "wieght": 2}]})).is_err());
    assert!(read(json!({"opponents": [{"name": "a"}], "seats": "both"})).is_err());
}
