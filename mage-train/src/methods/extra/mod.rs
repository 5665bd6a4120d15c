//! The neighbouring methods. Each is one file that uses only the crate's public items beside its
//! registry entry, and says where it departs from its paper.

/// Makes a part [`Persistent`](crate::parts::Persistent) by one field. Its settings stay the keys'.
macro_rules! persists_by {
    ($part:ty, $field:ident) => {
        impl $crate::parts::Persistent for $part {
            fn save(&self) -> $crate::error::Result<serde_json::Value> {
                self.$field.save()
            }

            fn load(&mut self, saved: serde_json::Value) -> $crate::error::Result<()> {
                self.$field.load(saved)
            }
        }
    };
}

mod a_mem;
mod bank;
mod graph_memory;
mod memento;
mod metacure;
mod rema;
mod sac_glam;
mod sge;
mod stepagent;
#[cfg(test)]
mod testing;

pub(super) const ALL: &[super::builtin::BuiltinMethod] = &[
    a_mem::METHOD,
    memento::METHOD,
    graph_memory::METHOD,
    sge::METHOD,
    rema::METHOD,
    stepagent::METHOD,
    metacure::METHOD,
    sac_glam::METHOD,
];
