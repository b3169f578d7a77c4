use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::IpAddr;

use microbeat_dstream::Storable;
use microbeat_dstream::codec::{decode, to_vec};
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn comes_back<T: Storable + PartialEq + Debug>(value: T) {
    assert_eq!(decode(&to_vec(&value).unwrap()), Ok(value));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Newtype(Option<()>),
    Tuple(i8, char),
    Struct { x: f32 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Address(IpAddr),
    Plain(Plain),
    Maybe { inner: Option<Option<u8>> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Open {
        #[serde(flatten)]
        rest: BTreeMap<String, Untagged>,
    },
}

#[test]
fn awkward_types_come_back() {
    comes_back(json!({"a": [1, -2, 0.5, null, "x".repeat(200), {"b": true}], "max": u64::MAX}));
    comes_back(vec![None, Some(Value::Null)]);
    comes_back(vec![None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    comes_back((i64::MIN, u128::MAX, i128::MIN, f64::INFINITY, BTreeMap::from([((1, 2), 3)])));
    let plain =
        [Plain::Unit, Plain::Newtype(Some(())), Plain::Tuple(-1, '語'), Plain::Struct { x: 0.1 }];
    comes_back(plain.to_vec());
    let others = [Untagged::Address([127, 0, 0, 1].into()), Untagged::Maybe { inner: Some(None) }];
    let rest = plain
        .map(Untagged::Plain)
        .into_iter()
        .chain(others)
        .enumerate()
        .map(|(n, value)| (n.to_string(), value));
    comes_back(Tagged::Open { rest: rest.collect() });
}

#[test]
fn what_could_not_be_read_back_is_not_written() {
    let nested = |depth| (0..depth).fold(Value::Null, |inner, _| json!([inner]));
    comes_back(nested(256));
    assert!(to_vec(&nested(257)).unwrap_err().to_string().contains("nested"));
    assert!(decode::<Value>(&[0xcd; 100_000]).unwrap_err().to_string().contains("nested"));
}

proptest! {
    #![proptest_config(crate::seeded(5000))]

    #[test]
    fn any_bytes_give_an_error_or_a_value_that_comes_back(bytes in prop::collection::vec(prop_oneof![0xc0..0xd0_u8, any::<u8>()], 0..24)) {
        if let Ok(value) = decode::<Value>(&bytes) {
            comes_back(value);
        }
    }
}
