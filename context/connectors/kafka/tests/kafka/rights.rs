//! Signing in, and what a sink must be allowed to do.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use microbeat_dstream::{BatchQueue, BoxError, Text, Time};
use microbeat_kafka::{KafkaSink, KafkaSource, OAuthToken};
use microbeat_rig::{Captured, Rig, assert_says};

use crate::broker::{Topic, eventually, setting};
use crate::java;

const TOKEN_LIFE: Duration = Duration::from_secs(4);

fn certificate() -> String {
    setting("KAFKA_DIR") + "/broker.pem"
}

#[test]
fn a_right_that_the_sink_lacks_fails_the_start_by_name() {
    let denials = [
        ("no-write", "TOPIC:no-write:WRITE", "WRITE on the topic \"no-write\""),
        ("no-read", "TOPIC:no-read:READ", "READ on the topics [\"no-read\"]"),
        ("no-group", "GROUP:no-group-last-batch:READ", "READ on the group \"no-group-last-batch\""),
        ("no-id", "TRANSACTIONAL_ID:no-id:WRITE", "WRITE on the transactional id \"no-id\""),
    ];
    java::administer(&[&["deny"][..], &denials.map(|(_, denial, _)| denial)].concat());
    for (name, _, right) in denials {
        Topic::new(name, 1, &[]);
        let sink = KafkaSink::new(setting("KAFKA_SECURE"), name, name)
            .set("ssl.ca.location", certificate())
            .set("security.protocol", "SASL_SSL")
            .set("sasl.mechanism", "PLAIN")
            .set("sasl.username", "tester")
            .set("sasl.password", "throwaway");
        let mut rig = Rig::new(1);
        rig.input(BatchQueue::<(Text, Text)>::from(vec![])).output(sink);
        assert_says(rig.start().unwrap_err(), &[right]);
    }
}

/// The test brokers take a JSON Web Token that is not signed.
fn token() -> Result<OAuthToken, BoxError> {
    let expires = Time::from(SystemTime::now()) + TOKEN_LIFE;
    let claims = format!(r#"{{"sub":"bearer","exp":{}}}"#, expires.as_millis() as f64 / 1000.0);
    let [header, claims] =
        [r#"{"alg":"none"}"#, &claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    Ok(OAuthToken { value: format!("{header}.{claims}."), principal: "bearer".into(), expires })
}

#[test]
fn tokens_are_renewed_as_they_run_out() {
    let from = Topic::new("bearer-in", 1, &[]);
    let to = Topic::new("bearer-out", 1, &[]);
    let source = || {
        KafkaSource::new(setting("KAFKA_SECURE"), from.0, [from.0])
            .set("ssl.ca.location", certificate())
    };
    let sink =
        KafkaSink::new(setting("KAFKA_SECURE"), to.0, to.0).set("ssl.ca.location", certificate());
    let tokens = Arc::new(AtomicUsize::new(0));
    let counted = tokens.clone();
    let counted_token = move || {
        counted.fetch_add(1, Ordering::Relaxed);
        token()
    };
    let mut rig = Rig::new(1);
    let values = rig.input(source().oauth(counted_token).text());
    values.map(|value| ((), value)).output(sink.oauth(token));
    let read = Captured::of(&values);
    for (value, tokens_before) in [("first", 0), ("much later", 5)] {
        eventually(|| rig.advance(1).is_ok() && tokens.load(Ordering::Relaxed) >= tokens_before);
        from.write(0, &[value]);
        eventually(|| rig.advance(1).is_ok() && read.take_records() == [value]);
    }
    assert_eq!(to.read(0).len(), 2);

    let mut rig = Rig::new(1);
    Captured::of(&rig.input(source().oauth(|| Err("the issuer is closed".into()))));
    assert_says(rig.start().unwrap_err(), &["the issuer is closed"]);
}
