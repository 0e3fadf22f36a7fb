package offheap.spark;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import scala.collection.immutable.$colon$colon;
import scala.collection.immutable.List$;

/** Conversions that compile with Scala 2.12 and 2.13, whose own have different names. */
final class ScalaCollections {
  private ScalaCollections() {}

  static <T> List<T> toList(scala.collection.Iterable<T> items) {
    List<T> list = new ArrayList<>();
    for (var rest = items.iterator(); rest.hasNext(); ) {
      list.add(rest.next());
    }
    return Collections.unmodifiableList(list);
  }

  static <T> scala.collection.immutable.List<T> repeat(T item, int count) {
    scala.collection.immutable.List<T> list = List$.MODULE$.empty();
    for (int i = 0; i < count; i++) {
      list = new $colon$colon<>(item, list);
    }
    return list;
  }
}
