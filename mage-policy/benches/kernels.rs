//! Each tuned CPU kernel alone: `cargo bench -p mage-policy --features bench --bench kernels`.

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    mage_policy::bench::kernels(|name, run| {
        criterion.bench_function(name, |bencher| bencher.iter(&mut *run));
    });
    criterion.final_summary();
}
