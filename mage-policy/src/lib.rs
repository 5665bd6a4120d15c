//! A Llama-style language model that samples and learns on a prefix tree.
