package offheap.spark;

import java.lang.ref.WeakReference;
import org.apache.spark.SparkEnv;

/** This JVM's native store. It is opened when first needed, and again for each new SparkContext. */
final class Store {
  private static WeakReference<SparkEnv> owner = new WeakReference<>(null);
  private static long handle;

  private Store() {}

  static synchronized long handle() {
    SparkEnv env = SparkEnv.get();
    if (owner.get() != env) {
      Native.close(handle);
      Settings settings = Settings.of(env.conf());
      String directory = settings.directory() != null
          ? settings.directory()
          : env.blockManager().diskBlockManager().localDirs()[0].getPath();
      boolean encrypts = env.securityManager().getIOEncryptionKey().isDefined();
      handle = Native.store(settings.budget(), directory, settings.diskQuota(), settings.compression(), encrypts);
      owner = new WeakReference<>(env);
    }
    return handle;
  }

  static synchronized Usage usage() {
    long[] figures = new long[5];
    if (owner.get() != null) {
      Native.usage(handle, figures);
    }
    return new Usage(figures[0], figures[1], figures[2], figures[3], figures[4]);
  }
}
