use microbeat_dstream::Time;
use microbeat_formats::{TextLine, write_text_line};

fn line(record: impl TextLine) -> String {
    let mut out = Vec::new();
    write_text_line(&record, &mut out);
    String::from_utf8(out).unwrap()
}

#[test]
fn a_string_alone_has_only_its_line_breaks_escaped() {
    assert_eq!(line("a\tb\\c\r\n"), "a\tb\\c\\r\\n");
}

#[test]
fn a_field_has_tabs_and_backslashes_escaped_too() {
    assert_eq!(line(("a\tb\\c\r\n", '\t')), "a\\tb\\\\c\\r\\n\t\\t");
}

#[test]
fn nested_values_are_flat_fields() {
    let record = (None::<u8>, vec![-1, 2], (true, Some(0.5)), Time::from_millis(7), "");
    assert_eq!(line(record), "\t-1\t2\ttrue\t0.5\t7\t");
}
