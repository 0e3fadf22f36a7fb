//! Prints a dataset's graph of ancestors as text.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{Placement, Record};

use super::Dataset;
use super::header::Header;
use super::node::AnyNode;

/// Deeper branches are not indented further, so that the text stays linear in the lineage.
const MAX_INDENT: usize = 32;

impl<T: Record> Dataset<T> {
    /// The steps that compute this dataset, newest first, one on each line:
    ///
    /// ```text
    /// union: dataset_3, 6 partitions
    /// + filter: dataset_1 "errors", 4 partitions, OFF_HEAP, 3 cached (75%): 2 in memory, 1 on disk
    ///   from_fn: dataset_0, 4 partitions
    /// + checkpoint "archive": dataset_2, 2 partitions
    /// ```
    ///
    /// A step's only parent is on the line after it. If a step has several parents, each starts with `+`.
    pub fn lineage(&self) -> String {
        let (mut text, mut seen) = (String::new(), HashSet::new());
        let mut pending: Vec<(Arc<dyn AnyNode>, usize, bool)> = vec![(Arc::clone(&self.node) as _, 0, false)];
        while let Some((node, indent, starts_branch)) = pending.pop() {
            let (header, links) = (node.header(), node.links());
            text += &"  ".repeat(indent - usize::from(starts_branch));
            text += &format!("{}{}: {}", if starts_branch { "+ " } else { "" }, links.label, header.describe());
            if !seen.insert(header.id().clone()) {
                text += ", as above\n";
                continue;
            }
            text += &format!(
                ", {} partition{}{}\n",
                header.partitions,
                if header.partitions == 1 { "" } else { "s" },
                storage(header)
            );
            let branches = links.parents.len() > 1;
            let indent = MAX_INDENT.min(indent + usize::from(branches));
            pending.extend(links.parents.iter().rev().map(|parent| (Arc::clone(parent), indent, branches)));
        }
        text
    }
}

fn storage(header: &Header) -> String {
    let Some(level) = header.settings().level.as_deref().copied() else { return String::new() };
    let blocks = header.store.dataset_status(header.id());
    let (cached, on_disk) =
        (blocks.len(), blocks.iter().filter(|(_, status)| status.placement == Placement::Disk).count());
    let percent = 100 * cached / (header.partitions as usize).max(1);
    format!(", {level}, {cached} cached ({percent}%): {} in memory, {on_disk} on disk", cached - on_disk)
}
