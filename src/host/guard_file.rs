//! The restart guard's file, `lock-guard-<port>.bin`, and the thread that syncs it. The engine decides what is in it.

use std::cell::{OnceCell, RefCell};
use std::ffi::{c_int, c_void};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::{env, mem, thread};

use super::api;

const PREFIX: &str = "lock-guard-";
const SUFFIX: &str = ".bin";

/// Runs on the server's own thread. Its argument is null if the sync has failed.
type OnSynced = unsafe extern "C" fn(*mut c_void);

#[derive(Default)]
pub struct GuardFile {
    /// The server's directory when it started. CONFIG SET can change that, but a restart reads the configuration file.
    dir: OnceCell<PathBuf>,
    port: OnceCell<i64>,
    /// Set if the server's file exists, even if it could not be opened.
    path: OnceCell<PathBuf>,
    open: OnceCell<Arc<Open>>,
    sync_requests: RefCell<Option<Sender<()>>>,
}

struct Open {
    file: File,
    dir: PathBuf,
    /// The latest. Whoever syncs writes this one, so an older header never lands on a newer.
    header: Mutex<Vec<u8>>,
    dir_synced: Once,
}

impl GuardFile {
    /// Finds this server's file, and returns its bytes and whether it is the server's own. A server that has none may have
    /// been restarted on another port, so it starts from a copy of the newest file that no running server has.
    pub fn open(&self, port: i64) -> io::Result<Option<(Vec<u8>, bool)>> {
        let dir = env::current_dir()?;
        let others = guard_files(&dir);
        self.dir.get_or_init(|| dir);
        self.port.get_or_init(|| port);
        for path in self.own_paths().take(others.len() + 1).filter(|path| path.exists()) {
            let bytes = match self.claim(&path, false) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
                Ok(open) => read_all(&open.file),
                Err(_) => fs::read(&path),
            };
            self.path.get_or_init(|| path);
            // A file that cannot be read is like one that is cut.
            return Ok(Some((bytes.unwrap_or_default(), true)));
        }
        let unused = others.iter().filter_map(|path| File::open(path).ok()).filter(|file| !is_locked(file));
        let Some(newest) = unused.max_by_key(|file| file.metadata().and_then(|about| about.modified()).ok()) else {
            return Ok(None);
        };
        let bytes = read_all(&newest).unwrap_or_default();
        // The engine's first write reports a failure.
        self.with(|open| open.file.write_all_at(&bytes, 0));
        Ok(Some((bytes, false)))
    }

    pub fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> bool {
        self.with(|open| work(&open.file))
    }

    pub fn start_sync(&self, header: &[u8], on_synced: OnSynced) {
        let has_started = self.with(|open| {
            open.set_header(header);
            self.request_sync(open, on_synced)
        });
        if !has_started {
            api::call_soon(on_synced, false.into());
        }
    }

    pub fn sync_now(&self, header: &[u8]) -> bool {
        self.with(|open| open.set_header(header).sync())
    }

    /// Servers that share a directory and a port, on different addresses, are numbered in the order that they start.
    fn own_paths(&self) -> impl Iterator<Item = PathBuf> {
        let (dir, port) = (self.dir.get().cloned().unwrap_or_default(), self.port.get().copied().unwrap_or(0));
        let numbers = (1..).map(|number| if number == 1 { String::new() } else { format!("-{number}") });
        numbers.map(move |number| dir.join(format!("{PREFIX}{port}{number}{SUFFIX}")))
    }

    fn claim(&self, path: &Path, is_new: bool) -> io::Result<&Arc<Open>> {
        // It has tokens in it.
        let file = OpenOptions::new().read(true).write(true).create_new(is_new).mode(0o600).open(path)?;
        // Any other failure is a file system that has no locks.
        if let Err(error) = lock_command(&file, libc::F_SETLK)
            && matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::PermissionDenied)
        {
            return Err(ErrorKind::WouldBlock.into());
        }
        let dir = self.dir.get().cloned().unwrap_or_default();
        Ok(self.open.get_or_init(|| Arc::new(Open { file, dir, header: Mutex::default(), dir_synced: Once::new() })))
    }

    /// Opens or creates the file at its first use, and again at each use until that has worked.
    fn with(&self, work: impl FnOnce(&Arc<Open>) -> io::Result<()>) -> bool {
        let create = |path: PathBuf| match self.claim(&path, true) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
            outcome => Some(outcome.ok()),
        };
        let open = self.open.get().or_else(|| match self.path.get() {
            Some(path) => self.claim(path, !path.exists()).ok(),
            None => self.own_paths().find_map(create).flatten(),
        });
        open.is_some_and(|open| work(open).is_ok())
    }

    fn request_sync(&self, open: &Arc<Open>, on_synced: OnSynced) -> io::Result<()> {
        let mut requests = self.sync_requests.borrow_mut();
        let sender = match requests.take() {
            Some(sender) => sender,
            None => spawn_sync_thread(open.clone(), on_synced)?,
        };
        requests.insert(sender).send(()).map_err(io::Error::other)
    }
}

impl Open {
    fn set_header(&self, header: &[u8]) -> &Self {
        *self.header.lock().unwrap_or_else(PoisonError::into_inner) = header.into();
        self
    }

    fn sync(&self) -> io::Result<()> {
        let header = self.header.lock().unwrap_or_else(PoisonError::into_inner);
        self.file.write_all_at(&header, 0)?;
        drop(header);
        self.file.sync_data()?;
        // Some file systems cannot sync a directory, and need not.
        self.dir_synced.call_once(|| drop(File::open(&self.dir).and_then(|dir| dir.sync_all())));
        Ok(())
    }
}

fn spawn_sync_thread(open: Arc<Open>, on_synced: OnSynced) -> io::Result<Sender<()>> {
    let (sender, requests) = mpsc::channel();
    let work = move || requests.iter().for_each(|()| api::call_soon(on_synced, open.sync().is_ok().into()));
    thread::Builder::new().name("lock-guard".into()).spawn(work)?;
    Ok(sender)
}

fn guard_files(dir: &Path) -> Vec<PathBuf> {
    let is_ours = |name: &str| name.starts_with(PREFIX) && name.ends_with(SUFFIX);
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_ours)).map(|entry| entry.path()).collect()
}

/// Through the open file, because closing any other handle of it would release the server's lock.
fn read_all(mut file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map(|_| bytes)
}

fn is_locked(file: &File) -> bool {
    lock_command(file, libc::F_GETLK).is_ok_and(|lock| lock.l_type != libc::F_UNLCK as libc::c_short)
}

/// Not `File::try_lock`: a forked child would inherit that lock, and keep it from the server that is started after a crash.
fn lock_command(file: &File, command: c_int) -> io::Result<libc::flock> {
    // SAFETY: all zeros is the whole file, and the call only reads and writes this structure.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as libc::c_short, ..mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 { Ok(lock) } else { Err(io::Error::last_os_error()) }
    }
}
