//! Times as text.

use microbeat_clock::Time;

const NOON: Time = Time::from_millis(1_798_891_200_000);

#[test]
fn the_usual_spellings_give_one_time() {
    let spellings = [
        "2027-01-02T12:00:00Z",
        "2027-01-02t12:00:00z",
        "2027-01-02 12:00:00Z",
        "2027-01-02T12:00:00+00:00",
        "2027-01-02T12:00:00+0000",
        "2027-01-02 13:00:00+01",
        "2027-01-02T06:30:00.000000999-05:30",
        " 2027-01-02T12:00:00.000Z\r",
    ];
    for text in spellings {
        assert_eq!(text.parse(), Ok(NOON), "{text}");
        assert_eq!(Time::parse_in(text, "Asia/Tokyo"), Ok(NOON), "{text}");
    }
}

#[test]
fn a_time_reads_back_as_it_was_written() {
    for micros in [0, 1, -1, 1_798_891_200_250_000, -62_135_596_800_000_000] {
        let time = Time::from_micros(micros);
        assert_eq!(time.rfc3339().to_string().parse(), Ok(time));
    }
    assert_eq!(NOON.rfc3339().to_string(), "2027-01-02T12:00:00Z");
    assert_eq!("1969-12-31T23:59:59.9999995Z".parse(), Ok(Time::from_micros(-1)));
}

#[test]
fn nothing_is_guessed() {
    let refusal = |result: Result<Time, _>| {
        format!("{}", result.map_err(Box::<dyn std::error::Error>::from).unwrap_err())
    };
    assert!(refusal("2027-01-02 12:00:00".parse()).contains("must give its zone"));
    assert!(refusal("01/02/2027".parse()).contains("expected RFC 3339"));
    assert!(refusal("1798891200".parse()).contains("\"1798891200\""));
    assert!(refusal(Time::parse_in("2027-01-02 12:00:00", "Europe/Berlim")).contains("Berlim"));
    // Berlin's clocks skip the first of these, and show the second twice.
    for text in ["2027-03-28 02:30:00", "2027-10-31 02:30:00"] {
        assert!(refusal(Time::parse_in(text, "Europe/Berlin")).contains("ambiguous"), "{text}");
    }
}
