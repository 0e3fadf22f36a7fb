package offheap.spark;

import com.esotericsoftware.kryo.Kryo;
import com.esotericsoftware.kryo.KryoException;
import com.esotericsoftware.kryo.KryoSerializable;
import com.esotericsoftware.kryo.io.Input;
import com.esotericsoftware.kryo.io.Output;
import java.io.DataInput;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.Externalizable;
import java.io.IOException;
import java.io.ObjectInput;
import java.io.ObjectOutput;
import org.apache.spark.TaskContext;
import org.apache.spark.sql.columnar.CachedBatch;
import org.apache.spark.util.KnownSizeEstimation;

/**
 * What Spark's block manager holds: a handle to a whole partition in the native store, or a group of its rows,
 * packed, at a serialized level. It is serialized by value. It is public only for Java's and Kryo's serializers.
 */
public final class OffheapBatch implements CachedBatch, Externalizable, KryoSerializable, KnownSizeEstimation,
    AutoCloseable {
  private static final long serialVersionUID = 1;
  private static final int HANDLE_BYTES = 256;

  private transient BatchFormat.Header header;
  private transient Contents contents;

  /** For deserialization. */
  public OffheapBatch() {}

  OffheapBatch(Home home, boolean isLast, Size size, Contents contents) {
    hold(new BatchFormat.Header(home, isLast, size), contents);
  }

  private void hold(BatchFormat.Header header, Contents contents) {
    this.header = header;
    this.contents = contents;
    if (!header.home().isNative() || contents instanceof HeapContents) return;
    boolean isKept = contents instanceof NativeContents stored && stored.isKept();
    if (!isKept && TaskContext.get() == null) SparkBlocks.removeOnceStored(header.home(), contents);
    Tasks.atEnd(() -> {
      // Spark closes only what it has kept in memory: not a remote read, nor what it wrote straight to disk.
      if (!SparkBlocks.holds(header.home(), contents)) {
        close();
      } else if (!isKept) {
        SparkBlocks.remove(header.home(), contents);
      }
    });
  }

  /** Whether it ends its partition. Spark reads a file that was cut short as a shorter partition. */
  boolean isLast() {
    return header.isLast();
  }

  Home home() {
    return header.home();
  }

  Size size() {
    return header.size();
  }

  Contents contents() {
    return contents;
  }

  @Override
  public void close() {
    contents.release();
  }

  /** Spark has only an int for it, and uses it for statistics alone. */
  @Override
  public int numRows() {
    return (int) Math.min(size().rows(), Integer.MAX_VALUE);
  }

  @Override
  public long sizeInBytes() {
    return size().bytes();
  }

  /** Spark charges this to its heap, so native bytes are left out. */
  @Override
  public long estimatedSize() {
    return HANDLE_BYTES + contents.heapBytes();
  }

  @Override
  public void writeExternal(ObjectOutput out) throws IOException {
    BatchFormat.write(header, contents, out);
  }

  @Override
  public void readExternal(ObjectInput in) throws IOException {
    readFrom(in);
  }

  private void readFrom(DataInput in) throws IOException {
    BatchFormat.Header read = BatchFormat.readHeader(in);
    hold(read, BatchFormat.readContents(read.home(), in));
  }

  @Override
  public void write(Kryo kryo, Output out) {
    try {
      BatchFormat.write(header, contents, new DataOutputStream(out));
    } catch (IOException e) {
      throw new KryoException(e);
    }
  }

  @Override
  public void read(Kryo kryo, Input in) {
    try {
      readFrom(new DataInputStream(in));
    } catch (IOException e) {
      // Spark knows the end of a stream by this text.
      throw new KryoException(e instanceof EOFException ? "Buffer underflow" : e.getMessage(), e);
    }
  }
}
