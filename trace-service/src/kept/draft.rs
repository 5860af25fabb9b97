//! A trace on its way into the store. Unless it is committed, it leaves nothing.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::{DRAFTS, Entry, Name, Owner, Store};

const BUFFER_BYTES: usize = 64 << 10;

/// Writing fails with `StorageFull` once it no longer fits.
pub(crate) struct Draft(BufWriter<Counted>);

struct Counted {
    file: NamedTempFile,
    room: Room,
}

/// It is given back when this is dropped.
struct Room {
    store: Arc<Store>,
    name: Name,
    owner: Owner,
    bytes: u64,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.store.ledger().draft_bytes -= self.bytes;
    }
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Room { store, name, owner, bytes: taken } = &mut self.room;
        {
            let mut ledger = store.ledger();
            store.make_sure_of_room(&mut ledger, name, *owner, bytes.len() as u64)?;
            ledger.draft_bytes += bytes.len() as u64;
            *taken += bytes.len() as u64;
        }
        self.file.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Draft {
    pub(crate) fn new(store: Arc<Store>, name: Name, owner: Owner) -> io::Result<Self> {
        let readable = Permissions::from_mode(0o666);
        let file = tempfile::Builder::new().permissions(readable).tempfile_in(store.folder.join(DRAFTS))?;
        let room = Room { store, name, owner, bytes: 0 };
        Ok(Self(BufWriter::with_capacity(BUFFER_BYTES, Counted { file, room })))
    }

    /// Gives it its name, in one step. Also returns whether that replaced a trace.
    pub(crate) fn commit(self) -> io::Result<(Entry, bool)> {
        let Counted { file, mut room } = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.as_file().sync_all()?;
        let store = room.store.clone();
        let path = store.path_of(&room.name, room.owner);
        let entry = Entry::new(room.name.clone(), room.owner, room.bytes, SystemTime::now());

        let mut ledger = store.ledger();
        let replaced = ledger.get(&room.name).cloned();
        match (room.owner, &replaced) {
            (Owner::Service, Some(old)) if old.owner == Owner::Client => {
                return Err(io::Error::new(ErrorKind::AlreadyExists, "a client's trace has its name"));
            }
            (Owner::Service, _) => {
                while let Some(oldest) = ledger.incident_to_replace() {
                    store.remove(&mut ledger, &oldest)?;
                }
            }
            // The incident becomes the client's first, so that the name never has two files, or none.
            (Owner::Client, Some(old)) if old.owner == Owner::Service => {
                fs::rename(store.path_of(&room.name, Owner::Service), &path)?;
                ledger.insert(old.clone().owned_by(Owner::Client));
            }
            (Owner::Client, _) => {}
        }
        file.persist(&path)?;
        ledger.draft_bytes -= std::mem::take(&mut room.bytes);
        ledger.insert(entry.clone());
        drop(ledger);

        File::open(store.folder_of(room.owner))?.sync_all()?;
        Ok((entry, replaced.is_some()))
    }
}
