package offheap.spark;

import java.io.File;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.columnar.InMemoryRelation$;
import org.apache.spark.sql.types.*;
import org.apache.spark.storage.StorageLevel;

/** Caches a Parquet file of lineitem in each of Spark's own ways and with this serializer, in turn, in one JVM. */
public final class Benchmark {
  private static final String DEFAULT = "org.apache.spark.sql.execution.columnar.DefaultCachedBatchSerializer";
  private static final String ARROW = "org.apache.spark.sql.execution.columnar.ArrowCachedBatchSerializer";
  private static final String COMPRESSED = "spark.sql.inMemoryColumnarStorage.compressed";
  private static final String CODEC = "spark.io.compression.codec";
  private static final String ARROW_CODEC = "spark.sql.execution.arrow.compression.codec";
  private static final int PASSES = 5;
  private static final String Q6 =
      "select sum(l_extendedprice * l_discount) from lineitem where l_shipdate >= date '1994-01-01' "
      + "and l_shipdate < date '1995-01-01' and l_discount between 0.05 and 0.07 and l_quantity < 24";
  private static final Map<String, Object> ANSWERS = new TreeMap<>();

  private final Map<String, List<Double>> figures = new TreeMap<>();

  private final String name;
  private final String serializer;
  private final StorageLevel level;
  private final Map<String, Object> settings =
      new TreeMap<>(Map.of(COMPRESSED, true, CODEC, "lz4", ARROW_CODEC, "none"));

  private Benchmark(String name, String serializer, StorageLevel level, Map<String, Object> changes) {
    this.name = name;
    this.serializer = serializer;
    this.level = level;
    settings.putAll(changes);
  }

  /** The arguments are the file and the number of rounds. */
  public static void main(String[] arguments) {
    StorageLevel usual = StorageLevel.MEMORY_AND_DISK();
    var ours = new Benchmark("offheap", OffheapSerializer.class.getName(), usual, Map.of());
    List<Benchmark> peers = List.of(
        new Benchmark("default", DEFAULT, usual, Map.of()),
        new Benchmark("uncompressed", DEFAULT, usual, Map.of(COMPRESSED, false)),
        new Benchmark("OFF_HEAP", DEFAULT, StorageLevel.OFF_HEAP(), Map.of()),
        new Benchmark("OFF_HEAP zstd", DEFAULT, StorageLevel.OFF_HEAP(), Map.of(CODEC, "zstd")),
        new Benchmark("Arrow", ARROW, usual, Map.of()),
        new Benchmark("Arrow zstd", ARROW, usual, Map.of(ARROW_CODEC, "zstd")));
    List<Benchmark> all = Stream.concat(peers.stream(), Stream.of(ours)).toList();
    for (int round = 0; round <= Integer.parseInt(arguments[1]); round++) {
      for (Benchmark one : all) {
        // Zstandard is there for its size, and its scans take long, so it has one round that counts.
        if (round <= 1 || !one.settings.containsValue("zstd")) one.run(arguments[0], round);
      }
      if (round == 0) {
        all.forEach(one -> one.figures.clear());
        ANSWERS.clear();
      }
    }
    System.out.printf("%-28s", "medians");
    all.forEach(one -> System.out.printf("%14s", one.name));
    System.out.printf("%16s%20s%n", "best / offheap", "offheap / default");
    for (String figure : ours.figures.keySet()) {
      System.out.printf("%-28s", figure);
      all.forEach(one -> System.out.printf("%14.3f", one.median(figure)));
      double best = peers.stream().mapToDouble(peer -> peer.median(figure)).min().orElseThrow();
      // The heaps that keep nothing differ only by noise.
      String lead = figure.startsWith("heap") ? "" : "%.2f".formatted(best / ours.median(figure));
      System.out.printf("%16s%20.4f%n", lead, ours.median(figure) / peers.get(0).median(figure));
    }
  }

