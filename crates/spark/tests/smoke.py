"""What a PySpark user does first, on whichever Spark runs it. The argument is an empty folder."""

import os
import sys

from pyspark import StorageLevel
from pyspark.sql import Observation, SparkSession
from pyspark.sql import functions as F

spark = SparkSession.builder.config("spark.sql.shuffle.partitions", 2).getOrCreate()
folder = sys.argv[1]


def reported(column):
    return spark.read.format("offheap").load().agg(F.sum(column)).first()[0] or 0


def digest(table):
    return table.selectExpr("count(*)", "bit_xor(xxhash64(*))").first()


def orders():
    columns = ["id", "'name ' || nullif(id % 9, 0) name", "cast(id / 7 as decimal(12, 2)) price", "id % 3 = 0 flag"]
    return spark.range(0, 200_000, 1, 2).selectExpr(*columns, "date_add(date'2020-01-01', int(id % 500)) day")


def every_kind_of_plan_is_held_in_the_store():
    orders().write.parquet(f"{folder}/orders")
    nested = orders().selectExpr("id", "name", "array(price) prices", "struct(day, flag) details")
    for table in [spark.read.parquet(f"{folder}/orders"), nested, orders().repartition(2, "name")]:
        expected = digest(table), digest(table.where("name = 'name 3' and id < 1000"))
        table.cache().count()
        assert (digest(table), digest(table.where("name = 'name 3' and id < 1000"))) == expected
        assert reported("partitions") == table.rdd.getNumPartitions()
        assert 0 < reported("memory_bytes") < 200_000 * 8 and reported("hits") > 0
        table.unpersist(True)
        assert reported("partitions") == 0


def a_level_that_spark_keeps_itself_gives_the_same_rows():
    table = orders()
    assert digest(table) == digest(table.persist(StorageLevel.MEMORY_AND_DISK)) == digest(table)
    table.unpersist(True)


def a_partition_that_finds_no_room_is_computed_once():
    seen = Observation()
    table = spark.range(0, 3_000_000, 1, 2).select(F.xxhash64("id").alias("a")).observe(seen, F.count("*").alias("n"))
    table.persist(StorageLevel(False, True, False, True)).write.format("noop").mode("overwrite").save()
    assert seen.get == {"n": 3_000_000}, seen.get
    table.unpersist(True)


def unpersist_gives_memory_back():
    def resident():
        with open(f"/proc/{spark._jvm.ProcessHandle.current().pid()}/statm") as sizes:
            return int(sizes.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    table = spark.range(0, 1_500_000, 1, 4).select(F.xxhash64("id")).cache()
    table.count()
    held, before = reported("memory_bytes"), resident()
    table.unpersist(True)
    assert before - resident() > held / 2 > 4_000_000, (held, before - resident())


def a_pandas_function_reads_the_cache():
    table = orders()
    length = F.pandas_udf(lambda names: names.str.len().fillna(-1).astype("int64"), "long")
    query = table.where("id >= 1000").withColumn("length", length("name"))
    unfiltered = table.withColumn("length", length("name"))
    expected = digest(query), digest(unfiltered)
    table.cache()
    assert (digest(query), digest(unfiltered)) == expected
    table.unpersist(True)


for check in [
    every_kind_of_plan_is_held_in_the_store,
    a_level_that_spark_keeps_itself_gives_the_same_rows,
    a_partition_that_finds_no_room_is_computed_once,
    unpersist_gives_memory_back,
    a_pandas_function_reads_the_cache,
]:
    check()
    print(f"ok  Spark {spark.version}  {check.__name__}")
spark.stop()
