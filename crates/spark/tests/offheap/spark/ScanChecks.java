package offheap.spark;

import static offheap.spark.Rig.*;

import java.util.List;
import org.apache.spark.ml.linalg.Vectors;
import org.apache.spark.ml.linalg.SQLDataTypes;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.execution.columnar.InMemoryRelation;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.storage.StorageLevel;

final class ScanChecks {
  private final Rig rig;

  ScanChecks(Rig rig) {
    this.rig = rig;
  }

  private static long rowsScanned(Dataset<Row> query) {
    return query.queryExecution().executedPlan().collectLeaves().head().execute().count();
  }

  public void filtersAreAppliedInTheScanAndLoseNoRows() {
    rig.spark.conf().set("spark.sql.adaptive.enabled", false);
    Dataset<Row> table = rig.spark.range(0, 20_000, 1, PARTITIONS).selectExpr(
        "id",
        "case when id = 7777 then double('NaN') when id < 2000 then null when id < 4000 then -0.0D "
            + "else id - 9000 end f",
        "cast(id - 9000 as decimal(30,2)) * 1 wide",
        "concat(repeat('é', 30), lpad(id, 5, '0'), repeat('€', 9)) long",
        "concat(repeat('中', 30), id) cut",
        "collate(if(id = 3, 'Z', 'a'), 'utf8_lcase') word",
        "cast(string(id) as binary) bytes",
        "nullif(id % 7, 0) n", "if(id % 5 = 0, null, id % 2 = 0) flag", "cast(id / 100 as decimal(7,2)) small",
        "date_add(date'2020-01-01', int(id)) day", "float(id / 10) real");
    String prefix = "é".repeat(30);
    List<String> skipping = List.of(
        "id = 12345", "id in (1, 19999)", "f is null", "f > 1e9", "f = 0", "f < -4990", "wide < -8990", "wide > 10990",
        "long >= '" + prefix + "19995'", "long like '" + prefix + "00007€%'",
        "long = '" + prefix + "04999" + "€".repeat(9) + "'", "bytes = cast('77' as binary)",
        "cut like '" + "中".repeat(30) + "77%'", "bytes is not null", "cut like '" + "中".repeat(22) + "%'",
        "n <= 2", "3 >= n", "n != 3", "not (n <=> 3)", "n <=> 3", "n not in (1, 2)", "n in (1, null)",
        "flag", "not flag",
        "not (flag or n > 2)", "id in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)", "small between 1.05 and 1.07",
        "day < date'2020-02-01'", "real = float(0.1)", "f = double('NaN')", "f >= 0");
    List<String> others = List.of("word = 'z'", "word > 'b' or id = 9", "not (id > 10 and id % 2 = 0)",
        "id < 5 or (n = 1 and id % 2 = 0)", "f not in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)");
    List<String> filters = java.util.stream.Stream.concat(skipping.stream(), others.stream()).toList();
    var expected = filters.stream().map(filter -> rows(table.where(filter).select("id"))).toList();
    table.cache();
    for (int i = 0; i < filters.size(); i++) {
      Dataset<Row> query = table.where(filters.get(i)).select("id");
      require(!expected.get(i).isEmpty(), filters.get(i) + " proves nothing");
      same(expected.get(i), rows(query), filters.get(i));
      require(i >= skipping.size() || rowsScanned(query) == expected.get(i).size(),
          filters.get(i) + " was left to Spark");
    }
    same(20_000L, table.count(), "the count");
    rig.unpersist(table);
    rig.spark.conf().unset("spark.sql.adaptive.enabled");
  }

  private void roundTrip(Dataset<Row> table, boolean isNative) {
    var expected = rows(table);
    same(expected, rows(table.cache()), table.schema().toString());
    same((long) expected.size(), table.count(), "the count");
    same(isNative, rig.total(Usage::partitions) > 0, "whether the store holds " + table.schema());
    rig.unpersist(table);
  }

