//! Small files that must survive a crash whole: credentials, settings and the agent's state.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// An I/O error that names its action and its file.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    pub action: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl FileError {
    /// Returns a function for `map_err`.
    pub fn of(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        let path = path.to_owned();
        move |cause| Self { action, path, cause }
    }
}

/// Replaces `path` at once with a file that only its owner can read, and syncs it.
pub fn write_private(path: &Path, contents: &[u8]) -> Result<(), FileError> {
    write(path, contents, 0o600)
}

/// Replaces `path` at once, and syncs it. It is for a folder of Hostler's own. The draft has a fixed name, so that
/// crashes cannot fill the folder with drafts.
pub fn write(path: &Path, contents: &[u8], mode: u32) -> Result<(), FileError> {
    let name = path.with_added_extension("new");
    // A draft left by a crash could have a wider mode.
    ignore_missing(fs::remove_file(&name)).map_err(FileError::of("write", path))?;
    let mut draft = tempfile::Builder::new();
    draft.prefix(name.file_name().unwrap_or_default()).rand_bytes(0);
    replace(&mut draft, path, contents, mode)
}

/// As [`write`], for a folder of the user's own, where any fixed name could be one of the user's files.
pub fn write_for_user(path: &Path, contents: &[u8], mode: u32) -> Result<(), FileError> {
    replace(tempfile::Builder::new().prefix(".hostler-"), path, contents, mode)
}

fn replace(
    draft: &mut tempfile::Builder<'_, '_>,
    path: &Path,
    contents: &[u8],
    mode: u32,
) -> Result<(), FileError> {
    let mut attempt = || {
        let mut draft = draft.permissions(fs::Permissions::from_mode(mode)).tempfile_in(folder_of(path))?;
        draft.as_file_mut().write_all(contents)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    attempt().map_err(FileError::of("write", path))
}

/// The folder that a file is in, also when its path names none.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

/// Opens a file to write or to lock, which only its owner can read if it is new.
pub fn private_file(path: &Path, may_exist: bool) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).create_new(!may_exist).truncate(false).mode(0o600).open(path)
}

/// Reads a text file; `None` means that it does not exist.
pub fn read(path: &Path) -> Result<Option<String>, FileError> {
    ignore_missing(fs::read_to_string(path)).map_err(FileError::of("read", path))
}

/// Reads a TOML file; `None` means that it does not exist.
pub fn read_toml<T: serde::de::DeserializeOwned>(path: &Path) -> Result<Option<T>, FileError> {
    let Some(text) = read(path)? else { return Ok(None) };
    let text = text.trim_start_matches('\u{feff}');
    toml::from_str(text).map(Some).map_err(|error| {
        // The error's own text quotes the line, which may hold a key.
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let message = format!("line {line}, column {column}: {}", error.message());
        FileError::of("read", path)(io::Error::new(io::ErrorKind::InvalidData, message))
    })
}

pub fn write_toml<T: serde::Serialize>(path: &Path, value: &T, mode: u32) -> Result<(), FileError> {
    let text = toml::to_string_pretty(value)
        .map_err(|error| FileError::of("write", path)(io::Error::other(error)))?;
    write(path, text.as_bytes(), mode)
}

pub fn ignore_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Makes a folder that only its owner can enter. Its parents get the usual mode, since disks live beside it.
pub fn private_folder(path: &Path) -> Result<(), FileError> {
    let make = |path: &Path, mode| fs::DirBuilder::new().recursive(true).mode(mode).create(path);
    path.parent()
        .map_or(Ok(()), |parent| make(parent, 0o755))
        .and_then(|()| make(path, 0o700))
        .map_err(FileError::of("create", path))
}

/// Makes this process the only user of a state folder, until the file is dropped.
pub fn lock_folder(folder: &Path) -> Result<File, FileError> {
    private_folder(folder)?;
    let file = File::create(folder.join("lock")).map_err(FileError::of("lock", folder))?;
    file.try_lock().map(|()| file).map_err(|error| {
        FileError::of("lock", folder)(match error {
            TryLockError::WouldBlock => {
                io::Error::new(io::ErrorKind::WouldBlock, "another process is using it")
            }
            TryLockError::Error(error) => error,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_file_stays_private_over_a_leftover_draft() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        fs::write(folder.path().join("key.new"), "old").unwrap();
        write_private(&path, b"secret").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(read(&path).unwrap().as_deref(), Some("secret"));
    }

    #[test]
    fn a_toml_error_gives_its_position_but_not_its_line() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("client.toml");
        fs::write(&path, "a = 1\nkey = \"hunter2\n").unwrap();
        let message = read_toml::<toml::Table>(&path).unwrap_err().to_string();
        assert!(message.contains("line 2"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }

    #[test]
    fn a_state_folder_has_one_user() {
        let folder = tempfile::tempdir().unwrap();
        let _held = lock_folder(folder.path()).unwrap();
        assert!(lock_folder(folder.path()).unwrap_err().to_string().contains("another process"));
    }
}
