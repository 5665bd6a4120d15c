//! Meta-reinforcement learning for language agents: the MAGE method.
