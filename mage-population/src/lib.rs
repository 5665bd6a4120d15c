//! Opponents, weighted pools and exact reference values for two-player games.
