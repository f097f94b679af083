use super::Millis;
use super::token_table::ItemId;

const UNSET: u32 = u32::MAX;

/// At most one time per id, earliest first: a binary heap that knows where each id's time is.
#[derive(Debug, Default)]
pub(super) struct Alarms {
    heap: Vec<(Millis, ItemId)>,
    positions: Vec<u32>,
}

impl Alarms {
    pub fn first(&self) -> Option<(Millis, ItemId)> {
        self.heap.first().copied()
    }

    pub fn set(&mut self, id: ItemId, at: Option<Millis>) {
        let position = self.positions.get(id as usize).filter(|position| **position != UNSET);
        match (position.map(|position| *position as usize), at) {
            (None, None) => {}
            (None, Some(at)) => {
                if self.heap.capacity() == 0 {
                    self.heap.reserve_exact(1);
                }
                self.positions.resize(self.positions.len().max(id as usize + 1), UNSET);
                self.heap.push((at, id));
                self.sift(self.heap.len() - 1, (at, id));
            }
            (Some(position), Some(at)) => self.sift(position, (at, id)),
            (Some(position), None) => {
                self.positions[id as usize] = UNSET;
                if let Some(last) = self.heap.pop().filter(|_| position < self.heap.len()) {
                    self.sift(position, last);
                }
            }
        }
    }

    /// Moves the hole up or down to where the alarm belongs.
    fn sift(&mut self, mut hole: usize, alarm: (Millis, ItemId)) {
        while hole > 0 && self.heap[(hole - 1) / 2].0 > alarm.0 {
            self.put(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        while let Some(left) = self.heap.get(2 * hole + 1) {
            let child = 2 * hole + 1 + usize::from(self.heap.get(2 * hole + 2).is_some_and(|right| right.0 < left.0));
            if self.heap[child].0 >= alarm.0 {
                break;
            }
            self.put(hole, self.heap[child]);
            hole = child;
        }
        self.put(hole, alarm);
    }

    fn put(&mut self, position: usize, alarm: (Millis, ItemId)) {
        self.heap[position] = alarm;
        self.positions[alarm.1 as usize] = position as u32;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_alarm_is_the_earliest_after_any_changes() {
        let (mut rng, mut alarms, mut times) = (fastrand::Rng::with_seed(1), Alarms::default(), [None; 100]);
        for _ in 0..20_000 {
            let id = alarms.first().filter(|_| rng.bool()).map_or(rng.u32(..100), |(_, id)| id);
            times[id as usize] = (rng.u8(..4) > 0).then(|| rng.i64(0..500));
            alarms.set(id, times[id as usize]);
            assert_eq!(alarms.first().map(|(at, _)| at), times.iter().flatten().min().copied());
            assert!(alarms.first().is_none_or(|(at, id)| times[id as usize] == Some(at)));
        }
    }
}
