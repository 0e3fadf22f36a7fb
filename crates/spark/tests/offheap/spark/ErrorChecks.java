package offheap.spark;

import static offheap.spark.Rig.*;

import java.io.IOException;
import java.util.Random;
import org.apache.spark.SparkConf;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;

final class ErrorChecks {
  private final Rig rig;

  ErrorChecks(Rig rig) {
    this.rig = rig;
  }

  public void nativeErrorsAreExceptions() throws IOException {
    long encoder = Native.encoder("a binary, b array<int>");
    fails("is closed, or is of another kind", () -> Native.reader(encoder, false));
    fails("", () -> Native.encoder("a nonsense"));
    fails("", () -> Native.encoder(null));
    fails("", () -> Native.encode(encoder, null, 4));
    fails("", () -> Native.encode(encoder, new byte[4], 40));
    fails("out of range", () -> Native.encode(encoder, new byte[4], -1));
    var random = new Random(1);
    for (int i = 0; i < 1000; i++) {
      byte[] row = new byte[4 + 64];
      random.nextBytes(row);
      CompactColumn.INTS.set(row, 0, i % 2 == 0 ? 64 : random.nextInt());
      row[4] = 0;
      fails("", () -> Native.encode(encoder, row, row.length));
    }
    Native.close(encoder);
    fails("is closed", () -> Native.encode(encoder, new byte[0], 0));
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

  public void aFillThatFailsLeavesNothing() {
    Dataset<Row> table = rig.spark.range(0, 50_000, 1, 1).selectExpr("if(id < 49999, id, raise_error('planted'))")
        .cache();
    fails("planted", table::count);
    rig.unpersist(table);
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
