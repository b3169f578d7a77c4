//! Files in a whole job. `microbeat-files` tests the source and the sink alone.

use microbeat::prelude::*;
use microbeat::testing::TestJob;
use microbeat_rig::files::{append, gzip};

use crate::*;

#[test]
fn a_job_that_drains_saves_all_of_its_files_and_ends() {
    let input = tempfile::tempdir().unwrap();
    append(input.path().join("a"), "one\nunended");
    append(input.path().join("b.gz"), gzip("packed\n"));
    let out = tempfile::tempdir().unwrap();

    let job = TestJob::new(conf(2).drain(true), HOUR).unwrap();
    let lines = job.text_file_stream(input.path());
    lines.save_as_json_lines(out.path().join("json"));
    lines.save_as_text_files(out.path().join("text"));
    job.start().unwrap();
    job.await_termination().unwrap();

    assert_eq!(names(out.path()), ["json-3600000", "text-3600000"]);
    let batches = saved(out.path());
    assert_eq!(batches[0].1, [r#""one""#, r#""packed""#, r#""unended""#]);
    assert_eq!(batches[1].1, ["one", "packed", "unended"]);
}

#[test]
fn a_bad_record_in_a_file_stops_the_job_with_its_batch_unseen() {
    let input = tempfile::tempdir().unwrap();
    append(input.path().join("a"), "abcd");
    let job = TestJob::new(conf(2).drain(true), HOUR).unwrap();
    let records = job.capture(&job.binary_records_stream(input.path(), 3));
    let outcome = job.start().and_then(|()| job.await_termination());
    let source = format!("file_stream at {}", file!());
    assert_says(outcome.unwrap_err(), &[&source, "record 2 of", "only 1 of its 3 bytes"]);
    assert!(records.take_records().concat().is_empty());
}

#[test]
fn records_carry_their_path_and_keep_it_in_a_replay_after_a_rotation() {
    let input = tempfile::tempdir().unwrap();
    let checkpoint = tempfile::tempdir().unwrap();
    let path = |name| Text::from(input.path().join(name).to_str().unwrap());
    append(&*path("a.log"), "1\nbad\n".to_owned() + &"2\n".repeat(5000));
    append(&*path("b.gz"), gzip("3\n"));
    let mut expected = vec![(path("a.log"), 1)];
    expected.extend(vec![(path("a.log"), 2); 5000]);
    expected.push((path("b.gz"), 3));

    for crashes in [true, false] {
        let job = resumed(conf(2).on_bad_record(OnBadRecord::Skip), 0, checkpoint.path());
        let events = events(&job);
        let records = job.input(Files::new(input.path(), Format::<u64>::json()).with_paths());
        let captured = job.capture(&records);
        records.foreach_batch(move |_, _| if crashes { Err("crash".into()) } else { Ok(()) });
        assert_eq!(run_batches(&job, 1).is_err(), crashes);
        assert_eq!(captured.take_records().concat(), expected);
        if crashes {
            assert_says(notices(&events), &["line 2 of", "a.log"]);
            std::fs::rename(&*path("a.log"), &*path("a.log.1")).unwrap();
        }
    }
}
