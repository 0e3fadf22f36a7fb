use std::hash::{BuildHasher, RandomState};

use offheap::row::{KeyColumn, KeyColumns, Layout, RowBuf, Schema, Value};

fn rows(ddl: &str, values: Vec<Value<'_>>) -> (Schema, Vec<RowBuf>) {
    let schema: Schema = ddl.parse().unwrap();
    let layouts = [Layout::Compact, Layout::Spark].into_iter().cycle();
    let rows =
        values.into_iter().zip(layouts).map(|(value, layout)| RowBuf::new(&schema, layout, [value]).unwrap()).collect();
    (schema, rows)
}

fn assert_strictly_ordered(ddl: &str, column: KeyColumn, values: Vec<Value<'_>>) {
    let (schema, rows) = rows(ddl, values);
    let columns = KeyColumns::new(&schema, [column]).unwrap();
    for (i, a) in rows.iter().enumerate() {
        for (j, b) in rows.iter().enumerate() {
            assert_eq!(
                columns.key(a.as_row()).unwrap().cmp(&columns.key(b.as_row()).unwrap()),
                i.cmp(&j),
                "{a:?} {b:?}"
            );
        }
    }
}

fn assert_one_key(ddl: &str, values: Vec<Value<'_>>) {
    let (schema, rows) = rows(ddl, values);
    let (columns, hasher) = (KeyColumns::new(&schema, [0]).unwrap(), RandomState::new());
    let keys: Vec<_> = rows.iter().map(|row| columns.key(row.as_row()).unwrap()).collect();
    assert!(keys.iter().all(|key| *key == keys[0] && hasher.hash_one(key) == hasher.hash_one(keys[0])));
}

#[test]
fn values_sort_as_in_spark() {
    let ascending = KeyColumn::ascending(0);
    let floats = [f64::NEG_INFINITY, -1.0, -f64::MIN_POSITIVE, 0.0, 2.0, f64::INFINITY, -f64::NAN];
    assert_strictly_ordered("a double", ascending, floats.map(Value::F64).into());
    assert_strictly_ordered("a string", ascending, ["", "B", "a", "ab", "é"].map(Value::Str).into());
    assert_strictly_ordered(
        "a decimal(38,0)",
        ascending,
        [-1 << 100, -129, -1, 0, 128, 1 << 100].map(Value::Decimal).into(),
    );
    let arrays = [vec![], vec![Value::Null], vec![(-1).into()], vec![(-1).into(), 0.into()], vec![3.into()]];
    assert_strictly_ordered("a array<int>", ascending, arrays.map(Value::Array).into());
}

#[test]
fn direction_and_null_order_are_independent() {
    let order = |values: [Option<i32>; 3]| values.map(Value::from).into();
    assert_strictly_ordered("a int", KeyColumn::ascending(0), order([None, Some(-1), Some(1)]));
    assert_strictly_ordered("a int", KeyColumn::ascending(0).nulls_last(), order([Some(-1), Some(1), None]));
    assert_strictly_ordered("a int", KeyColumn::descending(0), order([Some(1), Some(-1), None]));
    assert_strictly_ordered("a int", KeyColumn::descending(0).nulls_first(), order([None, Some(1), Some(-1)]));
}

#[test]
fn zeros_nans_and_nulls_each_group_together_at_any_depth() {
    assert_one_key("a double", vec![0.0.into(), (-0.0).into()]);
    assert_one_key("a float", vec![f32::NAN.into(), f32::from_bits(0xffc0_0001).into()]);
    assert_one_key("a string", vec![Value::Null, Value::Null]);
    assert_one_key(
        "a array<struct<x:double>>",
        [0.0, -0.0].map(|zero| Value::Array(vec![Value::Struct(vec![zero.into()])])).into(),
    );
}

#[test]
fn only_the_chosen_columns_count_even_across_schemas() {
    let (left, right): (Schema, Schema) = ("id bigint, a string".parse().unwrap(), "b int, id bigint".parse().unwrap());
    let (left_key, right_key) = (KeyColumns::new(&left, [0]).unwrap(), KeyColumns::new(&right, [1]).unwrap());
    let left_row = RowBuf::new(&left, Layout::Compact, [7_i64.into(), "x".into()]).unwrap();
    let right_row = RowBuf::new(&right, Layout::Spark, [1.into(), 7_i64.into()]).unwrap();
    assert_eq!(left_key.key(left_row.as_row()).unwrap(), right_key.key(right_row.as_row()).unwrap());
    assert!(left_key.key(right_row.as_row()).is_err());
}

#[test]
fn a_map_cannot_be_a_key() {
    let schema = "tags array<map<int,int>>".parse().unwrap();
    assert!(KeyColumns::new(&schema, [0]).unwrap_err().to_string().contains("`tags`"));
}

#[test]
fn equal_bytes_of_types_that_mean_other_things_are_not_equal_keys() {
    let are_equal = |left: &str, right: &str, value: Value<'_>| {
        let schemas = [left, right].map(|data_type| format!("a {data_type}").parse::<Schema>().unwrap());
        let rows = schemas.each_ref().map(|schema| RowBuf::new(schema, Layout::Compact, [value.clone()]).unwrap());
        let keys = schemas.each_ref().map(|schema| KeyColumns::new(schema, [0]).unwrap());
        keys[0].key(rows[0].as_row()) == keys[1].key(rows[1].as_row())
    };
    assert!(are_equal("decimal(5,2)", "decimal(30,2)", Value::Decimal(150)));
    assert!(!are_equal("decimal(5,2)", "decimal(5,0)", Value::Decimal(150)));
    assert!(!are_equal("date", "int", Value::I32(3)));
}
