package offheap.spark;

import java.io.ByteArrayOutputStream;
import java.io.DataInput;
import java.io.DataOutput;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.StreamCorruptedException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.zip.CRC32C;
import org.apache.spark.TaskContext;
import org.apache.spark.unsafe.Platform;

/**
 * A batch on Spark's disk or network. It never outlives its application, so it has no version.
 *
 * <pre>
 * the header | each pack | END, or LOST if the rest of the rows could not be read
 * </pre>
 *
 * The header and each pack are a length, its complement, a CRC32C and the bytes.
 */
final class BatchFormat {
  private static final int END = -1;
  private static final int LOST = -2;
  /** A task reads a remote partition from the heap if it is no larger, which spares it packing the rows again. */
  private static final long LARGEST_ON_HEAP = 64 << 20;

  record Header(Home home, boolean isLast, Size size) {}

  private final DataInput in;
  private boolean hasEnded;
  private String loss;

  private BatchFormat(DataInput in) {
    this.in = in;
  }

  static void write(Header header, Contents contents, DataOutput out) throws IOException {
    writeChecked(toBytes(header), out);
    int last = END;
    try (Contents.Packs packs = contents.packs()) {
      for (byte[] pack = packs.next(); pack != null; pack = packs.next()) {
        writeChecked(pack, out);
      }
    } catch (LostException e) {
      last = LOST;
    }
    out.writeInt(last);
    out.writeInt(~last);
  }

  private static void writeChecked(byte[] bytes, DataOutput out) throws IOException {
    out.writeInt(bytes.length);
    out.writeInt(~bytes.length);
    out.writeInt(checksumOf(bytes));
    out.write(bytes);
  }

  private static byte[] toBytes(Header header) throws IOException {
    var bytes = new ByteArrayOutputStream();
    var out = new DataOutputStream(bytes);
    out.writeBoolean(header.isLast);
    out.writeLong(header.size.rows());
    out.writeLong(header.size.bytes());
    out.writeInt(header.home.rdd());
    out.writeInt(header.home.partition());
    out.writeByte(header.home.keeper().ordinal());
    out.writeBoolean(header.home.usesDisk());
    out.writeBytes(header.home.ddl());
    return bytes.toByteArray();
  }

  static Header readHeader(DataInput in) throws IOException {
    var reader = new BatchFormat(in);
    byte[] bytes = reader.readChecked();
    requireIntact(bytes != null);
    ByteBuffer rest = ByteBuffer.wrap(bytes);
    boolean isLast = rest.get() != 0;
    var size = new Size(rest.getLong(), rest.getLong());
    var home = new Home(rest.getInt(), rest.getInt(), Home.Keeper.values()[rest.get()], rest.get() != 0,
        StandardCharsets.US_ASCII.decode(rest).toString());
    return new Header(home, isLast, size);
  }

  static Contents readContents(Home home, DataInput in) throws IOException {
    var reader = new BatchFormat(in);
    // Outside a task this is a replica, which belongs in the store.
    long room = !home.isNative() ? Long.MAX_VALUE : TaskContext.get() != null ? LARGEST_ON_HEAP : 0;
    Deque<byte[]> packs = new ArrayDeque<>();
    for (byte[] pack; room > 0 && (pack = reader.readChecked()) != null; room -= pack.length) {
      packs.add(pack);
    }
    Contents contents = room > 0 ? new HeapContents(List.copyOf(packs)) : reader.store(home, packs);
    try {
      while (!reader.hasEnded) reader.readChecked();
    } finally {
      if (reader.loss != null || !reader.hasEnded) contents.release();
    }
    return reader.loss == null ? contents : new Contents.Lost(reader.loss);
  }

  /** Stores these packs and those that follow. */
  private Contents store(Home home, Deque<byte[]> first) {
    boolean isRemoteRead = TaskContext.get() != null;
    try (Runs runs = new UnpackedRuns(home.ddl(), () -> first.isEmpty() ? nextPack() : first.remove(), null)) {
      Contents contents = NativeContents.fill(home, runs, isRemoteRead);
      if (!(isRemoteRead && contents instanceof NativeContents refused && !refused.isKept())) return contents;
      // To call it lost would have the other executor's good copy removed.
      List<byte[]> packs = new ArrayList<>();
      for (Runs all = refused.takeRuns(); all.hasNext(); ) packs.addAll(all.nextPacks());
      return new HeapContents(packs);
    } catch (NativeContents.StoreFailure e) {
      return new Contents.Lost(e.getMessage());
    }
  }

  private byte[] nextPack() {
    try {
      return readChecked();
    } catch (IOException e) {
      Platform.throwException(e);
      return null;
    }
  }

  /** Null at the end, or if the bytes are damaged. */
  private byte[] readChecked() throws IOException {
    if (hasEnded) return null;
    int length = in.readInt();
    requireIntact(length >= LOST && in.readInt() == ~length);
    if (length < 0) {
      hasEnded = true;
      if (length == LOST) loss = "it was lost before Spark copied it";
      return null;
    }
    int checksum = in.readInt();
    byte[] bytes = new byte[length];
    in.readFully(bytes);
    if (checksumOf(bytes) != checksum) loss = "Spark's copy of it is damaged";
    return loss == null ? bytes : null;
  }

  private static int checksumOf(byte[] bytes) {
    var checksum = new CRC32C();
    checksum.update(bytes);
    return (int) checksum.getValue();
  }

  private static void requireIntact(boolean isIntact) throws StreamCorruptedException {
    if (!isIntact) throw new StreamCorruptedException("a cached offheap batch is damaged");
  }
}
