package offheap.spark;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;

/** A growing array of bytes for the native library, whose numbers are little-endian. */
final class Bytes {
  static final VarHandle SHORTS = MethodHandles.byteArrayViewVarHandle(short[].class, ByteOrder.LITTLE_ENDIAN);
  static final VarHandle INTS = MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
  static final VarHandle LONGS = MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

  byte[] array = new byte[0];
  int length;

  /** Adds room for the caller to write, and returns where it starts. {@link #array} may be a new one after this. */
  int extend(int count) {
    int start = length;
    length = Math.addExact(length, count);
    if (length > array.length) {
      array = Arrays.copyOf(array, Math.max(length, length + length / 4));
    }
    return start;
  }

  /** The same, after the length of that room. */
  int extendSized(int count) {
    addInt(count);
    return extend(count);
  }

  void addByte(int value) {
    int at = extend(1);
    array[at] = (byte) value;
  }

  void addInt(int value) {
    int at = extend(4);
    INTS.set(array, at, value);
  }

  void addLong(long value) {
    int at = extend(8);
    LONGS.set(array, at, value);
  }

  void addSized(byte[] value) {
    int at = extendSized(value.length);
    System.arraycopy(value, 0, array, at, value.length);
  }
}
