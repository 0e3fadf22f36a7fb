package offheap.spark;

import static offheap.spark.Rig.*;

import org.apache.spark.MapOutputTrackerMaster;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Observation;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.functions;
import org.apache.spark.storage.StorageLevel;

/** Partitions that find no room, or that the store drops. */
final class LossChecks {
  private final Rig rig;

  LossChecks(Rig rig) {
    this.rig = rig;
  }

  /** Two partitions, whose values take 16 bytes a row however they are packed. */
  private Dataset<Row> noise(long rows, int seed) {
    return rig.spark.range(0, rows, 1, 2).selectExpr("xxhash64(id, " + seed + ") a", "xxhash64(-id, " + seed + ") b");
  }

  private void computesOnce(Dataset<Row> table, long rows) throws InterruptedException {
    // For a count, Spark fills the cache in a job of its own. For the write, the task that fills it reads it too.
    for (boolean counts : new boolean[] {false, true}) {
      var observation = new Observation();
      Dataset<Row> observed = table.observe(observation, functions.expr("count(*) n"));
      observed.persist(StorageLevel.MEMORY_ONLY());
      if (counts) {
        same(rows, observed.count(), "the count");
      } else {
        observed.write().format("noop").mode("overwrite").save();
      }
      same(rows, observation.getAsJava().get("n"), "the rows that were computed");
      same(0, rig.partitionsKnownToSpark(), "partitions that Spark takes to be cached");
      same(5L, observed.limit(5).count(), "the count under a limit");
      rig.unpersist(observed);
    }
  }

  public void aPartitionThatFindsNoRoomIsComputedOnce() throws InterruptedException {
    computesOnce(noise(1_000_000, 1), 1_000_000);
  }

  public void soIsOneWithARowThatIsTooLarge() throws InterruptedException {
    computesOnce(rig.spark.range(0, 20_000, 1, 2).selectExpr("repeat('x', if(id % 10000 = 7000, 5000000, 1))"), 20_000);
  }

  public void sparkForgetsWhatTheStoreDrops() {
    Dataset<Row> first = noise(160_000, 2).persist(StorageLevel.MEMORY_ONLY());
    Dataset<Row> second = noise(160_000, 3).persist(StorageLevel.MEMORY_ONLY());
    long evictions = rig.total(Usage::evictions);
    first.count();
    second.count();
    require(rig.total(Usage::evictions) > evictions, "nothing was dropped");
    eventually(() -> rig.partitionsKnownToSpark() == rig.total(Usage::partitions),
        "Spark still has dropped partitions");
    first.unpersist(true);
    rig.unpersist(second);
  }

  public void aMapStageRunsAgainForAPartitionThatIsNotCached() {
    var tracker = (MapOutputTrackerMaster) rig.spark.sparkContext().env().mapOutputTracker();
    // The first finds no room, and the second is dropped for another table.
    for (long rows : new long[] {1_000_000, 100_000}) {
      Dataset<Row> table = noise(rows, 4).repartition(2, functions.col("a"));
      Row expected = table.selectExpr("bit_xor(a ^ b)").first();
      same(expected, table.persist(StorageLevel.MEMORY_ONLY()).selectExpr("bit_xor(a ^ b)").first(), "the first pass");
      Dataset<Row> other = noise(400_000, 5).persist(StorageLevel.MEMORY_ONLY());
      other.count();
      other.unpersist(true);
      require(rig.total(Usage::partitions) < 2, "both partitions are still there");
      ScalaCollections.toList(tracker.shuffleStatuses().keys())
          .forEach(shuffle -> tracker.unregisterAllMapAndMergeOutput((Integer) shuffle));
      same(expected, table.selectExpr("bit_xor(a ^ b)").first(), "the pass without shuffle output");
      rig.unpersist(table);
    }
  }
}
