#!/usr/bin/env bash
# Runs tests/smoke.py in PySpark on each line of Spark that is named, or on all that the jars are for.
set -euo pipefail
cd "$(dirname "$0")/../.."
source crates/spark/common.sh
[[ $# -gt 0 ]] || set -- 3.5 4.0 4.1 4.2 4.3
crates/spark/build.sh 3.5
crates/spark/build.sh 4.3
pip_install pandas 'pandas>=2.2,<3' pyarrow setuptools

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# The heap is fixed and touched beforehand, so that a change in resident memory is the store's.
smoke() {
    PYTHONPATH=$out/pandas submit --master 'local[2]' --driver-memory 1g --conf spark.local.dir="$folder" \
        --driver-java-options "$quick -Xms1g -XX:+AlwaysPreTouch" --conf spark.log.level=WARN \
        --conf spark.sql.cache.serializer=offheap.spark.OffheapSerializer --conf spark.sql.cache.offheap.budget=20m \
        crates/spark/tests/smoke.py "$(mktemp -d -p "$folder")" >"$out/smoke.log" 2>&1
}

fail() { tail -n 100 "$out/smoke.log" && echo "$1" && false; }

for line in "$@"; do
    use_spark "$line"
    smoke || fail "the smoke test failed on Spark $line"
    grep '^ok ' "$out/smoke.log"
    [[ $(grep --count 'its budget does not apply' "$out/smoke.log") == 1 ]] || fail 'a level was not warned of once'
    [[ $(grep --count 'found no room' "$out/smoke.log") == 1 ]] || fail 'a table with no room was not warned of once'
    if [[ $line == 3.5 || $line == 4.3 ]]; then
        if [[ $line == 3.5 ]]; then jar=$out/offheap-spark.jar; else jar=$out/offheap-spark-3.5.jar; fi
        ! smoke && grep --quiet 'this offheap jar is for Spark' "$out/smoke.log" || fail 'the wrong jar did not stop'
        echo "ok  Spark $line  the other jar is refused"
    fi
done

if [[ $(uname) == Linux ]]; then
    newest=$(objdump -T "$out"/classes/offheap/spark/Linux-*/*.so | grep --only-matching 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
    sort --check=quiet -V <<<"$newest"$'\nGLIBC_2.28' || { echo "the library needs $newest" && false; }
    echo "ok  the library needs $newest at most"
fi
