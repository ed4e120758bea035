//! The default store: one SQLite file, in WAL mode with full sync.
//!
//! Keys are random, so an index on them would cost a page for each new record in a batch. Records are appended instead,
//! and each key's row is kept in memory. The revision check proves that nothing else has moved one.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use foldhash::HashMap;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};

use super::{Batch, FORMAT, KeyDigest, Snapshot, Store, StoreError, digest};

/// "HSTL", in the file's header.
const APPLICATION_ID: u32 = 0x4853_544c;

pub struct Sqlite {
    connection: Connection,
    rows: HashMap<KeyDigest, i64>,
    /// The revision at which `rows` holds.
    revision: u64,
}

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
        let application = number("PRAGMA application_id")?;
        let format = number("PRAGMA user_version")?;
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
                 CREATE TABLE records (number INTEGER PRIMARY KEY, key TEXT NOT NULL, value TEXT NOT NULL) STRICT;
                 CREATE TABLE revision (number INTEGER NOT NULL) STRICT;
                 INSERT INTO revision VALUES (0);
                 PRAGMA application_id = {APPLICATION_ID};
                 PRAGMA user_version = {FORMAT};
                 COMMIT;"
            ))?;
        }
        if format < FORMAT {
            connection.execute_batch(&format!("PRAGMA user_version = {FORMAT}"))?;
        }
        Ok(Self { connection, rows: HashMap::default(), revision: 0 })
    }

    /// Closes it, with nothing left in a journal beside it.
    pub fn into_one_file(self) -> Result<(), StoreError> {
        Ok(self.connection.execute_batch("PRAGMA journal_mode = DELETE")?)
    }
}

fn revision(connection: &Connection) -> rusqlite::Result<u64> {
    let mut select = connection.prepare_cached("SELECT number FROM revision")?;
    select.query_row([], |row| row.get(0)).map(i64::cast_unsigned)
}

impl Store for Sqlite {
    fn load(&mut self) -> Result<Snapshot, StoreError> {
        let transaction = self.connection.transaction()?;
        let mut rows = HashMap::default();
        let mut records = Vec::new();
        let mut select = transaction.prepare("SELECT number, key, value FROM records")?;
        for row in select.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?, row.get(2)?)))? {
            let (number, key, value) = row?;
            if rows.insert(digest(&key), number).is_some() {
                return Err(StoreError::Damaged(format!("it has the record {key} twice")));
            }
            records.push((key, value));
        }
        self.rows = rows;
        self.revision = revision(&transaction)?;
        Ok(Snapshot { revision: self.revision, records })
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let found = revision(&transaction)?;
        if let Some(expected) = [batch.base, self.revision].into_iter().find(|expected| *expected != found) {
            return Err(StoreError::Conflict { expected, found });
        }
        let mut insert = transaction.prepare_cached("INSERT INTO records (key, value) VALUES (?1, ?2)")?;
        let mut update = transaction.prepare_cached("UPDATE records SET value = ?2 WHERE number = ?1")?;
        let mut delete = transaction.prepare_cached("DELETE FROM records WHERE number = ?1")?;
        let mut moved = Vec::new();
        for (key, value) in &batch.writes {
            let digest = digest(key);
            match (self.rows.get(&digest), value) {
                (None, Some(value)) => moved.push((digest, Some(insert.insert([key, value])?))),
                (Some(row), Some(value)) => drop(update.execute(params![row, value])?),
                (Some(row), None) => moved.push(delete.execute([row]).map(|_| (digest, None))?),
                (None, None) => {}
            }
        }
        drop((insert, update, delete));
        transaction
            .prepare_cached("UPDATE revision SET number = ?1")?
            .execute([batch.revision.cast_signed()])?;
        transaction.commit()?;

        self.revision = batch.revision;
        for (digest, row) in moved {
            match row {
                Some(row) => self.rows.insert(digest, row),
                None => self.rows.remove(&digest),
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_foreign_or_damaged_file_is_refused_and_left_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let [newer, foreign, damaged] = ["newer", "foreign", "damaged"].map(|name| folder.path().join(name));
        Sqlite::open(&newer).unwrap().connection.execute_batch("PRAGMA user_version = 99").unwrap();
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
