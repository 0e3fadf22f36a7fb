package offheap.spark;

import org.apache.spark.storage.RDDBlockId;

/** The Spark block that a batch belongs to, and what its level asks for. {@code ddl} is the store's schema for it. */
record Home(int rdd, int partition, boolean isNative, boolean usesDisk, String ddl) {
  Home {
    // All partitions of a table share one copy, and those that Spark keeps itself need none.
    ddl = isNative ? ddl.intern() : "";
  }

  RDDBlockId block() {
    return new RDDBlockId(rdd, partition);
  }
}
