//! Memory, prompts under a token budget, and response parsing for language agents.
