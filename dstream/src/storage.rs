//! Where a checkpoint's files are kept.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// A flat set of files that are written once. An object store can be one.
///
/// ```
/// use microbeat_dstream::{DirStorage, Storage};
///
/// let dir = tempfile::tempdir()?;
/// let storage = DirStorage::new(dir.path());
/// storage.create("greeting", b"hello, world")?;
/// assert_eq!(storage.read_range("greeting", 7..12)?, b"world");
/// assert!(storage.create("greeting", b"again").is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
pub trait Storage: Send + Sync + 'static {
    /// Where the file `name` is, for messages. The empty name stands for the whole.
    fn locate(&self, name: &str) -> String;

    /// The local directory that has the files, if one does. The job's sources pass over them there.
    fn local_dir(&self) -> Option<&Path> {
        None
    }

    /// The names of all files, in any order. Foreign names are ignored.
    fn list(&self) -> io::Result<Vec<String>>;

    /// The whole of a file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// The bytes of a file in `range`, or [`io::ErrorKind::UnexpectedEof`] if the file ends sooner.
    /// The default reads the whole file, so override it if the storage can do better.
    fn read_range(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        read_range(io::Cursor::new(self.read(name)?), range)
    }

    /// Writes a new file and makes it durable, or fails with [`io::ErrorKind::AlreadyExists`]. A
    /// failure or a crash may leave no file, the whole of it, or a beginning of it.
    fn create(&self, name: &str, content: &[u8]) -> io::Result<()>;

    /// Removes a file. After a crash it may be back, unless a later `create` succeeded.
    fn delete(&self, name: &str) -> io::Result<()>;

    /// Keeps other jobs out until the guard is dropped or the process dies, or gives `None` if one
    /// is in. Without a lock, a second job deposes the first at its next write.
    fn try_lock(&self) -> io::Result<Option<Box<dyn Send>>> {
        Ok(Some(Box::new(())))
    }
}

fn read_range(mut file: impl Read + Seek, range: Range<u64>) -> io::Result<Vec<u8>> {
    // Checked first, so that a range from a damaged file allocates nothing.
    if range.end > file.seek(SeekFrom::End(0))? {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut bytes = vec![0; range.end.saturating_sub(range.start) as usize];
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// [`Storage`] in a directory, which is made if it is missing.
#[derive(Debug)]
pub struct DirStorage {
    dir: PathBuf,
}

/// Begins the name of a file that is not yet whole.
const PARTIAL: &str = ".partial-";

impl DirStorage {
    /// Does not touch `dir` yet.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into() }
    }

    /// Makes the entries of the directory `dir` survive a loss of power.
    pub fn sync_dir(dir: &Path) -> io::Result<()> {
        let dir = if dir.as_os_str().is_empty() { Path::new(".") } else { dir };
        File::open(dir)?.sync_all()
    }

    /// Makes `dir` and any missing parents, durably.
    pub fn create_dir(dir: &Path) -> io::Result<()> {
        let missing: Vec<_> = dir
            .ancestors()
            .take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists())
            .collect();
        fs::create_dir_all(dir)?;
        for parent in missing.into_iter().filter_map(Path::parent) {
            Self::sync_dir(parent)?;
        }
        Ok(())
    }

    /// Removes the unfinished files of an earlier crash. One that cannot go only takes up room.
    fn sweep(&self) {
        for name in self.list().unwrap_or_default() {
            if name.starts_with(PARTIAL) {
                let _ = self.delete(&name);
            }
        }
    }
}

impl Storage for DirStorage {
    fn locate(&self, name: &str) -> String {
        if name.is_empty() { self.dir.clone() } else { self.dir.join(name) }.display().to_string()
    }

    fn local_dir(&self) -> Option<&Path> {
        Some(&self.dir)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect(),
        }
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.dir.join(name))
    }

    fn read_range(&self, name: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
        read_range(File::open(self.dir.join(name))?, range)
    }

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let mut file = tempfile::Builder::new()
            .prefix(PARTIAL)
            .make_in(&self.dir, |path| File::create_new(path))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(self.dir.join(name))?;
        Self::sync_dir(&self.dir)
    }

    fn delete(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.dir.join(name))
    }

    fn try_lock(&self) -> io::Result<Option<Box<dyn Send>>> {
        Self::create_dir(&self.dir)?;
        let file = File::options().create(true).append(true).open(self.dir.join("lock"))?;
        match file.try_lock() {
            Ok(()) => {
                // Only the lock's holder knows that no other job is writing those files.
                self.sweep();
                Ok(Some(Box::new(file)))
            }
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }
}
