package offheap.spark;

import java.util.ArrayList;
import java.util.List;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.RowFactory;
import org.apache.spark.sql.SQLContext;
import org.apache.spark.sql.sources.BaseRelation;
import org.apache.spark.sql.sources.DataSourceRegister;
import org.apache.spark.sql.sources.RelationProvider;
import org.apache.spark.sql.sources.TableScan;
import org.apache.spark.sql.types.StructType;
import scala.collection.immutable.Map;

/** {@code spark.read.format("offheap").load()}: what each executor's store holds of each cached table. */
public final class UsageSource implements RelationProvider, DataSourceRegister {
  private static final String COLUMNS = "name string, rdd int, executor string, partitions bigint, "
      + "memory_bytes bigint, disk_bytes bigint, spills bigint, hits bigint, recomputes bigint";

  /** Spark calls this. */
  public UsageSource() {}

  @Override
  public String shortName() {
    return "offheap";
  }

  @Override
  public BaseRelation createRelation(SQLContext session, Map<String, String> options) {
    SparkVersion.check();
    return new Relation(session);
  }

  private static final class Relation extends BaseRelation implements TableScan {
    private final SQLContext session;

    Relation(SQLContext session) {
      this.session = session;
    }

    @Override
    public SQLContext sqlContext() {
      return session;
    }

    @Override
    public StructType schema() {
      return StructType.fromDDL(COLUMNS);
    }

    @Override
    public RDD<Row> buildScan() {
      var context = JavaSparkContext.fromSparkContext(session.sparkContext());
      var cached = context.getPersistentRDDs();
      List<Row> rows = new ArrayList<>();
      ClusterUsage.of(context.sc()).figures().forEach((executor, tables) -> {
        for (long[] table : tables) {
          var rdd = cached.get((int) table[0]);
          if (rdd == null) continue;
          String name = String.valueOf(rdd.name()).replaceFirst("^In-memory table ", "");
          rows.add(RowFactory.create(name, rdd.id(), executor, table[1], table[2], table[3], table[4], table[5],
              table[6]));
        }
      });
      return context.parallelize(rows, 1).rdd();
    }
  }
}
