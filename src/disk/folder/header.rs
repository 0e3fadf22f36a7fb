//! The file that marks a folder as a store's, says how to read it, and carries its lock.
//!
//! ```text
//! | "OFFHEAPF" | version: 4 | is encrypted: 4 | salt: 32 | the seal of no bytes, padded: 28 | checksum: 8 |
//! ```

use std::path::{Path, PathBuf};
use std::sync::Arc;

use twox_hash::XxHash3_64;

use crate::disk::format::{EncryptionKey, Nonces, Seal, random};
use crate::disk::os::{Access, DiskFile, Io, IoFailure};
use crate::disk::regions::Home;
use crate::row::layout::{read_u32, read_u64};

const NAME: &str = "offheap.folder";
const MAGIC: [u8; 8] = *b"OFFHEAPF";
const VERSION: u32 = 1;
const SALT_AT: usize = 16;
const KEY_CHECK_AT: usize = 48;
const CHECKSUM_AT: usize = 76;
const LEN: usize = 84;
const KEY_CHECK_PLACE: [u64; 4] = [u64::MAX; 4];

/// Why a persistent folder was not opened. Nothing in it has been changed.
pub(crate) enum OpenError {
    Io(IoFailure),
    InUse,
    WrongKey(&'static str),
    Unusable(String),
}

impl From<IoFailure> for OpenError {
    fn from(failure: IoFailure) -> Self {
        Self::Io(failure)
    }
}

pub(in crate::disk) struct Header {
    /// It is locked.
    pub(in crate::disk) file: DiskFile,
    pub(in crate::disk) seal: Arc<Seal>,
    /// The start of the paths of the folder's other files. It is random, so no stranger's file has such a name.
    pub(in crate::disk) stem: PathBuf,
    /// For a new folder, the bytes to write once its index exists.
    unwritten: Option<Vec<u8>>,
}

impl Header {
    /// Also returns the paths of all files in the folder.
    pub(in crate::disk) fn open(
        io: &Arc<dyn Io>,
        folder: &Path,
        key: Option<&EncryptionKey>,
    ) -> Result<(Self, Vec<PathBuf>), OpenError> {
        io.create_directory(folder)?;
        let list = || Ok::<Vec<_>, IoFailure>(io.list(folder)?.iter().map(|entry| entry.path()).collect());
        let (path, paths) = (folder.join(NAME), list()?);
        let damaged = || unusable("is missing or damaged; delete the folder's files to start again");
        if !paths.contains(&path) && paths.iter().any(|path| is_region(path)) {
            return Err(damaged());
        }
        let file = DiskFile::open(io, path, Access::Create)?;
        if !file.try_lock()? {
            return Err(OpenError::InUse);
        }
        let (paths, mut bytes) = (list()?, vec![0; (file.len()? as usize).min(LEN + 1)]);
        file.read(&mut bytes, 0)?;
        let is_ours = bytes.iter().zip(MAGIC).all(|(&byte, magic)| byte == magic);
        let has_other_version = is_ours && bytes.len() >= 12 && read_u32(&bytes, 8) != VERSION as usize;
        // A crash while the folder was being made can leave the header short, or all zeros.
        let is_unfinished = is_ours && bytes.len() < LEN || bytes.len() <= LEN && bytes.iter().all(|&byte| byte == 0);
        let (salt, unwritten) = match () {
            () if has_other_version => {
                let version = read_u32(&bytes, 8);
                return Err(unusable(&format!("has format version {version}, and this release reads {VERSION}")));
            }
            () if is_unfinished && !paths.iter().any(|path| is_region(path)) => {
                let salt = random();
                (salt, Some(encode(&salt, key)))
            }
            () if !is_ours && !is_unfinished => return Err(unusable("is not an offheap header")),
            () if bytes.len() != LEN
                || XxHash3_64::oneshot(&bytes[..CHECKSUM_AT]) != read_u64(&bytes, CHECKSUM_AT) as u64 =>
            {
                return Err(damaged());
            }
            () => (check_key(&mut bytes, key)?, None),
        };
        let stem = folder.join(format!("offheap-{:016x}", read_u64(&salt, 0)));
        let mut seal = Seal::new(&salt, key);
        seal.has_checksums = io.has_checksums();
        Ok((Self { file, seal: Arc::new(seal), stem, unwritten }, paths))
    }

    pub(in crate::disk) fn is_new(&self) -> bool {
        self.unwritten.is_some()
    }

    /// Finishes a new folder.
    pub(in crate::disk) fn write(&mut self, io: &Arc<dyn Io>, folder: &Path) -> Result<(), IoFailure> {
        let Some(bytes) = self.unwritten.take() else { return Ok(()) };
        self.file.write(&bytes, 0)?;
        self.file.sync()?;
        io.sync_directory(folder)?;
        // The folder itself may be new. Its parent need not be readable, and then is left to the file system.
        folder.parent().into_iter().for_each(|parent| _ = io.sync_directory(parent));
        Ok(())
    }
}

fn unusable(fault: &str) -> OpenError {
    OpenError::Unusable(format!("its file {NAME} {fault}"))
}

fn is_region(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix("offheap-")?.split_once('.'));
    name.is_some_and(|(id, rest)| id.len() == 16 && rest.ends_with(Home::EXTENSION))
}

fn encode(salt: &[u8; 32], key: Option<&EncryptionKey>) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &u32::from(key.is_some()).to_le_bytes(), salt].concat();
    Seal::new(salt, key).close(KEY_CHECK_PLACE, &mut Nonces::default(), &mut bytes, KEY_CHECK_AT);
    bytes.resize(CHECKSUM_AT, 0);
    bytes.extend(XxHash3_64::oneshot(&bytes).to_le_bytes());
    bytes
}

/// Returns the salt.
fn check_key(header: &mut [u8], key: Option<&EncryptionKey>) -> Result<[u8; 32], OpenError> {
    let salt = *header[SALT_AT..].first_chunk().expect("the header is whole");
    let seal = Seal::new(&salt, key);
    match (read_u32(header, 12) != 0, key) {
        (true, None) => Err(OpenError::WrongKey("it is encrypted, and no key was given")),
        (false, Some(_)) => Err(OpenError::WrongKey("it is not encrypted, and a key was given")),
        _ if seal.open(KEY_CHECK_PLACE, &mut header[KEY_CHECK_AT..][..seal.len()]).is_some() => Ok(salt),
        _ => Err(OpenError::WrongKey("it is encrypted under another key")),
    }
}
