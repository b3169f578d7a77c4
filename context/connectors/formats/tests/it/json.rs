use std::collections::BTreeMap;

use microbeat_formats::write_json;
use microbeat_rig::assert_says;
use serde::Serialize;

#[derive(Serialize)]
struct Reading {
    note: Option<String>,
    values: Vec<Measure>,
}

#[derive(Serialize)]
enum Measure {
    Plain(f32),
    Range { low: f64, high: Option<f64> },
}

fn refusal(record: &impl Serialize) -> String {
    let mut out = b"earlier".to_vec();
    let error = write_json(record, &mut out).unwrap_err();
    assert_eq!(out, b"earlier");
    error.to_string()
}

#[test]
fn a_number_that_json_lacks_is_refused_with_its_place() {
    assert_says(refusal(&f64::NAN), &["`record` is NaN", "f64", "is_finite"]);
    assert_says(refusal(&("a", f64::INFINITY)), &["`record[1]` is inf"]);
    assert_says(refusal(&BTreeMap::from([("mean", f32::NAN)])), &[r#"`record["mean"]` is NaN"#]);

    let range = Measure::Range { low: 0.0, high: Some(f64::NEG_INFINITY) };
    let reading = Reading { note: None, values: vec![Measure::Plain(1.0), range] };
    assert_says(refusal(&reading), &["`record.values[1].high` is -inf", "Reading"]);
    assert_says(refusal(&Measure::Plain(f32::NAN)), &["`record.Plain` is NaN"]);
}

#[test]
fn a_null_that_is_meant_is_written() {
    let mut out = Vec::new();
    write_json(&(None::<f64>, (), "null", u128::MAX, -0.0), &mut out).unwrap();
    assert_eq!(out, format!(r#"[null,null,"null",{},-0.0]"#, u128::MAX).as_bytes());
}
