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

    /// The child of `parent` that holds `token`, if there is one.
    pub fn find(&self, parent: u32, token: u32) -> Option<u32> {
        let next = parent.wrapping_add(1);
        match self.tokens.get(next as usize) {
            None => None,
            Some(&found) if found == token && self.parents[next as usize] == parent => Some(next),
            Some(_) => self.branches.get(&(parent, token)).copied(),
        }
    }

    /// Adds a child that `parent` does not have yet.
    pub fn add(&mut self, parent: u32, token: u32) -> u32 {
        let node = self.push(parent, token);
        if node != parent.wrapping_add(1) {
            self.branches.insert((parent, token), node);
        }
        node
    }

    /// The node that `tokens` lead to from `parent`. Those on the way are added if they are new.
    pub fn descend(&mut self, parent: u32, tokens: &[u32]) -> u32 {
        let child = |node, &token| self.find(node, token).unwrap_or_else(|| self.add(node, token));
        tokens.iter().fold(parent, child)
    }

    /// A second node with the same path as `node`, which nothing descends from.
    pub fn duplicate(&mut self, node: u32) -> u32 {
        self.push(self.parents[node as usize], self.tokens[node as usize])
    }

    fn push(&mut self, parent: u32, token: u32) -> u32 {
        self.tokens.push(token);
        self.parents.push(parent);
        self.depths.push(self.depth_below(parent));
        self.len() - 1
    }

    fn depth_below(&self, parent: u32) -> u32 {
        if parent == ROOT { 0 } else { self.depths[parent as usize] + 1 }
    }

    /// `node` and its ancestors, deepest first.
    pub fn path(&self, node: u32) -> impl Iterator<Item = u32> {
        let real = |node: u32| (node != ROOT).then_some(node);
        std::iter::successors(real(node), move |&node| real(self.parents[node as usize]))
    }

    /// Gives each of `nodes` the node of another tree that has the same path, or `None` if `child`,
    /// which goes one token down that tree, does.
    pub fn follow(
        &self,
        nodes: impl Iterator<Item = u32>,
        child: impl FnMut(u32, u32) -> Option<u32>,
    ) -> Option<Vec<u32>> {
        self.follow_on(&mut HashMap::default(), nodes, child)
    }

    /// As [`follow`](Self::follow), going on from the pairs of nodes that are `known`, and adding
    /// to them.
    pub fn follow_on(
        &self,
        known: &mut HashMap<u32, u32>,
        nodes: impl Iterator<Item = u32>,
        mut child: impl FnMut(u32, u32) -> Option<u32>,
    ) -> Option<Vec<u32>> {
        known.insert(ROOT, ROOT);
        let mut path = Vec::new();
        let find = |node: u32| {
            path.extend(self.path(node).take_while(|on| !known.contains_key(on)));
            for on in path.drain(..).rev() {
                let parent = known[&self.parents[on as usize]];
                known.insert(on, child(parent, self.tokens[on as usize])?);
            }
            Some(known[&node])
        };
        nodes.map(find).collect()
    }

    /// Cuts a depth-first range into slices of at most `budget` rows, ancestors included. An
    /// unbranched run is never cut, so a sequence longer than the budget gets a slice of its own.
    pub fn cut(&self, nodes: Range<u32>, budget: usize) -> Vec<Range<u32>> {
        self.cut_paged(nodes, budget, 1)
    }

    /// As [`cut`](Self::cut), where each branch may leave the rest of a `page` of rows empty.
    pub fn cut_paged(&self, nodes: Range<u32>, budget: usize, page: u32) -> Vec<Range<u32>> {
        let mut branches = 0;
        let mut cuts = Vec::new();
        let mut start = nodes.start;
        let mut run = nodes.start;
        for node in nodes.clone() {
            if self.parents[node as usize] != node.wrapping_sub(1) {
                run = node;
                branches += u32::from(node > start);
            }
            let rows = self.depths[start as usize] + node - start + 1 + branches * (page - 1);
            if rows as usize > budget && run > start {
                cuts.push(start..run);
                start = run;
                branches = 0;
            }
        }
        cuts.extend((start < nodes.end).then_some(start..nodes.end));
        cuts
    }
}

/// Splits `nodes` into at most `parts` ranges of about equal length.
pub(crate) fn split(nodes: Range<u32>, parts: usize) -> Vec<Range<u32>> {
    let size = nodes.len().div_ceil(parts).max(1);
    nodes.clone().step_by(size).map(|start| start..nodes.end.min(start + size as u32)).collect()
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
        assert_eq!(tree().cut(0..8, 5), [0..4, 4..7, 7..8]);
    }

    #[test]
    fn paged_cuts_count_a_page_for_each_branch() {
        assert_eq!(tree().cut_paged(0..8, 10, 4), [0..6, 6..8]);
    }

    #[test]
    fn a_sequence_longer_than_the_budget_stays_whole() {
        assert_eq!(tree().cut(0..8, 1), [0..4, 4..6, 6..7, 7..8]);
    }
}
