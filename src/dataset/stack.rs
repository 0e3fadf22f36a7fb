//! Keeps recursion through a lineage of any depth from overflowing the stack.

/// Runs one level of a recursion whose depth is the lineage's, on a new stack if this one is low.
pub(super) fn with_stack<T>(run: impl FnOnce() -> T) -> T {
    // Users' closures run here too, so each is left more than our own frames need.
    stacker::maybe_grow(512 << 10, 8 << 20, run)
}
