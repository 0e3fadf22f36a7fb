package offheap.spark;

import static offheap.spark.Rig.*;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.SparkEnv;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.storage.StorageLevel;

final class StorageChecks {
  static final StructType SCHEMA = StructType.fromDDL("c0 bigint, c1 binary, c2 binary, c3 double");
  /** About 16 MB in all, of bytes that compress to no less than twice the budget of two executors. */
  private static final int MANY = 80_000;

  private final Rig rig;

  StorageChecks(Rig rig) {
    this.rig = rig;
  }

  /** One number for all the rows, which Spark finds much faster than {@link Rig#rows}. */
  private static Row digest(Dataset<Row> table) {
    return table.selectExpr("count(*)", "bit_xor(xxhash64(*))").first();
  }

  public void everyLevelGivesTheUncachedRows() {
    Dataset<Row> table = rig.random(SCHEMA, 1000, 1);
    var expected = rows(table);
    for (String name : List.of("NONE", "DISK_ONLY", "DISK_ONLY_2", "DISK_ONLY_3", "MEMORY_ONLY", "MEMORY_ONLY_2",
        "MEMORY_ONLY_SER", "MEMORY_ONLY_SER_2", "MEMORY_AND_DISK", "MEMORY_AND_DISK_2", "MEMORY_AND_DISK_SER",
        "MEMORY_AND_DISK_SER_2", "OFF_HEAP")) {
      StorageLevel level = StorageLevel.fromString(name);
      same(expected, rows(table.persist(level)), name);
      rig.computed.reset();
      same(expected, rows(table), name);
      same(level.isValid(), rig.computed.isZero(), name + " is read from the cache");
      same(level.deserialized(), rig.total(Usage::memoryBytes) > 0, name + " is in native memory");
      rig.unpersist(table);
    }
  }

  public void withoutADiskWhatDoesNotFitIsComputedAgain() {
    Dataset<Row> table = rig.random(SCHEMA, MANY, 2);
    Row expected = digest(table);
    same(expected, digest(table.persist(StorageLevel.MEMORY_ONLY())), "the first pass");
    rig.computed.reset();
    same(expected, digest(table), "the second pass");
    require(!rig.computed.isZero() && rig.total(Usage::diskBytes) == 0, "nothing was computed again");
    require(rig.isCluster || rig.reported("recomputes") > 0, "no recompute was counted");
    rig.unpersist(table);
  }

  public void whatDoesNotFitSpillsAndDamageIsMended() throws IOException {
    Dataset<Row> plain = rig.random(SCHEMA, MANY, 3);
    for (Dataset<Row> table : List.of(plain, plain.repartition(PARTITIONS, functions.col("c1")))) {
      Row expected = digest(table);
      same(expected, digest(table.cache()), "the first pass");
      rig.computed.reset();
      same(expected, digest(table), "the second pass");
      require(rig.computed.isZero() && rig.total(Usage::diskBytes) > 0, "nothing was spilled");
      require(rig.usage().values().stream().allMatch(usage -> usage.memoryBytes() <= 4 << 20),
          "the budget is exceeded");
      long before = rig.total(Usage::damagedReads);
      rig.damage(".*\\.spill");
      same(expected, digest(table), "the pass after damage");
      require(rig.total(Usage::damagedReads) > before, "no damage was found");
      rig.computed.reset();
      same(expected, digest(table), "the pass after that");
      require(rig.isCluster || rig.computed.isZero(), "it was not mended");
      rig.unpersist(table);
    }
  }

  public void spillFilesAreEncryptedIfSparksOwnAre() throws IOException {
    SparkConf conf = rig.context.getConf();
    // Packing could hide the value too. LZ4 leaves its first occurrence in each chunk as it is.
    if (!List.of("none", "lz4").contains(conf.get("spark.sql.cache.offheap.compression"))) return;
    Dataset<Row> table = rig.random(SCHEMA, MANY, 6).selectExpr("*", "'a secret value' AS secret");
    Row expected = digest(table);
    same(expected, digest(table.cache()), "the first pass");
    same(expected, digest(table), "the second pass");
    boolean shows = false;
    for (Path file : rig.files(".*\\.spill")) {
      shows |= Files.readString(file, StandardCharsets.ISO_8859_1).contains("a secret value");
    }
    same(!conf.getBoolean("spark.io.encryption.enabled", false), shows, "the files show a value");
    rig.unpersist(table);
  }

  public void damageToSparksOwnFilesIsFound() throws IOException {
    Dataset<Row> table = rig.random(SCHEMA, MANY / 2, 4);
    Row expected = digest(table);
    same(expected, digest(table.persist(StorageLevel.DISK_ONLY())), "the first pass");
    rig.damage("rdd_\\d+_\\d+");
    rig.computed.reset();
    same(expected, digest(table), "the pass after damage");
    same((long) PARTITIONS, rig.computed.value(), "partitions computed again");
    rig.unpersist(table);
  }

  public void whatSparkKeepsItselfIsPacked() {
    Dataset<Row> table = rig.spark.range(0, 200_000, 1, 2).selectExpr("id", "'word ' || id % 10 AS word");
    Row expected = digest(table);
    same(expected, digest(table.persist(StorageLevel.MEMORY_ONLY_SER())), "the rows");
    same(3L, table.where("id between 100000 and 100029 and word = 'word 7'").count(), "the filtered rows");
    var status = rig.spark.sparkContext().env().blockManager().master().getStorageStatus();
    long bytes = java.util.Arrays.stream(status).flatMap(one -> ScalaCollections.toList(one.rddBlocks()).stream())
        .mapToLong(block -> block._2().memSize()).sum();
    require(bytes > 0 && bytes < 200_000 * 2, "Spark holds " + bytes + " bytes");
    rig.unpersist(table);
  }

  public void theClustersUseIsShownByTable() {
    rig.random(SCHEMA, MANY, 7).createOrReplaceTempView("large");
    rig.spark.range(0, 1000, 1, 2).createOrReplaceTempView("small");
    for (String name : List.of("large", "small")) {
      rig.spark.sql("cache table " + name);
      digest(rig.spark.table(name));
    }
    same(rig.total(Usage::partitions), rig.reported("partitions"), "partitions");
    same(2L, rig.reported("if(name = 'small', partitions, 0)"), "partitions of the small table");
    require(rig.reported("if(name = 'large', disk_bytes, 0)") > 4 << 20, "the large table is not on disk");
    require(rig.reported("memory_bytes") > 0 && rig.reported("spills") > 0, "nothing is in memory, or has spilled");
    require(rig.reported("hits") >= (rig.isCluster ? 1 : PARTITIONS + 2), "hits are missing");
    same(0L, rig.reported("recomputes"), "recomputes");
    long gauged = rig.context.parallelize(List.of(0), 1).map(one -> {
      var gauges = SparkEnv.get().metricsSystem().getSourcesByName("offheap").head().metricRegistry().getGauges();
      return (Long) gauges.get("partitions").getValue() - Usage.ofThisJvm().partitions();
    }).first();
    same(0L, gauged, "the gauge of partitions, less the store's own count");
    rig.spark.table("small").unpersist(true);
    rig.unpersist(rig.spark.table("large"));
    same(0L, rig.reported("1"), "rows after unpersist");
  }

  public void aScanThatStopsEarlyPinsNothing() {
    Dataset<Row> table = rig.random(SCHEMA, 1000, 5).cache();
    same(3, table.takeAsList(3).size(), "the rows");
    rig.unpersist(table);
  }
}
