//! A listed file that has no cursor yet, and how its content compares with that of others.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use microbeat_formats::Framing;

use crate::compression::{Compression, Decoder};
use crate::file_id::Inode;
use crate::fingerprint::{Fingerprint, HEAD_BYTES, Head, first_bytes};
use crate::hole::skip_zeros;
use crate::io::{is_system_error, none_if};
use crate::listing::ListedFile;

pub(crate) struct Stranger {
    pub(crate) file: Arc<File>,
    pub(crate) size: u64,
    compression: Option<Compression>,
    /// The first bytes of the file, and of its content if it is compressed.
    head: Vec<u8>,
    content_head: Vec<u8>,
}

/// How a stranger compares with what was read of an earlier file.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Likeness {
    /// It begins with all of that.
    Continues,
    /// Its content does, once it is decompressed.
    ContinuesCompressed,
    /// It has less, and agrees as far as can be told.
    Shorter,
    Differs,
}

impl Stranger {
    /// Gives `None` if the file has moved since it was listed.
    pub(crate) fn open(
        root: &Path,
        listed: &ListedFile,
        framing: Framing,
    ) -> io::Result<Option<Self>> {
        let Some(file) = open_inode(&root.join(&listed.name), listed.stat.inode)? else {
            return Ok(None);
        };
        let compression = Compression::of(&file, &listed.name, framing)?;
        let size = file.metadata()?.len();
        let mut content_head = Vec::new();
        if let Some(compression) = compression {
            let mut content = BufReader::new(Decoder::new(compression, file.clone(), size));
            let read = skip_zeros(&mut content)
                .and_then(|()| content.take(HEAD_BYTES).read_to_end(&mut content_head));
            // It may be unfinished, and then what there is must do.
            if let Err(error) = read
                && is_system_error(&error)
            {
                return Err(error);
            }
        }
        Ok(Some(Self { size, compression, head: first_bytes(&file, size)?, content_head, file }))
    }

    pub(crate) fn has_content(&self) -> bool {
        let head = if self.compression.is_some() { &self.content_head } else { &self.head };
        !head.is_empty()
    }

    pub(crate) fn is_archive_cut_short(&self) -> bool {
        let Some(compression) = self.compression else { return false };
        let mut content = Decoder::new(compression, self.file.clone(), self.size);
        io::copy(&mut content, &mut io::sink())
            .is_err_and(|error| error.kind() == ErrorKind::UnexpectedEof)
    }

    pub(crate) fn compare(&self, read: Fingerprint, head: &Head) -> io::Result<Likeness> {
        if read.matches(&self.file)? {
            return Ok(Likeness::Continues);
        }
        if let Some(compression) = self.compression
            && head.agrees_with(&self.content_head)
        {
            let content = Decoder::new(compression, self.file.clone(), self.size);
            return match Fingerprint::of_stream(content, read.covered) {
                Ok(own) if own == read => Ok(Likeness::ContinuesCompressed),
                Ok(_) => Ok(Likeness::Differs),
                Err(error) if is_system_error(&error) => Err(error),
                Err(_) => Ok(Likeness::Shorter),
            };
        }
        let is_shorter = self.size < read.covered && head.agrees_with(&self.head);
        Ok(if is_shorter { Likeness::Shorter } else { Likeness::Differs })
    }

    /// Whether it may be a copy of `original`, whole or in part.
    pub(crate) fn may_copy(&self, original: &File) -> io::Result<bool> {
        let own = none_if(ErrorKind::UnexpectedEof, Fingerprint::of(&self.file, self.size))?;
        if own.map_or(Ok(true), |own| own.matches(original))? {
            return Ok(true);
        }
        if self.compression.is_none() {
            return Ok(false);
        }
        let theirs = first_bytes(original, original.metadata()?.len())?;
        Ok(theirs.starts_with(&self.content_head))
    }
}

/// Opens `path`, or gives `None` if it does not lead to `inode`.
pub(crate) fn open_inode(path: &Path, inode: Inode) -> io::Result<Option<Arc<File>>> {
    let Some(file) = none_if(ErrorKind::NotFound, File::open(path))? else { return Ok(None) };
    let is_same = Inode::of(&file.metadata()?).stored() == inode.stored();
    Ok(is_same.then(|| Arc::new(file)))
}