  /** Round 0 warms the JVM up, on a fifth of the rows. The wide tables are not timed, so one round has them. */
  private void run(String path, int round) {
    // Spark otherwise keeps the first serializer for the life of the JVM.
    InMemoryRelation$.MODULE$.clearSerializer();
    SparkSession spark = SparkSession.builder().config("spark.sql.cache.serializer", serializer)
        .config(settings).getOrCreate();
    Dataset<Row> table = spark.read().parquet(path);
    if (round == 0) {
      String sample = path + ".sample";
      table.where("l_orderkey % 5 = 0").write().mode("ignore").parquet(sample);
      table = spark.read().parquet(sample);
    }
    measureLineitem(spark, table);
    for (String type : round == 1 ? List.of("int", "boolean") : List.<String>of()) {
      measureWide(spark, path + "." + type, type);
    }
    spark.stop();
  }

  /** 10,000 rows of 1,000 columns. */
  private void measureWide(SparkSession spark, String path, String type) {
    String value = type.equals("int") ? "hash(id, %d) c%d" : "hash(id, %d) > 0 c%d";
    if (!new File(path).exists()) {
      spark.range(10_000)
          .selectExpr(IntStream.range(0, 1000).mapToObj(i -> value.formatted(i, i)).toArray(String[]::new))
          .write().parquet(path);
    }
    Dataset<Row> table = spark.read().parquet(path).persist(level);
    table.count();
    note("heap MB, 1,000 " + type + "s", heapOfBlocks(spark));
    table.unpersist(true);
  }

  /** What the live heap loses when the blocks go. The plan stays, since it is the same for every serializer. */
  private static double heapOfBlocks(SparkSession spark) {
    long held = liveHeap(spark);
    ScalaCollections.toList(spark.sparkContext().getPersistentRDDs().keys())
        .forEach(rdd -> spark.sparkContext().env().blockManager().removeRdd((Integer) rdd));
    return (held - liveHeap(spark)) / 1e6;
  }

  private void measureLineitem(SparkSession spark, Dataset<Row> table) {
    table.createOrReplaceTempView("lineitem");
    time("fill", () -> table.persist(level).count());
    long bytes = Arrays.stream(spark.sparkContext().getRDDStorageInfo())
        .mapToLong(rdd -> rdd.memSize() + rdd.diskSize()).sum();
    note("size MB", (bytes + Usage.ofThisJvm().memoryBytes() + Usage.ofThisJvm().diskBytes()) / 1e6);
    for (int pass = 0; pass < PASSES; pass++) {
      time("every column", () -> spark.sql(allColumns(table.schema())).collectAsList());
      time("Q6", () -> spark.sql(Q6).collectAsList());
    }
    note("heap MB", heapOfBlocks(spark));
    table.unpersist(true);
  }

  /** Reads every value with as little other work as SQL allows: each number, and each string's length. */
  private static String allColumns(StructType schema) {
    return Arrays.stream(schema.fields())
        .map(field -> (field.dataType() instanceof StringType ? "max(octet_length(%s))" : "max(%s)")
            .formatted(field.name()))
        .collect(Collectors.joining(", ", "select ", " from lineitem"));
  }

  private void time(String name, Supplier<Object> work) {
    long started = System.nanoTime();
    Object answer = work.get();
    note(name + " ms", (System.nanoTime() - started) / 1e6);
    Rig.same(ANSWERS.computeIfAbsent(name, first -> answer), answer, name);
  }

  /** Spark's own threads go on freeing what a job has left, so this waits until collections stop finding any. */
  private static long liveHeap(SparkSession spark) {
    try {
      spark.sparkContext().listenerBus().waitUntilEmpty(60_000);
    } catch (TimeoutException e) {
      throw new IllegalStateException(e);
    }
    long least = Long.MAX_VALUE;
    for (int quiet = 0; quiet < 2; ) {
      LockSupport.parkNanos(100_000_000);
      System.gc();
      long used = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
      quiet = used < least - 10_000 ? 0 : quiet + 1;
      least = Math.min(least, used);
    }
    return least;
  }

  private void note(String name, double figure) {
    figures.computeIfAbsent(name, absent -> new ArrayList<>()).add(figure);
  }

  private double median(String name) {
    return figures.get(name).stream().sorted().toList().get(figures.get(name).size() / 2);
  }
}
