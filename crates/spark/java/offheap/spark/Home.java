package offheap.spark;

import org.apache.spark.storage.RDDBlockId;

/** The Spark block that a batch belongs to, and who keeps its rows. {@code ddl} is the store's schema for them. */
record Home(int rdd, int partition, Keeper keeper, boolean usesDisk, String ddl) {
  enum Keeper {
    STORE,
    SPARK,
    /** The store had no room, and the task that computed the rows was not going to read them. */
    SPARK_UNTIL_READ
  }

  Home {
    // All partitions of a table share one copy, and those that Spark keeps itself need none.
    ddl = keeper == Keeper.STORE ? ddl.intern() : "";
  }

  boolean isNative() {
    return keeper == Keeper.STORE;
  }

  Home keptBy(Keeper other) {
    return new Home(rdd, partition, other, usesDisk, ddl);
  }

  RDDBlockId block() {
    return new RDDBlockId(rdd, partition);
  }
}