  public void typesThatTheStoreLacksAreLeftToSpark() {
    rig.spark.conf().set("spark.sql.timestampNanosTypes.enabled", true);
    roundTrip(rig.spark.range(100).selectExpr("id", "cast('2020-01-02 03:04:05.123456789' as timestamp_ntz(9))"),
        false);
    roundTrip(rig.spark.range(100).selectExpr("array(".repeat(65) + "id" + ")".repeat(65)), false);
    roundTrip(rig.spark.range(100).select(), false);
  }

  public void unusualTablesAreHeld() {
    String point = "(if(id % 3 = 0, null, x'0101000000000000000000f03f0000000000000040'))";
    roundTrip(rig.spark.range(100).selectExpr("st_geomfromwkb" + point, "array(st_geogfromwkb" + point + ")"), true);
    roundTrip(rig.spark.range(100).selectExpr("array(".repeat(59) + "id" + ")".repeat(59)), true);
    roundTrip(rig.spark.range(100).selectExpr("id a", "-id a", "id `a b,``c`"), true);
    roundTrip(rig.spark.range(0, 100, 1, 2).where("id % 200 = 150").toDF(), true);
    roundTrip(rig.spark.range(0, 2, 1, 1).selectExpr("repeat(string(id), 500000)"), true);
    roundTrip(rig.spark.range(100).selectExpr("collate(string(id), 'utf8_lcase')").repartition(2), true);
    var vectors = List.of(RowFactory.create(Vectors.dense(1, 2)), RowFactory.create((Object) null));
    roundTrip(rig.spark.createDataFrame(vectors, new StructType().add("v", SQLDataTypes.VectorType())), true);
  }

  public void aRowLargerThanTheBudgetIsComputedEachTime() {
    roundTrip(rig.spark.range(0, 2, 1, 1).selectExpr("id", "sha(string(id)) || repeat('x', 5000000) s")
        .where("length(s) > id"), false);
  }

  public void columnsComeFromParquetAndGoToAnotherCache() {
    rig.spark.conf().set("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED");
    StructType schema = RandomData.struct(RandomData.LEAVES.stream().filter(Kind::isFlat)
        .filter(type -> !type.typeName().matches("(timestamp|interval).*")).toList());
    String path = rig.folder.resolve("flat.parquet").toString();
    rig.random(schema, 6000, 1).write().parquet(path);
    Dataset<Row> table = rig.spark.read().parquet(path);
    Dataset<Row> outer = table.select("c8", "c0", "c9", "c7", "c1", "c2", "c3", "c4", "c5", "c6", "c11", "c10");
    var expected = rows(table);
    var expectedOuter = rows(outer);
    for (var level : List.of(StorageLevel.MEMORY_AND_DISK(), StorageLevel.DISK_ONLY())) {
      same(expected, rows(table.persist(level)), "the rows");
      requireColumnarFill(table);
      same(expectedOuter, rows(outer.cache()), "the rows of the other cache");
      requireColumnarFill(outer);
      outer.unpersist(true);
      rig.unpersist(table);
    }
  }

  private static void requireColumnarFill(Dataset<Row> table) {
    var builder = ((InMemoryRelation) table.select("*").queryExecution().optimizedPlan().collectLeaves().head())
        .cacheBuilder();
    String plan = builder.cachedPlan().toString();
    require(builder.cachedPlan().supportsColumnar() && !plan.contains("RowToColumnar"),
        "it is filled from rows: " + plan);
  }

  public void aCacheOfACacheIsRead() {
    Dataset<Row> inner = rig.spark.range(0, 5000, 1, 2).selectExpr("id", "string(id) s");
    Dataset<Row> outer = inner.where("id > 10").groupBy("s").count();
    var expected = rows(outer);
    inner.cache();
    same(expected, rows(outer.cache()), "the rows");
    outer.unpersist(true);
    rig.unpersist(inner);
  }
}
