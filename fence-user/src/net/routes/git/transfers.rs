//! The Git LFS transfers that a forge has offered, each under the number that the job knows it by.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::rc::Rc;

use fence_core::policy::Server;
use hyper::{HeaderMap, Method};
use lru::LruCache;

/// Git LFS asks for a new batch if a transfer is no longer known.
const MAX_TRANSFERS: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();

/// What the forge has said to do for one object.
pub struct Transfer {
    pub method: Method,
    pub server: Server,
    pub target: String,
    pub headers: HeaderMap,
}

pub struct Transfers {
    known: RefCell<LruCache<u64, Rc<Transfer>>>,
    next: Cell<u64>,
}

impl Transfers {
    pub fn add(&self, transfer: Transfer) -> u64 {
        let number = self.next.replace(self.next.get() + 1);
        self.known.borrow_mut().put(number, transfer.into());
        number
    }

    pub fn get(&self, number: u64) -> Option<Rc<Transfer>> {
        self.known.borrow_mut().get(&number).cloned()
    }
}

impl Default for Transfers {
    fn default() -> Self {
        Self {
            known: LruCache::new(MAX_TRANSFERS).into(),
            next: Cell::new(0),
        }
    }
}
