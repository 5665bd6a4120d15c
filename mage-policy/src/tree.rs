//! The token prefix tree. A node's position is its depth, and it attends to its ancestors.

use std::ops::Range;

use foldhash::HashMap;

/// The parent of every sequence's first token.
pub(crate) const ROOT: u32 = u32::MAX;

/// Nodes are numbered as they are added, so a parent comes before its children, and adding
/// sequences in sorted order numbers them depth first.
#[derive(Default)]
pub(crate) struct Tree {
    pub tokens: Vec<u32>,
    pub parents: Vec<u32>,
    pub depths: Vec<u32>,
    /// Children other than the node that directly follows its parent.
    branches: HashMap<(u32, u32), u32>,
}

impl Tree {
    pub fn len(&self) -> u32 {
        self.tokens.len() as u32
    }

    /// The child of `parent` that holds `token`, added if it is new.
    pub fn child(&mut self, parent: u32, token: u32) -> u32 {
        let next = parent.wrapping_add(1);
        let at = next as usize;
        if self.tokens.get(at) == Some(&token) && self.parents[at] == parent {
            return next;
        }
        let fresh = self.len();
        let node = if next == fresh {
            fresh
        } else {
            *self.branches.entry((parent, token)).or_insert(fresh)
        };
        if node == fresh {
            self.push(parent, token);
        }
        node
    }

    /// The node that `tokens` lead to from `parent`.
    pub fn descend(&mut self, parent: u32, tokens: &[u32]) -> u32 {
        tokens.iter().fold(parent, |node, &token| self.child(node, token))
    }

    /// A second node with the same path as `node`.
    pub fn twin(&mut self, node: u32) -> u32 {
        self.push(self.parents[node as usize], self.tokens[node as usize]);
        self.len() - 1
    }

    fn push(&mut self, parent: u32, token: u32) {
        self.tokens.push(token);
        self.parents.push(parent);
        self.depths.push(self.depth_below(parent));
    }

    fn depth_below(&self, parent: u32) -> u32 {
        if parent == ROOT { 0 } else { self.depths[parent as usize] + 1 }
    }

    /// `node` and its ancestors, deepest first.
    pub fn path(&self, node: u32) -> impl Iterator<Item = u32> {
        let real = |node: u32| (node != ROOT).then_some(node);
        std::iter::successors(real(node), move |&node| real(self.parents[node as usize]))
    }

    /// Cuts a depth-first range into slices of at most `budget` rows, ancestors included. An
    /// unbranched run is never cut, so a sequence longer than the budget gets a slice of its own.
    pub fn cut(&self, nodes: Range<u32>, budget: usize) -> Vec<Range<u32>> {
        let mut cuts = Vec::new();
        let (mut start, mut run) = (nodes.start, nodes.start);
        for node in nodes.clone() {
            if self.parents[node as usize] != node.wrapping_sub(1) {
                run = node;
            }
            let rows = self.depths[start as usize] + node - start + 1;
            if rows as usize > budget && run > start {
                cuts.push(start..run);
                start = run;
            }
        }
        cuts.extend((start < nodes.end).then_some(start..nodes.end));
        cuts
    }

    /// The rows needed to compute `own`, when nodes below `cached` already have keys and values.
    pub fn slice(&self, own: Range<u32>, cached: u32) -> Slice<'_> {
        let missing = cached..own.start;
        let mut nodes: Vec<u32> = Vec::new();
        for node in own.clone() {
            for ancestor in self.path(node).skip(1).take_while(|a| missing.contains(a)) {
                match nodes.binary_search(&ancestor) {
                    Ok(_) => break,
                    Err(at) => nodes.insert(at, ancestor),
                }
            }
        }
        let borrowed = nodes.len();
        nodes.extend(own);
        Slice { tree: self, nodes, borrowed, cached }
    }
}

/// Splits `nodes` into at most `parts` ranges of about equal length.
pub(crate) fn split(nodes: Range<u32>, parts: usize) -> Vec<Range<u32>> {
    let size = nodes.len().div_ceil(parts).max(1);
    nodes.clone().step_by(size).map(|start| start..nodes.end.min(start + size as u32)).collect()
}

/// The nodes of one forward pass, one row each.
pub(crate) struct Slice<'a> {
    pub tree: &'a Tree,
    /// Ascending: first the ancestors that belong to other slices, then this slice's own.
    pub nodes: Vec<u32>,
    pub borrowed: usize,
    cached: u32,
}

/// Where a node's key and value are found.
#[derive(Clone, Copy)]
pub(crate) enum Key {
    Cached(u32),
    Row(u32),
}

impl Slice<'_> {
    pub fn row(&self, node: u32) -> u32 {
        match node.checked_sub(self.nodes[self.borrowed]) {
            Some(offset) => self.borrowed as u32 + offset,
            None => self.nodes[..self.borrowed].partition_point(|&n| n < node) as u32,
        }
    }

    pub fn key(&self, node: u32) -> Key {
        if node < self.cached { Key::Cached(node) } else { Key::Row(self.row(node)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree() -> Tree {
        let mut tree = Tree::default();
        for sequence in [&[1, 2, 3, 4][..], &[1, 2, 5, 6], &[1, 2, 5, 7], &[1, 2, 3], &[9]] {
            tree.descend(ROOT, sequence);
        }
        tree
    }

    #[test]
    fn each_distinct_prefix_is_one_node() {
        let tree = tree();
        assert_eq!(tree.tokens, [1, 2, 3, 4, 5, 6, 7, 9]);
        assert_eq!(tree.depths, [0, 1, 2, 3, 2, 3, 3, 0]);
    }

    #[test]
    fn cuts_count_ancestors_against_the_budget() {
        let tree = tree();
        assert_eq!(tree.cut(0..8, 5), [0..4, 4..7, 7..8]);
        assert_eq!(tree.slice(4..7, 0).nodes, [0, 1, 4, 5, 6]);
        assert_eq!(tree.slice(4..7, 1).nodes, [1, 4, 5, 6]);
    }

    #[test]
    fn a_sequence_longer_than_the_budget_stays_whole() {
        assert_eq!(tree().cut(0..8, 1), [0..4, 4..6, 6..7, 7..8]);
    }
}
