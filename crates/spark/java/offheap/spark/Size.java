package offheap.spark;

/** The rows of a batch, and what they take uncompressed. Spark's planner goes by these, as in choosing a broadcast. */
record Size(long rows, long bytes) {
  /** Of a partition whose end was not reached. Too few rows would let the planner leave out a limit or a sort. */
  static final Size UNKNOWN = new Size(Integer.MAX_VALUE, 1L << 40);
}
