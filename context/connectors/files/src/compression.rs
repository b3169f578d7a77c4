//! The formats of compressed files. Each is a series of *members* with checksums of their own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bzip2::bufread::BzDecoder;
use flate2::bufread::GzDecoder;
use lzma_rust2::XzReader;
use microbeat_formats::Framing;
use parking_lot::Mutex;
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use crate::hole::skip_zeros;

const READ_BUFFER_BYTES: usize = 32 << 10;
/// A header cannot ask for more memory than this. It is enough for `xz -9` and `zstd --long=29`.
const MAX_WINDOW_BYTES: u32 = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Compression {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
}

impl Compression {
    pub(crate) fn of_name(name: &Path) -> Option<Self> {
        match name.extension()?.to_ascii_lowercase().as_encoded_bytes() {
            b"gz" => Some(Self::Gzip),
            b"zst" | b"zstd" => Some(Self::Zstd),
            b"bz2" => Some(Self::Bzip2),
            b"xz" => Some(Self::Xz),
            _ => None,
        }
    }

    /// A download may have a name such as `a.gz.part`, so lines go by their first bytes too. Binary
    /// records could begin with anything.
    pub(crate) fn of(file: &File, name: &Path, framing: Framing) -> io::Result<Option<Self>> {
        let by_name = Self::of_name(name);
        if by_name.is_some() || matches!(framing, Framing::Fixed(_)) {
            return Ok(by_name);
        }
        let mut magic = [0; 10];
        let length = file.read_at(&mut magic, 0)?;
        Ok(match magic[..length] {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y'] => Some(Self::Bzip2),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            _ => None,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }
}

/// Reads the content of all members. An error is the system's, or else `UnexpectedEof` if the file
/// ends too soon, or `InvalidData`.
pub(crate) struct Decoder {
    compression: Compression,
    /// Absent after an error.
    member: Option<Member>,
    link: Arc<Mutex<Link>>,
    offset: u64,
    sound_length: u64,
}

enum Member {
    NotBegun(Input),
    Gzip(Box<GzDecoder<Input>>),
    Zstd(Box<StreamingDecoder<Input, FrameDecoder>>),
    Bzip2(Box<BzDecoder<Input>>),
    Xz(Box<XzReader<Input>>),
}

type Input = BufReader<FileBytes>;

struct FileBytes {
    link: Arc<Mutex<Link>>,
    offset: u64,
    size: u64,
}

/// Reaches past the libraries, which own their input and wrap its errors each in its own way.
struct Link {
    file: Option<Arc<File>>,
    /// Why the last read gave nothing, if it did.
    failure: Option<io::Error>,
}

impl Read for FileBytes {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let link = &mut *self.link.lock();
        let file = link.file.as_ref().expect("a decoder has its file while it is read");
        let room = (self.size - self.offset).min(bytes.len() as u64) as usize;
        match file.read_at(&mut bytes[..room], self.offset) {
            Ok(length) => {
                link.failure = (length == 0).then(|| ErrorKind::UnexpectedEof.into());
                self.offset += length as u64;
                Ok(length)
            }
            Err(error) => Err(link.failure.insert(error).kind().into()),
        }
    }
}

impl Decoder {
    /// For the first `size` bytes of `file`.
    pub(crate) fn new(compression: Compression, file: Arc<File>, size: u64) -> Self {
        let link = Arc::new(Mutex::new(Link { file: Some(file), failure: None }));
        let bytes = FileBytes { link: link.clone(), offset: 0, size };
        let member = Member::NotBegun(BufReader::with_capacity(READ_BUFFER_BYTES, bytes));
        Self { compression, member: Some(member), link, offset: 0, sound_length: 0 }
    }

    /// How much content it has given.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// How much of that is in members whose checksums were right.
    pub(crate) fn sound_length(&self) -> u64 {
        self.sound_length
    }

    /// Lets a decoder keep its place without keeping its file open.
    pub(crate) fn set_file(&mut self, file: Option<Arc<File>>) {
        self.link.lock().file = file;
    }

    fn read_members(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut member = self.member.take().ok_or(ErrorKind::InvalidData)?;
            let length = match &mut member {
                Member::NotBegun(input) => {
                    if !skip_padding(input, self.compression)? {
                        self.member = Some(member);
                        return Ok(0);
                    }
                    0
                }
                Member::Gzip(decoder) => decoder.read(bytes)?,
                Member::Zstd(decoder) => decoder.read(bytes)?,
                Member::Bzip2(decoder) => decoder.read(bytes)?,
                Member::Xz(decoder) => decoder.read(bytes)?,
            };
            if length > 0 {
                self.member = Some(member);
                self.offset += length as u64;
                return Ok(length);
            }
            self.member = Some(member.next(self.compression)?);
            self.sound_length = self.offset;
        }
    }
}

impl Read for Decoder {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.read_members(bytes).map_err(|error| match self.link.lock().failure.take() {
            Some(failure) => failure,
            None => io::Error::new(ErrorKind::InvalidData, error),
        })
    }
}

impl Member {
    /// Begins the member, or ends it once it has given all its content.
    fn next(self, compression: Compression) -> io::Result<Self> {
        Ok(match self {
            Self::NotBegun(input) => match compression {
                Compression::Gzip => Self::Gzip(Box::new(GzDecoder::new(input))),
                Compression::Bzip2 => Self::Bzip2(Box::new(BzDecoder::new(input))),
                Compression::Xz => Self::Xz(Box::new(XzReader::new_mem_limit(
                    input,
                    false,
                    MAX_WINDOW_BYTES >> 10,
                ))),
                Compression::Zstd => {
                    let window = MAX_WINDOW_BYTES.into();
                    let decoder = StreamingDecoder::new_with_max_window_size(input, window);
                    Self::Zstd(Box::new(decoder.map_err(io::Error::other)?))
                }
            },
            Self::Gzip(decoder) => Self::NotBegun(decoder.into_inner()),
            Self::Bzip2(decoder) => Self::NotBegun(decoder.into_inner()),
            Self::Xz(decoder) => Self::NotBegun(decoder.into_inner()),
            // Unlike the others, this library leaves the comparison to its caller.
            Self::Zstd(decoder) => {
                let (input, frame) = decoder.into_parts();
                let stored = frame.get_checksum_from_data();
                if stored.is_some() && stored != frame.get_calculated_checksum() {
                    return Err(io::Error::other("the checksum does not match"));
                }
                Self::NotBegun(input)
            }
        })
    }
}

/// Passes over zeros, and over zstd's frames of metadata. Says whether a member follows.
fn skip_padding(input: &mut Input, compression: Compression) -> io::Result<bool> {
    loop {
        skip_zeros(input)?;
        match input.fill_buf()?.first() {
            None => return Ok(false),
            Some(0x50..=0x5f) if compression == Compression::Zstd => {
                let mut header = [0; 8];
                input.read_exact(&mut header)?;
                let [_, 0x2a, 0x4d, 0x18, length @ ..] = header else {
                    return Err(io::Error::other("invalid zstd header"));
                };
                let length = u32::from_le_bytes(length).into();
                if io::copy(&mut input.by_ref().take(length), &mut io::sink())? < length {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            Some(_) => return Ok(true),
        }
    }
}
