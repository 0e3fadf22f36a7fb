package offheap.spark;

import java.util.Arrays;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.spark.SparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.types.DataTypeUtils;
import org.apache.spark.sql.columnar.CachedBatch;
import org.apache.spark.sql.execution.ColumnarToRowTransition;
import org.apache.spark.sql.execution.InputAdapter;
import org.apache.spark.sql.execution.SparkPlan;
import org.apache.spark.sql.execution.WholeStageCodegenExec;
import org.apache.spark.sql.execution.columnar.DefaultCachedBatchSerializer;
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.storage.StorageLevel;
import org.slf4j.LoggerFactory;
import scala.Function2;
import scala.Option;
import scala.collection.Iterator;
// For Scala 2.12, whose Seq is another class, the build script changes this line.
import scala.collection.immutable.Seq;

/**
 * The value for {@code spark.sql.cache.serializer} that keeps cached DataFrames packed, outside the JVM heap. A table
 * with a type that the store cannot hold is left to Spark's own serializer.
 */
public final class OffheapSerializer extends DefaultCachedBatchSerializer {
  private static final long serialVersionUID = 1;
  private static final AtomicBoolean HAS_WARNED_OF_LEVEL = new AtomicBoolean();

  /** Spark calls this. */
  public OffheapSerializer() {
    SparkVersion.check();
  }

  private static boolean holds(Seq<Attribute> columns) {
    return Kind.ddlOf(schemaOf(columns)) != null;
  }

  private static boolean holdsAsVectors(StructType schema) {
    return Kind.ddlOf(schema) != null
        && Arrays.stream(schema.fields()).allMatch(field -> Kind.isFlat(field.dataType()));
  }

  private static StructType schemaOf(Seq<Attribute> columns) {
    return DataTypeUtils.fromAttributes(columns).asNullable();
  }

  private static List<ExprId> ids(Seq<Attribute> columns) {
    return ScalaCollections.toList(columns).stream().map(Attribute::exprId).toList();
  }

  private static int[] positions(Seq<Attribute> all, Seq<Attribute> selected) {
    return ids(selected).stream().mapToInt(ids(all)::indexOf).toArray();
  }

  /** Readies the driver for a table that is about to be cached. */
  private static Settings prepare(SparkContext context, StorageLevel level, SQLConf session) {
    Settings.refuseChanges(context.getConf(), session);
    ClusterUsage.of(context);
    if (level.isValid() && !EncodingRDD.isNative(level) && !HAS_WARNED_OF_LEVEL.getAndSet(true)) {
      LoggerFactory.getLogger(OffheapSerializer.class).warn("At the level '{}' Spark keeps the bytes itself. offheap "
          + "packs them, but its budget does not apply. For its store, use cache(), or MEMORY_AND_DISK_DESER in "
          + "PySpark.", level.description());
    }
    return Settings.of(context.getConf());
  }

  @Override
  public RDD<CachedBatch> convertInternalRowToCachedBatch(
      RDD<InternalRow> rows, Seq<Attribute> columns, StorageLevel level, SQLConf session) {
    if (!holds(columns)) return super.convertInternalRowToCachedBatch(rows, columns, level, session);
    return new EncodingRDD(rows, null, schemaOf(columns), level, prepare(rows.context(), level, session));
  }

  @Override
  public boolean supportsColumnarInput(Seq<Attribute> columns) {
    StructType schema = schemaOf(columns);
    // Spark 4.0 would turn an adaptive plan's rows into vectors of 10,000 values, however long those are.
    boolean hasBytes = Arrays.stream(schema.fields()).anyMatch(field -> Kind.of(field.dataType()) == Kind.BYTES);
    return holdsAsVectors(schema) && !(hasBytes && SparkVersion.is("4.0"));
  }

  /**
   * Spark calls this from 4.1 on. It takes the step from columns to rows off the top of a plan. Spark's own would also
   * add a step from rows to columns to an adaptive plan, which gains nothing.
   */
  public SparkPlan convertToColumnarPlanIfPossible(SparkPlan plan) {
    SparkPlan top = plan instanceof WholeStageCodegenExec stage ? stage.child() : plan;
    if (!(top instanceof ColumnarToRowTransition)) return plan;
    SparkPlan columns = top.children().head();
    return columns instanceof InputAdapter adapter ? adapter.child() : columns;
  }

  @Override
  public RDD<CachedBatch> convertColumnarBatchToCachedBatch(
      RDD<ColumnarBatch> vectors, Seq<Attribute> columns, StorageLevel level, SQLConf session) {
    return new EncodingRDD(null, vectors, schemaOf(columns), level, prepare(vectors.context(), level, session));
  }

  @Override
  public Function2<Object, Iterator<CachedBatch>, Iterator<CachedBatch>> buildFilter(
      Seq<Expression> predicates, Seq<Attribute> columns) {
    if (!holds(columns)) return super.buildFilter(predicates, columns);
    return Predicates.toFilter(ScalaCollections.toList(predicates), ids(columns));
  }

  @Override
  public RDD<InternalRow> convertCachedBatchToInternalRow(
      RDD<CachedBatch> batches, Seq<Attribute> columns, Seq<Attribute> selected, SQLConf session) {
    if (!holds(columns)) return super.convertCachedBatchToInternalRow(batches, columns, selected, session);
    return DecodingRDD.ofRows(batches, positions(columns, selected));
  }

  /** Spark's SQL operators read any cache as rows. Columns are for pandas and Arrow UDFs, and for other caches. */
  @Override
  public boolean supportsColumnarOutput(StructType schema) {
    return holdsAsVectors(schema);
  }

  @Override
  public Option<Seq<String>> vectorTypes(Seq<Attribute> columns, SQLConf session) {
    return Option.apply(ScalaCollections.repeat(OnHeapColumnVector.class.getName(), columns.size()));
  }

  @Override
  public RDD<ColumnarBatch> convertCachedBatchToColumnarBatch(
      RDD<CachedBatch> batches, Seq<Attribute> columns, Seq<Attribute> selected, SQLConf session) {
    DataType[] types = ScalaCollections.toList(selected).stream().map(Attribute::dataType).toArray(DataType[]::new);
    return DecodingRDD.ofVectors(batches, positions(columns, selected), types, session.columnBatchSize());
  }
}
