package offheap.spark;

import static offheap.spark.Rig.*;

import java.io.IOException;
import java.util.Random;
import org.apache.spark.SparkConf;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.storage.StorageLevel;

final class ErrorChecks {
  private final Rig rig;

  ErrorChecks(Rig rig) {
    this.rig = rig;
  }

  public void nativeErrorsAreExceptions() throws IOException {
    long schema = Native.schema("a binary, b array<int>");
    long flat = Native.schema("a binary, b int");
    long cursor = Native.cursor(flat, new int[] {1, 0}, new byte[0], false);
    fails("is closed, or is of another kind", () -> Native.reader(schema, schema));
    fails("", () -> Native.schema("a nonsense"));
    fails("", () -> Native.schema(null));
    fails("", () -> Native.run(schema, null, 4, false));
    fails("out of range", () -> Native.run(schema, new byte[4], 40, false));
    fails("out of range", () -> Native.run(schema, new byte[4], -1, false));
    fails("", () -> Native.cursor(flat, new int[] {2}, new byte[0], false));
    fails("", () -> Native.pack(() -> schema));
    var random = new Random(1);
    for (int i = 0; i < 1000; i++) {
      byte[] row = new byte[4 + 64];
      random.nextBytes(row);
      fails("", () -> Native.cursor(flat, new int[0], row, false));
      fails("", () -> Native.startPack(cursor, row));
      Bytes.INTS.set(row, 0, i % 2 == 0 ? 64 : random.nextInt());
      row[4] = 0;
      fails("", () -> Native.run(schema, row, row.length, false));
      fails("", () -> Native.run(flat, row, row.length, true));
    }
    java.util.stream.LongStream.of(schema, flat, cursor).forEach(Native::close);
    fails("is closed", () -> Native.run(schema, new byte[0], 0, false));
    String file = java.nio.file.Files.createFile(rig.folder.resolve("file")).toString();
    fails(file, () -> Native.store(1 << 20, file, 1 << 20, "none", false));
  }

  public void wrongSettingsAreNamed() {
    String prefix = "spark.sql.cache.offheap.";
    fails("budgte is not a setting", () -> Settings.of(new SparkConf(false).set(prefix + "budgte", "1g")));
    fails("must be a size", () -> Settings.of(new SparkConf(false).set(prefix + "budget", "1.5g")));
    fails("at least 1m", () -> Settings.of(new SparkConf(false).set(prefix + "budget", "512")));
    fails("must be one of", () -> Settings.of(new SparkConf(false).set(prefix + "compression", "gzip")));
    var session = rig.spark.newSession();
    session.conf().set(prefix + "budget", "9g");
    Dataset<Row> table = session.range(10).toDF().cache();
    fails("must be set when the application starts", table::count);
    rig.unpersist(table);
  }

  public void aWrongSparkIsNamed() {
    fails("this is Spark 3.5.10 with Scala 2.12.18", () -> SparkVersion.check("3.5.10", "2.12.18"));
    fails("is for Spark 4.0, 4.1, 4.2, 4.3", () -> SparkVersion.check("4.30.0", "2.13.18"));
  }

  public void aFillThatFailsLeavesNothing() {
    Dataset<Row> table = rig.spark.range(0, 50_000, 1, 1).selectExpr("if(id < 49999, id, raise_error('planted'))")
        .cache();
    fails("planted", table::count);
    rig.unpersist(table);
    // This one fails after the store has run out of room.
    Dataset<Row> large = rig.spark.range(0, 900_000, 1, 1)
        .selectExpr("if(id < 899999, xxhash64(id), raise_error('planted')) a").persist(StorageLevel.MEMORY_ONLY());
    fails("planted", () -> large.selectExpr("max(a)").first());
    rig.unpersist(large);
  }

  public void rowsOfTwoRunsAreNeverMixed() throws IOException {
    Dataset<Row> table = rig.spark.range(0, 300_000, 1, 1)
        .selectExpr("java_method('java.util.UUID', 'randomUUID') u").cache();
    table.count();
    rig.damage(".*\\.spill");
    fails("now gives other rows", () -> rows(table));
    same(300_000, rows(table).size(), "the rows of the next run");
    rig.unpersist(table);
  }
}
