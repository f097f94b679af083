//! The HOLDING lists of all places, indexed by the tokens that they name.

use std::collections::{BTreeMap, BTreeSet};

use super::id::LockId;
use super::trash::Trash;
use crate::lock::{Change, Holds, ListId, Token};

pub struct List {
    pub lock: LockId,
    pub waiter: Token,
    tokens: Box<[Token]>,
}

/// Those of a crowd's tokens that a list may name. Kept up to date, it spares each search a walk through the crowd.
#[derive(Default)]
pub struct Suspects {
    pub tokens: BTreeSet<Token>,
    /// It does not know of this list, or of later ones.
    next_list: ListId,
}

#[derive(Default)]
pub struct Holding {
    lists: BTreeMap<ListId, List>,
    by_token: BTreeSet<(Token, ListId)>,
    next_list: ListId,
}

impl Holding {
    pub fn add(&mut self, lock: LockId, waiter: &[u8], tokens: &[&[u8]]) -> ListId {
        let tokens: Box<[Token]> = tokens.iter().map(|token| Token::new(token)).collect();
        let id = self.next_list;
        self.next_list += 1;
        self.by_token.extend(tokens.iter().map(|token| (token.clone(), id)));
        self.lists.insert(id, List { lock, waiter: Token::new(waiter), tokens });
        id
    }

    pub fn remove(&mut self, id: ListId) {
        for token in self.lists.remove(&id).into_iter().flat_map(|list| list.tokens) {
            self.by_token.remove(&(token, id));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn lists_naming(&self, token: &Token) -> impl Iterator<Item = &List> {
        let rows = self.by_token.range((token.clone(), 0)..).take_while(move |(named, _)| named == token);
        rows.filter_map(|(_, id)| self.lists.get(id))
    }

    /// Takes in the lists that are new to `suspects`. Returns false if `most` looks were not enough; the next call goes on.
    pub fn update(&self, suspects: &mut Suspects, holds: &Holds, most: usize) -> bool {
        let new_lists = ((self.next_list - suspects.next_list) as usize).min(self.lists.len());
        if holds.len() <= new_lists.min(most) {
            suspects.tokens = holds.iter().map(|hold| &hold.token).filter(|token| self.names(token)).cloned().collect();
        } else {
            let mut looks = 0;
            for (id, list) in self.lists.range(suspects.next_list..) {
                if looks >= most {
                    suspects.next_list = *id;
                    return false;
                }
                looks += list.tokens.iter().map(|token| 1 + token.heap_bytes() / 256).sum::<usize>();
                suspects.tokens.extend(list.tokens.iter().filter(|token| holds.get(token.bytes()).is_some()).cloned());
            }
            if suspects.tokens.len() <= most {
                suspects.tokens.retain(|token| self.names(token));
            }
        }
        suspects.next_list = self.next_list;
        true
    }

    /// Takes in what a step has done to the crowd.
    pub fn follow(&self, suspects: &mut Suspects, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Began { hold, .. } | Change::Updated(hold) if self.names(&hold.token) => {
                    suspects.tokens.insert(hold.token.clone());
                }
                Change::Began { hold, .. } | Change::Updated(hold) | Change::Ended(hold, _) => {
                    suspects.tokens.remove(&hold.token);
                }
            }
        }
    }

    pub fn throw_away(self, trash: &mut Trash) {
        trash.add(self.lists);
        trash.add(self.by_token);
    }

    fn names(&self, token: &Token) -> bool {
        self.lists_naming(token).next().is_some()
    }
}
