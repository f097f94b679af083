//! The HOLDING lists of all places, indexed by the tokens that they name.

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::id::LockId;
use crate::engine::lazy_free::LazyFree;
use crate::lock::{Change, Holds, Tag, Token};

/// A list is known by the tag of its place.
type ListId = Tag;

pub struct List {
    pub lock: LockId,
    pub waiter: Token,
    tokens: Box<[Token]>,
}

/// The holders of a shared lock that a list may name. A search looks at these, and not at every holder.
#[derive(Default)]
pub struct Candidates {
    pub tokens: BTreeSet<Token>,
    /// The first list that `tokens` does not yet take into account.
    next_list: ListId,
}

#[derive(Default)]
pub struct HoldingLists {
    lists: BTreeMap<ListId, List>,
    by_token: BTreeSet<(Token, ListId)>,
    next_list: ListId,
}

impl HoldingLists {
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

    #[cfg(feature = "peek")]
    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn lists_naming(&self, token: &Token) -> impl Iterator<Item = &List> {
        let rows = self.by_token.range((token.clone(), 0)..).take_while(move |(named, _)| named == token);
        rows.filter_map(|(_, id)| self.lists.get(id))
    }

    /// Takes in the lists that are new to `candidates`. Returns false if `most` looks were not enough; the next call goes on.
    pub fn update(&self, candidates: &mut Candidates, holds: &Holds, most: usize) -> bool {
        let new_lists = ((self.next_list - candidates.next_list) as usize).min(self.lists.len());
        if holds.len() <= new_lists.min(most) {
            candidates.tokens =
                holds.iter().map(|hold| &hold.token).filter(|token| self.names(token)).cloned().collect();
        } else {
            let mut looks = 0;
            for (id, list) in self.lists.range(candidates.next_list..) {
                if looks >= most {
                    candidates.next_list = *id;
                    return false;
                }
                looks += list.tokens.iter().map(|token| 1 + token.heap_bytes() / 256).sum::<usize>();
                candidates
                    .tokens
                    .extend(list.tokens.iter().filter(|token| holds.get(token.bytes()).is_some()).cloned());
            }
            if candidates.tokens.len() <= most {
                candidates.tokens.retain(|token| self.names(token));
            }
        }
        candidates.next_list = self.next_list;
        true
    }

    /// Takes in what a step has done to the holds.
    pub fn follow(&self, candidates: &mut Candidates, changes: &[Change]) {
        for change in changes {
            match change {
                Change::Began { hold, .. } | Change::Updated(hold) if self.names(&hold.token) => {
                    candidates.tokens.insert(hold.token.clone());
                }
                Change::Began { hold, .. } | Change::Updated(hold) | Change::Ended(hold, _) => {
                    candidates.tokens.remove(&hold.token);
                }
            }
        }
    }

    pub fn free_lazily(self, lazy_free: &mut LazyFree) {
        lazy_free.add(self.lists);
        lazy_free.add(self.by_token);
    }

    fn names(&self, token: &Token) -> bool {
        self.lists_naming(token).next().is_some()
    }
}
