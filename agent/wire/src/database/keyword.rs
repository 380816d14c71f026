//! The name of a statement's operation. It comes from a closed list, so that no observed text is exported.

use memchr::{memchr, memmem};

const SQL: &str = "SELECT INSERT UPDATE DELETE BEGIN COMMIT ROLLBACK WITH SET SHOW ABORT ALTER ANALYZE CALL \
    CHECK CHECKPOINT CLOSE CLUSTER COMMENT COPY CREATE DEALLOCATE DECLARE DESC DESCRIBE DISCARD DO DROP END \
    EXECUTE EXPLAIN FETCH FLUSH GRANT HANDLER IMPORT KILL LISTEN LOAD LOCK MERGE MOVE NOTIFY OPTIMIZE PREPARE \
    PURGE REASSIGN REFRESH REINDEX RELEASE RENAME REPAIR REPLACE RESET REVOKE SAVEPOINT START TABLE TRUNCATE \
    UNLISTEN UNLOCK USE VACUUM VALUES XA";

/// The keyword that opens a statement, after any comments and parentheses.
pub fn of_sql(mut sql: &[u8]) -> Option<&'static str> {
    loop {
        sql = match sql.trim_ascii_start() {
            [b'(' | b';', rest @ ..] => rest,
            [b'-', b'-', rest @ ..] | [b'#', rest @ ..] => rest.get(memchr(b'\n', rest)?..)?,
            [b'/', b'*', rest @ ..] => rest.get(memmem::find(rest, b"*/")? + 2..)?,
            rest => {
                return find(SQL, rest.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_').next()?);
            }
        };
    }
}

/// The entry of `list`, which spaces divide, that equals `word` in any letter case.
pub fn find(list: &'static str, word: &[u8]) -> Option<&'static str> {
    list.split(' ').find(|known| known.as_bytes().eq_ignore_ascii_case(word))
}
