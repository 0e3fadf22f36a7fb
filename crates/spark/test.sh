#!/usr/bin/env bash
# Builds the jar and tests it in Spark, in one JVM and on a cluster of two executors, all on 127.0.0.1.
set -euo pipefail
cd "$(dirname "$0")/../.."
crates/spark/build.sh
source crates/spark/common.sh
use_spark
build_checks

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() {
    local master=$1 serializer=$2 compression=$3 seed=$4 encrypts=${5:-false} folder
    folder=$(mktemp -d -p "$scratch")
    echo "== $master, $serializer, compression $compression, encryption $encrypts"
    submit --master "$master" --driver-java-options "$quick" --conf spark.executor.extraJavaOptions="$quick" \
        --conf spark.sql.cache.serializer=offheap.spark.OffheapSerializer \
        --conf spark.sql.cache.offheap.budget=4m \
        --conf spark.sql.cache.offheap.directory="$folder" \
        --conf spark.sql.cache.offheap.compression="$compression" \
        --conf spark.serializer="org.apache.spark.serializer.$serializer" \
        --conf spark.io.encryption.enabled="$encrypts" \
        --conf spark.local.dir="$folder" --conf spark.log.level=WARN \
        --conf spark.memory.offHeap.enabled=true --conf spark.memory.offHeap.size=256m \
        --class offheap.spark.Checks "$out/checks.jar" "$folder" "$seed" 2>"$out/test.log" || { tail -n 100 "$out/test.log" && false; }
}

check 'local[2]' JavaSerializer columns 100
check 'local[2]' KryoSerializer none 200
check 'local-cluster[2,1,1024]' JavaSerializer columns 300
check 'local-cluster[2,1,1024]' KryoSerializer lz4 400 true
check 'local[2]' JavaSerializer zstd 500
