use std::hash::{Hash, Hasher};
use std::rc::Rc;

use hashbrown::Equivalent;

use crate::lock::Name;

/// An owned `Name`, cheap to clone. Maps keyed by it can be searched by `Name` without allocating.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LockId {
    db: i32,
    key: Rc<[u8]>,
}

impl LockId {
    pub fn name(&self) -> Name<'_> {
        Name { db: self.db, key: &self.key }
    }
}

impl From<Name<'_>> for LockId {
    fn from(name: Name) -> Self {
        Self { db: name.db, key: name.key.into() }
    }
}

impl Hash for LockId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Equivalent<LockId> for Name<'_> {
    fn equivalent(&self, id: &LockId) -> bool {
        *self == id.name()
    }
}
