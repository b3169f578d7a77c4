use microbeat::prelude::*;

use crate::*;

#[test]
fn batches_appear_whole_in_sparks_layout_and_empty_ones_not_at_all() {
    let (out, job) = (tempfile::tempdir().unwrap(), job(2));
    let records = job.queue_stream(vec![
        vec![("a\tb\\\n".to_owned(), (1, None)), ("c".into(), (-2, Some(0.5)))],
        vec![],
    ]);
    records.save_as_text_files(out.path().join("new/fields"));
    records.map(|(text, _)| text).save_as_text_files(out.path().join("new/lines"));
    records.save_as_json_lines(out.path().join("new/json"));
    let dir = out.path().join("new");
    job.start().unwrap();
    assert_eq!(saved(&dir), []);
    job.advance(2).unwrap();
    job.stop_gracefully().unwrap();
    assert_eq!(names(&dir), ["fields-1000", "json-1000", "lines-1000"]);
    assert_eq!(names(&dir.join("fields-1000")), ["_SUCCESS", "part-00000", "part-00001"]);
    let expected = [
        ["a\\tb\\\\\\n\t1\t", "c\t-2\t0.5"],
        [r#"["a\tb\\\n",[1,null]]"#, r#"["c",[-2,0.5]]"#],
        ["a\tb\\\\n", "c"],
    ];
    assert_eq!(saved(&dir).into_iter().map(|(_, lines)| lines).collect::<Vec<_>>(), expected);
}

#[test]
fn nothing_is_overwritten_and_a_bad_prefix_fails_the_start() {
    let (out, job) = (tempfile::tempdir().unwrap(), job(1));
    job.queue_stream(vec![vec![1]]).save_as_text_files(out.path().join("n"));
    job.start().unwrap();
    std::fs::write(out.path().join("n-1000"), "theirs").unwrap();
    assert_says(job.advance(1).unwrap_err(), &["n-1000", "exists already"]);
    assert_eq!(names(out.path()), ["n-1000"]);

    let job = crate::job(1);
    job.queue_stream(vec![vec![1]]).save_as_text_files(out.path().join("n-1000/n"));
    assert_says(job.start().unwrap_err(), &["cannot write in", "n-1000"]);
}
