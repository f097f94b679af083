//! Gives back the memory of a collection that was once large.

use std::collections::VecDeque;
use std::hash::Hash;

use hashbrown::{DefaultHashBuilder, HashMap};
use indexmap::IndexMap;

/// A smaller collection keeps its capacity, so that steady traffic does not allocate.
const LEAST_CAPACITY: usize = 1024;

pub trait Shrink {
    /// Call it after each removal. The time is constant on average.
    fn shrink_if_sparse(&mut self);
}

macro_rules! shrink {
    ($collection:ty, $($parameters:tt)*) => {
        impl<$($parameters)*> Shrink for $collection {
            fn shrink_if_sparse(&mut self) {
                if self.capacity() > LEAST_CAPACITY && self.len() < self.capacity() / 8 {
                    self.shrink_to(self.len() * 2);
                }
            }
        }
    };
}

shrink!(HashMap<K, V>, K: Eq + Hash, V);
shrink!(IndexMap<K, V, DefaultHashBuilder>, K, V);
shrink!(VecDeque<T>, T);
