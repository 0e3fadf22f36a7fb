#!/usr/bin/env bash
# Caches TPC-H lineitem in each of Spark's own ways and with this serializer. The arguments are the scale and the rounds.
set -euo pipefail
cd "$(dirname "$0")/../.."
crates/spark/build.sh
source crates/spark/common.sh
use_spark
build_checks

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
pip_install tpchgen tpchgen-cli
"$out/tpchgen/bin/tpchgen-cli" parquet --scale-factor "${1:-1}" --tables lineitem --output-dir "$folder"
submit --master 'local[2]' --driver-memory 4g --conf spark.log.level=WARN \
    --conf spark.sql.cache.offheap.budget=16g --conf spark.memory.offHeap.enabled=true --conf spark.memory.offHeap.size=4g \
    --class offheap.spark.Benchmark "$out/checks.jar" "$folder/lineitem.parquet" "${2:-3}" 2>"$out/bench.log" ||
    { tail -n 100 "$out/bench.log" && false; }
