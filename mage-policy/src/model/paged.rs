//! The tree of cached tokens, and the rows of the cache that they have.
//!
//! Rows are handed out in pages. A page holds a run of nodes with no branch, so a path is a short
//! list of pages, and a response takes a page only when it has filled the one before.

use std::ops::Range;

use super::tree::{ROOT, Tree};

pub(crate) const PAGE: u32 = 16;

#[derive(Clone, Copy, Default)]
struct CachePage {
    /// The parent of its first node.
    parent: u32,
    filled: u32,
}

pub(crate) struct PagedTree {
    pub tree: Tree,
    /// Each node's row of the cache.
    pub slots: Vec<u32>,
    /// The nodes below this have their keys and values.
    pub computed: u32,
    /// Whether nodes have been numbered anew since this was last cleared.
    pub is_renumbered: bool,
    /// The rows in a page.
    size: u32,
    pages: Vec<CachePage>,
    /// The lowest last, so that a cache that is never full touches little memory.
    free: Vec<u32>,
}

impl PagedTree {
    pub fn new(rows: usize, size: u32) -> Self {
        let count = rows as u32 / size;
        let pages = vec![CachePage::default(); count as usize];
        let free = (0..count).rev().collect();
        let tree = Tree::default();
        Self { tree, slots: Vec::new(), computed: 0, is_renumbered: true, size, pages, free }
    }

    pub fn pages(&self) -> usize {
        self.pages.len()
    }

    /// The node that `tokens` lead to from `node`, adding those that are new. `None`, with nothing
    /// added, if that would take a page and leave fewer than `spare`.
    pub fn descend(&mut self, mut node: u32, mut tokens: &[u32], spare: usize) -> Option<u32> {
        while let Some(child) = tokens.first().and_then(|&token| self.tree.find(node, token)) {
            node = child;
            tokens = &tokens[1..];
        }
        let room = self.next_slot(node).map_or(0, |slot| self.size - slot % self.size);
        let needed = (tokens.len() as u32).saturating_sub(room).div_ceil(self.size) as usize;
        if needed > self.free.len().saturating_sub(spare) {
            return None;
        }
        for &token in tokens {
            let slot = self.next_slot(node).unwrap_or_else(|| {
                let page = self.free.pop().expect("the pages were counted");
                self.pages[page as usize].parent = node;
                page * self.size
            });
            self.pages[(slot / self.size) as usize].filled += 1;
            self.slots.push(slot);
            node = self.tree.add(node, token);
        }
        Some(node)
    }

    /// The row after `node`'s, if that is in its page and free.
    fn next_slot(&self, node: u32) -> Option<u32> {
        let next = self.slots.get(node as usize)? + 1;
        let is_free = |page: &CachePage| page.filled == next % self.size;
        (!next.is_multiple_of(self.size) && is_free(&self.pages[(next / self.size) as usize]))
            .then_some(next)
    }

    /// A new node that computes `node` again, into the same row.
    pub fn duplicate(&mut self, node: u32) -> u32 {
        self.slots.push(self.slots[node as usize]);
        self.tree.duplicate(node)
    }

    /// Frees all but the paths to `kept`. Nodes are numbered anew, and `kept` with them.
    pub fn retain(&mut self, kept: &mut [&mut u32]) {
        self.is_renumbered = true;
        let old = std::mem::take(&mut self.tree);
        let slots = std::mem::take(&mut self.slots);
        let mut live = vec![false; slots.len()];
        for node in kept.iter() {
            // Stops at the first ancestor that an earlier path has marked.
            let _ = old.path(**node).find(|&on| std::mem::replace(&mut live[on as usize], true));
        }
        self.computed = live[..self.computed as usize].iter().filter(|&&live| live).count() as u32;
        self.pages.fill(CachePage::default());
        let mut numbers = vec![ROOT; slots.len()];
        let renumbered = |numbers: &[u32], node: u32| *numbers.get(node as usize).unwrap_or(&ROOT);
        for (node, &slot) in slots.iter().enumerate().filter(|&(node, _)| live[node]) {
            let parent = renumbered(&numbers, old.parents[node]);
            numbers[node] = self.tree.add(parent, old.tokens[node]);
            self.slots.push(slot);
            let page = &mut self.pages[(slot / self.size) as usize];
            if page.filled == 0 {
                page.parent = parent;
            }
            page.filled += 1;
        }
        kept.iter_mut().for_each(|node| **node = renumbered(&numbers, **node));
        let is_empty = |&page: &u32| self.pages[page as usize].filled == 0;
        self.free = (0..self.pages.len() as u32).rev().filter(is_empty).collect();
    }

    /// The rows of `node`'s page up to its own, and the node before them.
    #[cfg_attr(not(feature = "cubecl"), allow(dead_code, reason = "only a GPU reads by page"))]
    pub fn run(&self, node: u32) -> (Range<u32>, u32) {
        let slot = self.slots[node as usize];
        (slot / self.size * self.size..slot + 1, self.pages[(slot / self.size) as usize].parent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_taken_only_when_the_last_is_full_or_branches() {
        let mut paged = PagedTree::new(4 * PAGE as usize, PAGE);
        let prompt = paged.descend(ROOT, &[1; 20], 0).unwrap();
        let [first, second] = [2, 3].map(|token| paged.descend(prompt, &[token], 0).unwrap());
        assert_eq!([first, second].map(|node| paged.slots[node as usize]), [20, 32]);
        assert_eq!(paged.run(second), (32..33, prompt));
        assert_eq!(paged.descend(prompt, &[4], 1), None);
        assert_eq!(paged.descend(first, &[5; 28], 0), None);
        assert_eq!(paged.tree.len(), 22, "a refusal added nodes");
        assert!(paged.descend(first, &[5; 27], 0).is_some());
    }

    #[test]
    fn retaining_a_path_frees_the_rest_and_moves_no_row() {
        let mut paged = PagedTree::new(3 * PAGE as usize, PAGE);
        let prompt = paged.descend(ROOT, &[1; 10], 0).unwrap();
        paged.descend(prompt, &[2; 10], 0).unwrap();
        let mut kept = paged.descend(prompt, &[3, 4], 0).unwrap();
        paged.computed = paged.tree.len() - 1;
        paged.retain(&mut [&mut kept]);
        assert_eq!((kept, paged.computed, paged.free.as_slice()), (11, 11, &[1][..]));
        assert_eq!(paged.run(kept), (32..34, prompt));
        assert_eq!(paged.descend(prompt, &[3, 4], 0), Some(kept));
        let refilled = paged.descend(prompt, &[7], 0).unwrap();
        assert_eq!(paged.slots[refilled as usize], 10);
    }
}
