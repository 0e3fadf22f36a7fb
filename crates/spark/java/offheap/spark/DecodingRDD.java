package offheap.spark;

import java.io.Serializable;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.columnar.CachedBatch;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import scala.collection.Iterator;
import scala.reflect.ClassTag;

/** Some columns of cached batches, as rows or as column vectors. */
final class DecodingRDD<T> extends RDD<T> {
  private static final long serialVersionUID = 1;

  private final RDD<CachedBatch> batches;
  private final EncodingRDD source;
  private final int[] columns;
  private final Output<T> output;

  private interface Output<T> extends Serializable {
    Iterator<T> of(PartitionScan scan);
  }

  private record Rows(int width) implements Output<InternalRow> {
    @Override
    public Iterator<InternalRow> of(PartitionScan scan) {
      return new UnsafeRows(scan, width);
    }
  }

  private record Vectors(DataType[] types, int batchRows) implements Output<ColumnarBatch> {
    @Override
    public Iterator<ColumnarBatch> of(PartitionScan scan) {
      return new ColumnBatches(scan, types, batchRows);
    }
  }

  private DecodingRDD(RDD<CachedBatch> batches, int[] columns, Class<T> type, Output<T> output) {
    super(batches, ClassTag.apply(type));
    this.batches = batches;
    this.source = EncodingRDD.behind(batches);
    this.columns = columns;
    this.output = output;
  }

  static RDD<InternalRow> ofRows(RDD<CachedBatch> batches, int[] columns) {
    return new DecodingRDD<>(batches, columns, InternalRow.class, new Rows(columns.length));
  }

  static RDD<ColumnarBatch> ofVectors(RDD<CachedBatch> batches, int[] columns, DataType[] types, int batchRows) {
    return new DecodingRDD<>(batches, columns, ColumnarBatch.class, new Vectors(types, batchRows));
  }

  @Override
  public Partition[] getPartitions() {
    return batches.partitions();
  }

  @Override
  public Iterator<T> compute(Partition partition, TaskContext task) {
    return output.of(new PartitionScan(batches, source, partition, task, columns, output instanceof Vectors));
  }
}
