#!/usr/bin/env bash
# Builds the jar for this machine's processor, and prints its path. It needs cargo, a JDK from 17 on, and pip.
# The argument is a line of Spark, such as 3.5. Without one it is the Spark in SPARK_HOME, or else 4.3.
set -euo pipefail
cd "$(dirname "$0")/../.."
source crates/spark/common.sh
use_spark "$@"

profile=${OFFHEAP_PROFILE:-release}
host=$(rustc --print host-tuple)
built=${CARGO_TARGET_DIR:-target}/$host/${profile/#dev/debug}
if [[ $host == *-linux-gnu ]]; then
    # Zig links against an older glibc than this machine's, so that the library loads on common cluster images.
    pip_install zig 'cargo-zigbuild>=0.20,<1' ziglang
    PYTHONPATH=$out/zig "$out/zig/bin/cargo-zigbuild" zigbuild --package offheap-spark --profile "$profile" --target "$host.2.28"
else
    cargo build --package offheap-spark --profile "$profile" --target "$host"
fi

rm -rf "$out/classes" "$out/sources"
cp -r crates/spark/java "$out/sources"
if [[ $scala == 2.12 ]]; then
    serializer=offheap/spark/OffheapSerializer.java
    sed 's/scala.collection.immutable.Seq;/scala.collection.Seq;/' "crates/spark/java/$serializer" >"$out/sources/$serializer"
fi
compile "$out/classes" "$out"/sources/offheap/spark/*.java
cp -r "$out/sources/META-INF" "$out/classes"
printf 'spark=%s\nscala=%s\n' "$spark_lines" "$scala" >"$out/classes/offheap/spark/versions.properties"

property() { java -XshowSettings:properties -version 2>&1 | sed -n "s/^ *$1 = //p"; }
platform="$out/classes/offheap/spark/$(property os.name)-$(property os.arch)"
mkdir "$platform"
find "$built" -maxdepth 1 \( -name liboffheap_spark.so -o -name liboffheap_spark.dylib \) -exec cp {} "$platform" \;
jar --create --file "$jar" -C "$out/classes" .
echo "$jar"
