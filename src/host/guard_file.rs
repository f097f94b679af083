//! The restart guard's file, and the thread that syncs it. The engine decides what is in it.

use std::cell::{OnceCell, RefCell};
use std::ffi::{c_int, c_void};
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::{Duration, Instant, SystemTime};
use std::{env, mem, thread};

use super::api;

const PREFIX: &str = "lock-guard-";
const SUFFIX: &str = ".bin";
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// Runs on the server's own thread. Its argument is null if the sync has failed.
type OnSynced = unsafe extern "C" fn(*mut c_void);

#[derive(Default)]
pub struct GuardFile {
    place: OnceCell<Place>,
    /// Set if the server's file exists, even if it could not be opened.
    path: OnceCell<PathBuf>,
    open: OnceCell<Arc<Open>>,
    sync_requests: RefCell<Option<Sender<()>>>,
}

struct Place {
    /// The server's directory when it started. CONFIG SET can change that, but a restart reads the configuration file.
    dir: PathBuf,
    stem: String,
}

impl Place {
    /// The names for a new file. Only a server that meets another with the same port and addresses gets past the first.
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        let numbers = (1..).map(|number| if number == 1 { String::new() } else { format!("-{number}") });
        numbers.map(|number| self.dir.join(format!("{}{number}{SUFFIX}", self.stem)))
    }
}

struct Open {
    file: File,
    dir: PathBuf,
    /// The latest. Whoever syncs writes this one, so an older header never lands on a newer.
    header: Mutex<Vec<u8>>,
    dir_synced: Once,
}

impl GuardFile {
    /// Finds this server's file, and returns its bytes and whether they are from a server on this port. `addresses` tells
    /// apart servers that share a port or have none.
    pub fn open(&self, port: i64, addresses: &str) -> io::Result<Option<(Vec<u8>, bool)>> {
        let dir = env::current_dir()?;
        let on_port = format!("{PREFIX}{port}-");
        let stem = format!("{on_port}{:08x}", crc32fast::hash(addresses.as_bytes()));
        let files = guard_files(&dir);
        self.place.get_or_init(|| Place { dir, stem: stem.clone() });

        // A server that is exiting closes its port first, and can keep its file for as long as freeing its memory takes.
        let began = Instant::now();
        while named(&files, &stem).any(is_locked) && began.elapsed() < LOCK_PATIENCE {
            thread::sleep(LOCK_PATIENCE / 500);
        }
        let newest_unused = |start: &str| named(&files, start).filter(|path| !is_locked(path)).max_by_key(modified);
        if let Some(path) = newest_unused(&stem) {
            self.path.get_or_init(|| path.into());
            let bytes = self.claim(path, false).map_or_else(|_| fs::read(path), |open| read_all(&open.file));
            // A file that cannot be read is like one that is cut.
            return Ok(Some((bytes.unwrap_or_default(), true)));
        }
        // In doubt, another file is taken for this server's past: its port or address may have changed.
        let same_port = named(&files, &stem).max_by_key(modified).or_else(|| newest_unused(&on_port));
        let Some(other) = same_port.or_else(|| newest_unused(PREFIX)) else { return Ok(None) };
        let bytes = fs::read(other).unwrap_or_default();
        // The engine's first write reports a failure.
        self.with_file(|file| file.write_all_at(&bytes, 0));
        Ok(Some((bytes, same_port.is_some())))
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

    fn claim(&self, path: &Path, is_new: bool) -> io::Result<&Arc<Open>> {
        // It has tokens in it.
        let file = OpenOptions::new().read(true).write(true).create_new(is_new).mode(0o600).open(path)?;
        // Any other failure is a file system that has no locks.
        if let Err(error) = lock_command(&file, libc::F_SETLK)
            && matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::PermissionDenied)
        {
            return Err(ErrorKind::WouldBlock.into());
        }
        let dir = path.parent().unwrap_or(path).into();
        Ok(self.open.get_or_init(|| Arc::new(Open { file, dir, header: Mutex::default(), dir_synced: Once::new() })))
    }

    /// Opens or creates the file at its first use, and again at each use until that has worked.
    fn with(&self, work: impl FnOnce(&Arc<Open>) -> io::Result<()>) -> bool {
        let Some(place) = self.place.get() else { return false };
        let create = |path: PathBuf| match self.claim(&path, true) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => None,
            outcome => Some(outcome.ok()),
        };
        let open = self.open.get().or_else(|| match self.path.get() {
            Some(path) => self.claim(path, !path.exists()).ok(),
            None => place.paths().find_map(create).flatten(),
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

fn named<'a>(files: &'a [PathBuf], start: &str) -> impl Iterator<Item = &'a Path> + use<'a> {
    let start = start.to_owned();
    let starts =
        move |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()));
    files.iter().map(PathBuf::as_path).filter(starts)
}

fn modified(path: &&Path) -> Option<SystemTime> {
    path.metadata().and_then(|about| about.modified()).ok()
}

fn is_locked(path: &Path) -> bool {
    let lock = File::open(path).and_then(|file| lock_command(&file, libc::F_GETLK));
    lock.is_ok_and(|lock| lock.l_type != libc::F_UNLCK as libc::c_short)
}

/// Not `File::try_lock`: a forked child would inherit that lock, and keep it from the server that is started after a crash.
fn lock_command(file: &File, command: c_int) -> io::Result<libc::flock> {
    // SAFETY: all zeros is the whole file, and the call only reads and writes this structure.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as libc::c_short, ..mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 { Ok(lock) } else { Err(io::Error::last_os_error()) }
    }
}
