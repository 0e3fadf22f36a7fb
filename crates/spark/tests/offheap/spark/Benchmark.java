package offheap.spark;

import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.execution.columnar.DefaultCachedBatchSerializer;
import org.apache.spark.sql.execution.columnar.InMemoryRelation$;
import org.apache.spark.sql.types.*;

/**
 * {@code cache()} on a Parquet file of lineitem, with each serializer in turn, in one JVM. Spark's own runs both with
 * and without compression: it compresses by default and ours does not, which is most of the difference in a fill.
 */
public final class Benchmark {
  private static final int ROUNDS = 3;
  private static final int PASSES = 5;
  private static final String Q6 =
      "select sum(l_extendedprice * l_discount) from lineitem where l_shipdate >= date '1994-01-01' "
      + "and l_shipdate < date '1995-01-01' and l_discount between 0.05 and 0.07 and l_quantity < 24";
  private static final Map<String, Object> ANSWERS = new TreeMap<>();

  private final Map<String, List<Double>> figures = new TreeMap<>();

  private Benchmark() {}

  public static void main(String[] arguments) {
    var spark = new Benchmark();
    var uncompressed = new Benchmark();
    var ours = new Benchmark();
    for (int round = 0; round <= ROUNDS; round++) {
      // The first round warms the JVM up, and is not counted.
      (round == 0 ? new Benchmark() : spark).run(DefaultCachedBatchSerializer.class, true, arguments[0]);
      (round == 0 ? new Benchmark() : uncompressed).run(DefaultCachedBatchSerializer.class, false, arguments[0]);
      (round == 0 ? new Benchmark() : ours).run(OffheapSerializer.class, true, arguments[0]);
    }
    System.out.printf("%-28s%10s%14s%10s%18s%25s%n",
        "medians", "Spark", "uncompressed", "offheap", "offheap / Spark", "offheap / uncompressed");
    for (String name : spark.figures.keySet()) {
      double theirs = spark.median(name);
      double plain = uncompressed.median(name);
      double offheap = ours.median(name);
      System.out.printf("%-28s%10.1f%14.1f%10.1f%18.3f%25.3f%n",
          name, theirs, plain, offheap, offheap / theirs, offheap / plain);
    }
  }

  private void run(Class<?> serializer, boolean sparkCompresses, String path) {
    // Spark otherwise keeps the first serializer for the life of the JVM.
    InMemoryRelation$.MODULE$.clearSerializer();
    SparkSession spark = SparkSession.builder().config("spark.sql.cache.serializer", serializer.getName())
        .config("spark.sql.inMemoryColumnarStorage.compressed", sparkCompresses).getOrCreate();
    Dataset<Row> table = spark.read().parquet(path);
    table.createOrReplaceTempView("lineitem");
    time("all columns, no cache", () -> spark.sql(allColumns(table.schema())).collectAsList());
    time("fill", () -> table.cache().count());
    long bytes = Arrays.stream(spark.sparkContext().getRDDStorageInfo())
        .mapToLong(rdd -> rdd.memSize() + rdd.diskSize()).sum();
    note("size MB", (bytes + Usage.ofThisJvm().memoryBytes() + Usage.ofThisJvm().diskBytes()) / 1e6);
    for (int pass = 0; pass < PASSES; pass++) {
      time("all columns", () -> spark.sql(allColumns(table.schema())).collectAsList());
      time("select *", () -> spark.sql("select * from lineitem").queryExecution().toRdd().count());
      time("Q6", () -> spark.sql(Q6).collectAsList());
    }
    long held = liveHeap();
    table.unpersist(true);
    note("retained heap MB", (held - liveHeap()) / 1e6);
    spark.stop();
  }

  /** Reads every value with as little other work as SQL allows: each number, and each string's length. */
  private static String allColumns(StructType schema) {
    return Arrays.stream(schema.fields())
        .map(field -> (field.dataType() instanceof StringType ? "max(octet_length(%s))" : "max(%s)")
            .formatted(field.name()))
        .collect(Collectors.joining(", ", "select ", " from lineitem"));
  }

  private void time(String name, Supplier<Object> work) {
    long collecting = gcMillis();
    long started = System.nanoTime();
    Object answer = work.get();
    note(name + " ms", (System.nanoTime() - started) / 1e6);
    note(name + " GC ms", gcMillis() - collecting);
    Rig.same(ANSWERS.computeIfAbsent(name.split(",")[0], first -> answer), answer, name);
  }

  private static long gcMillis() {
    return ManagementFactory.getGarbageCollectorMXBeans().stream()
        .mapToLong(GarbageCollectorMXBean::getCollectionTime).sum();
  }

  /** Twice, so that what only a cleared reference held is gone too. */
  private static long liveHeap() {
    System.gc();
    System.gc();
    return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
  }

  private void note(String name, double figure) {
    figures.computeIfAbsent(name, absent -> new ArrayList<>()).add(figure);
  }

  private double median(String name) {
    return figures.get(name).stream().sorted().toList().get(figures.get(name).size() / 2);
  }
}
