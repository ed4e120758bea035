//! A map to ordered sets, each of which is held in the smallest form for its size.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use foldhash::HashMap;

/// A larger set is a tree, so that a change does not shift all of its members.
const MOST_IN_A_LIST: usize = 128;

/// It keeps no empty set.
#[derive(Debug, PartialEq)]
pub struct Sets<K: Eq + Hash, V>(HashMap<K, Set<V>>);

/// The form follows from the number of members alone, so equal sets compare as equal.
#[derive(Debug, PartialEq)]
enum Set<V> {
    One(V),
    /// Sorted. A tree of this size would take twice the memory.
    List(Vec<V>),
    #[expect(clippy::box_collection, reason = "it would make every other set larger")]
    Tree(Box<BTreeSet<V>>),
}

impl<K: Eq + Hash, V> Default for Sets<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<V: Ord + Clone> Set<V> {
    fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::List(list) => list.len(),
            Self::Tree(tree) => tree.len(),
        }
    }

    fn insert(&mut self, value: V) {
        match self {
            Self::One(only) if *only == value => {}
            Self::One(only) => {
                let mut list = vec![only.clone(), value];
                list.sort();
                *self = Self::List(list);
            }
            Self::List(list) => match list.binary_search(&value) {
                Ok(_) => {}
                Err(place) if list.len() < MOST_IN_A_LIST => list.insert(place, value),
                Err(_) => *self = Self::Tree(Box::new(list.drain(..).chain([value]).collect())),
            },
            Self::Tree(tree) => drop(tree.insert(value)),
        }
    }

    /// Returns whether that was its last member. The set then has to be dropped.
    fn remove(&mut self, value: &V) -> bool {
        match self {
            Self::One(only) => return only == value,
            Self::List(list) => {
                if let Ok(place) = list.binary_search(value) {
                    list.remove(place);
                }
                if let [only] = list.as_slice() {
                    *self = Self::One(only.clone());
                }
            }
            Self::Tree(tree) => {
                tree.remove(value);
                if tree.len() <= MOST_IN_A_LIST {
                    *self = Self::List(tree.iter().cloned().collect());
                }
            }
        }
        false
    }
}

impl<K: Eq + Hash, V: Ord + Clone> Sets<K, V> {
    pub fn get(&self, key: &K) -> impl Iterator<Item = V> + use<'_, K, V> {
        let (list, tree): (&[V], _) = match self.0.get(key) {
            Some(Set::One(only)) => (std::slice::from_ref(only), None),
            Some(Set::List(list)) => (list, None),
            Some(Set::Tree(tree)) => (&[], Some(tree.as_ref())),
            None => (&[], None),
        };
        list.iter().chain(tree.into_iter().flatten()).cloned()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, Set::len)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn values(&self) -> impl Iterator<Item = V> {
        self.0.keys().flat_map(|key| self.get(key))
    }

    pub(super) fn set(&mut self, key: K, value: V, present: bool) {
        match (self.0.entry(key), present) {
            (Entry::Vacant(entry), true) => drop(entry.insert(Set::One(value))),
            (Entry::Vacant(_), false) => {}
            (Entry::Occupied(mut entry), true) => entry.get_mut().insert(value),
            (Entry::Occupied(mut entry), false) => {
                if entry.get_mut().remove(&value) {
                    entry.remove();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_set_keeps_its_members_in_order_as_it_grows_and_shrinks_through_every_form() {
        let (mut random, mut sets, mut expected) =
            (StdRng::seed_from_u64(1), Sets::default(), BTreeSet::new());
        let mut sizes = BTreeSet::new();
        for share_of_insertions in [0.9, 0.0, 0.7, 0.0] {
            for _ in 0..1500 {
                let (value, present) =
                    (random.random_range(0..200_u8), random.random_bool(share_of_insertions));
                sets.set((), value, present);
                if present {
                    expected.insert(value)
                } else {
                    expected.remove(&value)
                };

                let mut afresh = Sets::default();
                expected.iter().for_each(|value| afresh.set((), *value, true));
                assert_eq!(sets, afresh);
                assert!(sets.get(&()).eq(expected.iter().copied()));
                assert_eq!((sets.count(&()), sets.is_empty()), (expected.len(), expected.is_empty()));
                sizes.insert(expected.len());
            }
        }
        assert!((0..=MOST_IN_A_LIST + 1).all(|size| sizes.contains(&size)), "{sizes:?}");
    }
}
