//! The `mage` command, end to end.

mod agents;
mod alfworld;
mod bad_input;
mod commands;
mod compare;
mod cuda;
mod edges;
mod faults;
mod format;
mod games;
mod learning;
mod mix;
mod notes;
mod play;
mod population;
mod pretrained;
mod ranks;
mod records;
mod related;
mod report;
mod resume;
mod trust;
