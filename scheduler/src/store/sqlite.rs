//! The default store: one SQLite file, in WAL mode with full sync.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};

use super::{Batch, FORMAT, Snapshot, Store, StoreError};

/// "HSTL", in the file's header.
const APPLICATION_ID: u32 = 0x4853_544c;

pub struct Sqlite(Connection);

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            _ => Self::Io(error.to_string()),
        }
    }
}

impl Sqlite {
    /// Opens the store, or makes an empty one where there is no file.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        // It holds the authority's key. SQLite gives its journal the same mode.
        let created = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        drop(created.map_err(|error| StoreError::Io(format!("cannot open {}: {error}", path.display())))?);
        let connection = Connection::open(path)?;
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, u32>(0));
        let (application, format) = (number("PRAGMA application_id")?, number("PRAGMA user_version")?);
        let empty = application == 0 && number("SELECT count(*) FROM sqlite_schema")? == 0;
        if !empty && application != APPLICATION_ID {
            return Err(StoreError::Damaged("it is another program's database".to_owned()));
        }
        if format > FORMAT {
            return Err(StoreError::TooNew(format));
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")?;
        if empty {
            connection.execute_batch(&format!(
                "BEGIN;
                 CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT;
                 CREATE TABLE revision (number INTEGER NOT NULL) STRICT;
                 INSERT INTO revision VALUES (0);
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {FORMAT};
                 COMMIT;"
            ))?;
        }
        Ok(Self(connection))
    }
}

fn revision(connection: &Connection) -> rusqlite::Result<u64> {
    let mut select = connection.prepare_cached("SELECT number FROM revision")?;
    select.query_row([], |row| row.get(0)).map(i64::cast_unsigned)
}

impl Store for Sqlite {
    fn load(&mut self) -> Result<Snapshot, StoreError> {
        let transaction = self.0.transaction()?;
        let mut select = transaction.prepare("SELECT key, value FROM records")?;
        let records =
            select.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<_, _>>()?;
        Ok(Snapshot { revision: revision(&transaction)?, records })
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = revision(&transaction)?;
        if found != batch.base {
            return Err(StoreError::Conflict { expected: batch.base, found });
        }
        for (key, value) in &batch.writes {
            match value {
                Some(value) => transaction
                    .prepare_cached(
                        "INSERT INTO records VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET value = ?2",
                    )?
                    .execute(params![key, value])?,
                None => transaction.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key])?,
            };
        }
        transaction
            .prepare_cached("UPDATE revision SET number = ?1")?
            .execute([batch.revision.cast_signed()])?;
        Ok(transaction.commit()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(base: u64, writes: &[(&str, Option<&str>)]) -> Batch {
        let writes = writes.iter().map(|(key, value)| (key.to_string(), value.map(String::from))).collect();
        Batch { base, revision: base + 1, writes }
    }

    #[test]
    fn what_was_committed_is_there_after_reopening() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let mut store = Sqlite::open(&path).unwrap();
        store.commit(&batch(0, &[("a", Some("1")), ("b", Some("2"))])).unwrap();
        store.commit(&batch(1, &[("a", None), ("b", Some("3"))])).unwrap();
        drop(store);
        let expected = Snapshot { revision: 2, records: vec![("b".into(), "3".into())] };
        assert_eq!(Sqlite::open(&path).unwrap().load().unwrap(), expected);
    }

    #[test]
    fn a_batch_on_another_revision_writes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = Sqlite::open(&folder.path().join("store.db")).unwrap();
        assert!(matches!(store.commit(&batch(5, &[("a", Some("1"))])), Err(StoreError::Conflict { .. })));
        assert_eq!(store.load().unwrap(), Snapshot::default());
    }

    #[test]
    fn a_newer_foreign_or_damaged_file_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let [newer, foreign, damaged] = ["newer", "foreign", "damaged"].map(|name| folder.path().join(name));
        Sqlite::open(&newer).unwrap().0.execute_batch("PRAGMA user_version = 99").unwrap();
        Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE t (a)").unwrap();
        std::fs::write(&damaged, "not a database, though long enough to be read as one".repeat(9)).unwrap();
        for (path, cause) in [(newer, "format 99"), (foreign, "another program"), (damaged, "damaged")] {
            let before = std::fs::read(&path).unwrap();
            let error = Sqlite::open(&path).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
            assert_eq!(std::fs::read(&path).unwrap(), before);
        }
    }
}
