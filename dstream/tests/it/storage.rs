use std::io::{self, ErrorKind};

use microbeat_dstream::{DirStorage, Storage};

/// Has only the methods without a default.
struct Minimal(DirStorage);

impl Storage for Minimal {
    fn locate(&self, name: &str) -> String {
        self.0.locate(name)
    }
    fn list(&self) -> io::Result<Vec<String>> {
        self.0.list()
    }
    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        self.0.read(name)
    }
    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.0.create(name, content)
    }
    fn delete(&self, name: &str) -> io::Result<()> {
        self.0.delete(name)
    }
}

#[test]
fn a_range_is_read_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let directory = DirStorage::new(dir.path());
    let minimal = Minimal(DirStorage::new(dir.path()));
    directory.create("file", b"abcdef").unwrap();
    for storage in [&directory as &dyn Storage, &minimal] {
        assert_eq!(storage.read_range("file", 2..6).unwrap(), b"cdef");
        assert_eq!(storage.read_range("file", 6..6).unwrap(), b"");
        let past_the_end = storage.read_range("file", 2..u64::MAX).unwrap_err();
        assert_eq!(past_the_end.kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn only_the_holder_of_the_lock_clears_away_unfinished_files() {
    let dir = tempfile::tempdir().unwrap();
    let live_job = DirStorage::new(dir.path()).try_lock().unwrap();
    let unfinished = dir.path().join(".partial-live");
    std::fs::write(&unfinished, "being written").unwrap();

    let second = DirStorage::new(dir.path());
    assert!(second.try_lock().unwrap().is_none());
    second.create("other", b"").unwrap();
    assert!(unfinished.exists());

    drop(live_job);
    assert!(second.try_lock().unwrap().is_some());
    assert!(!unfinished.exists());
}
