//! The HOLDING lists of all places, indexed by the tokens that they name.

use std::collections::BTreeSet;

use slab::Slab;

use super::id::LockId;
use super::trash::Trash;
use crate::lock::{ListId, Token};

pub struct List {
    pub lock: LockId,
    pub waiter: Token,
    tokens: Box<[Token]>,
}

#[derive(Default)]
pub struct Holding {
    lists: Slab<List>,
    by_token: BTreeSet<(Token, ListId)>,
}

impl Holding {
    pub fn add(&mut self, lock: LockId, waiter: &[u8], tokens: &[&[u8]]) -> ListId {
        let tokens: Box<[Token]> = tokens.iter().map(|token| Token::new(token)).collect();
        let id = self.lists.vacant_key() as ListId;
        for token in &tokens {
            self.by_token.insert((token.clone(), id));
        }
        self.lists.insert(List { lock, waiter: Token::new(waiter), tokens });
        id
    }

    pub fn remove(&mut self, id: ListId) {
        for token in self.lists.remove(id as usize).tokens {
            self.by_token.remove(&(token, id));
        }
        if self.lists.is_empty() && self.lists.capacity() > 64 {
            self.lists = Slab::new();
        }
    }

    pub fn lists_naming(&self, token: &Token) -> impl Iterator<Item = &List> {
        let rows = self.by_token.range((token.clone(), 0)..=(token.clone(), ListId::MAX));
        rows.map(|(_, id)| &self.lists[*id as usize])
    }

    /// Each token, once for each list that names it.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = &Token> {
        self.by_token.iter().map(|(token, _)| token)
    }

    pub fn throw_away(self, trash: &mut Trash) {
        trash.add(self.lists);
        trash.add(self.by_token);
    }
}
