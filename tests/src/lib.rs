//! End-to-end tests of the mage command.
