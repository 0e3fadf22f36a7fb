package offheap.spark;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Random;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.ToLongFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.classic.SparkSession;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.util.LongAccumulator;
import scala.Tuple2;

/** A running Spark, and ways to look into it. */
final class Rig {
  static final int PARTITIONS = 4;

  final SparkSession spark = SparkSession.builder().config("spark.sql.shuffle.partitions", PARTITIONS).getOrCreate();
  final JavaSparkContext context = JavaSparkContext.fromSparkContext(spark.sparkContext());
  final boolean isCluster = !context.isLocal();
  /** Counts the partitions of {@link #random} tables that are computed. */
  final LongAccumulator computed = spark.sparkContext().longAccumulator();
  final Path folder;

  Rig(Path folder) {
    this.folder = folder;
  }

  Dataset<Row> random(StructType schema, int rowsPerPartition, long seed) {
    LongAccumulator count = computed;
    var rows = context.parallelize(IntStream.range(0, PARTITIONS).boxed().toList(), PARTITIONS).flatMap(partition -> {
      count.add(1);
      var data = new RandomData(new Random(seed * PARTITIONS + partition));
      return Stream.generate(() -> data.row(schema)).limit(rowsPerPartition).iterator();
    });
    return spark.internalCreateDataFrame(rows.rdd(), schema, false);
  }

  /** Hashes of the rows, sorted. The query is planned afresh, so it uses whatever is cached now. */
  static List<Integer> rows(Dataset<Row> table) {
    StructType schema = table.schema();
    var rows = table.select("*").queryExecution().toRdd().toJavaRDD();
    return rows.map(row -> RandomData.show(row, schema).hashCode()).collect().stream().sorted().toList();
  }

  /** By the process id of each executor. */
  Map<Long, Usage> usage() {
    Map<Long, Usage> all = new HashMap<>();
    for (long deadline = System.nanoTime() + 120_000_000_000L; all.size() < (isCluster ? 2 : 1); ) {
      require(System.nanoTime() < deadline, "an executor is missing");
      all.putAll(context.parallelize(List.of(0, 1), 2)
          .mapToPair(i -> new Tuple2<>(ProcessHandle.current().pid(), Usage.ofThisJvm())).collectAsMap());
    }
    return all;
  }

  long total(ToLongFunction<Usage> figure) {
    return usage().values().stream().mapToLong(figure).sum();
  }

  /** A column of the documented query, summed over the executors. */
  long reported(String column) {
    return spark.read().format("offheap").load().selectExpr("coalesce(sum(" + column + "), 0L)").first().getLong(0);
  }

  /** How many partitions Spark's scheduler takes to be cached. */
  int partitionsKnownToSpark() {
    return spark.sparkContext().env().blockManager().master().getMatchingBlockIds(id -> id.isRDD(), false).size();
  }

  static void eventually(BooleanSupplier holds, String otherwise) {
    for (long deadline = System.nanoTime() + 60_000_000_000L; !holds.getAsBoolean(); ) {
      require(System.nanoTime() < deadline, otherwise);
      LockSupport.parkNanos(20_000_000);
    }
  }

  /** Without a garbage collection, so the backstop cannot be what frees it. */
  void unpersist(Dataset<Row> table) {
    table.unpersist(true);
    same(0L, total(usage -> usage.memoryBytes() + usage.diskBytes() + usage.partitions()),
        "native use after unpersist");
  }

  /** The files with such a name, of which there must be some. */
  List<Path> files(String name) throws IOException {
    try (Stream<Path> all = Files.walk(folder)) {
      List<Path> files = all.filter(path -> path.getFileName().toString().matches(name)).sorted().toList();
      require(!files.isEmpty(), "there is no file like " + name);
      return files;
    }
  }

  /** Flips a bit late in some of the files with such a name, and cuts the others short. */
  void damage(String name) throws IOException {
    List<Path> files = files(name);
    for (int i = 0; i < files.size(); i++) {
      byte[] bytes = Files.readAllBytes(files.get(i));
      for (int at = bytes.length / 5 * 4; at < bytes.length; at += 64 << 10) bytes[at] ^= 1;
      Files.write(files.get(i), i % 2 == 0 ? bytes : java.util.Arrays.copyOf(bytes, bytes.length / 3 * 2));
    }
  }

  static void require(boolean holds, String otherwise) {
    if (!holds) throw new AssertionError(otherwise);
  }

  static void same(Object expected, Object found, String subject) {
    require(Objects.equals(expected, found), "%s: expected %.200s, found %.200s".formatted(subject, expected, found));
  }

  static void fails(String message, Runnable action) {
    try {
      action.run();
    } catch (Exception e) {
      require(String.valueOf(e.getMessage()).contains(message), "expected '" + message + "' in " + e);
      return;
    }
    throw new AssertionError("expected a failure with '" + message + "'");
  }
}
