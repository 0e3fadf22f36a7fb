# Sourced from the repository's root by the scripts beside it.
out=$PWD/target/spark

# Usage: pip_install FOLDER [arguments of pip]. It does nothing if the folder is there.
pip_install() {
    [[ -d $out/$1 ]] && return
    python3 -m pip install --quiet --disable-pip-version-check --upgrade --target "$out/$1.partial" "${@:2}"
    mv "$out/$1.partial" "$out/$1"
}

# Usage: use_spark [LINE]. Without a line it is the Spark in SPARK_HOME, or else 4.3.
use_spark() {
    if [[ $# -gt 0 || -z ${SPARK_HOME:-} ]]; then
        pip_install "pyspark-${1:-4.3}" --no-deps "pyspark==${1:-4.3}.*"
        export SPARK_HOME=$out/pyspark-${1:-4.3}/pyspark
    fi
    local core=("$SPARK_HOME"/jars/spark-core_*.jar)
    [[ ${core[0]} =~ spark-core_(2\.1[23])-([0-9]+\.[0-9]+) ]] || { echo "$SPARK_HOME has no Spark in it" >&2 && return 1; }
    scala=${BASH_REMATCH[1]}
    case ${BASH_REMATCH[2]} in
    3.5) jar=$out/offheap-spark-3.5.jar spark_lines=3.5 ;;
    4.[0-3]) jar=$out/offheap-spark.jar spark_lines='4.0 4.1 4.2 4.3' ;;
    *) echo "offheap is for Spark 3.5 and 4.0 to 4.3, and $SPARK_HOME has ${BASH_REMATCH[2]}" >&2 && return 1 ;;
    esac
}

# `path` is left out because Spark's own manifests name jars that it does not ship.
compile() {
    javac -Xlint:all,-path -Werror -proc:none --release 17 -encoding UTF-8 -cp "$SPARK_HOME/jars/*:$jar" -d "$@"
}

# Takes the arguments of spark-submit.
submit() {
    SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=127.0.0.1 SPARK_SCALA_VERSION=$scala "$SPARK_HOME/bin/spark-submit" \
        --jars "$jar" --conf spark.ui.enabled=false --conf spark.sql.warehouse.dir="$out/warehouse" "$@"
}

build_checks() {
    rm -rf "$out/checks"
    compile "$out/checks" crates/spark/tests/offheap/spark/*.java
    jar --create --file "$out/checks.jar" -C "$out/checks" .
}

# These JVMs live for a minute, which is too short for the optimizing compiler to repay its time.
quick='-XX:TieredStopAtLevel=1 -XX:+UseSerialGC'
