use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

/// A flat set of files that are written once. An object store can be one.
pub trait Storage: Send + Sync + 'static {
    /// Where the file `name` is, for messages. The empty name stands for the whole.
    fn locate(&self, name: &str) -> String;

    /// The names of all files, in any order. Foreign names are ignored.
    fn list(&self) -> io::Result<Vec<String>>;

    /// The whole of a file.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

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

/// [`Storage`] in a directory, which is made if it is missing.
#[derive(Debug)]
pub struct DirStorage {
    dir: PathBuf,
    swept: Once,
}

/// Begins the name of a file that is not yet whole.
const PARTIAL: &str = ".partial-";

impl DirStorage {
    /// Does not touch `dir` yet.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), swept: Once::new() }
    }

    /// Makes the entries of the directory `dir` survive a loss of power.
    pub fn sync_dir(dir: &Path) -> io::Result<()> {
        let dir = if dir.as_os_str().is_empty() { Path::new(".") } else { dir };
        // Windows cannot open a directory, and journals its entries by itself.
        if cfg!(unix) { File::open(dir)?.sync_all() } else { Ok(()) }
    }

    /// Makes `dir` and any missing parents, durably.
    pub fn create_dir(dir: &Path) -> io::Result<()> {
        let missing: Vec<_> = dir
            .ancestors()
            .take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists())
            .collect();
        fs::create_dir_all(dir)?;
        missing.into_iter().filter_map(Path::parent).try_for_each(Self::sync_dir)
    }
}

impl Storage for DirStorage {
    fn locate(&self, name: &str) -> String {
        if name.is_empty() { self.dir.clone() } else { self.dir.join(name) }.display().to_string()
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

    fn create(&self, name: &str, content: &[u8]) -> io::Result<()> {
        self.swept.call_once(|| {
            // What an earlier crash left behind. If it cannot go, it only takes up room.
            let names = self.list().unwrap_or_default();
            names
                .iter()
                .filter(|name| name.starts_with(PARTIAL))
                .for_each(|name| drop(self.delete(name)));
        });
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
            Ok(()) => Ok(Some(Box::new(file))),
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            Err(fs::TryLockError::Error(error)) => Err(error),
        }
    }
}
