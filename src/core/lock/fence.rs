use std::cell::Cell;

/// The number that names one hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Fence(pub i64);

impl Fence {
    /// The largest integer that JavaScript and Lua hold exactly.
    pub const MAX: i64 = (1 << 53) - 1;
}

/// The clock passes this in the year 2112, so a higher fence is damage, and following it could use up the range.
const PLAUSIBLE: i64 = 1 << 52;

/// The server's one source of fences.
#[derive(Default)]
pub struct Fences {
    last: Cell<i64>,
}

impl Fences {
    pub fn next(&self, now_us: i64) -> Fence {
        self.last.set((self.last.get() + 1).max(now_us.min(PLAUSIBLE)));
        Fence(self.last.get())
    }

    /// Keeps later fences above one that was loaded, restored or replicated.
    pub fn raise(&self, seen: Fence) {
        if seen.0 <= PLAUSIBLE {
            self.last.set(self.last.get().max(seen.0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_rise_when_the_clock_steps_back() {
        let fences = Fences::default();
        assert_eq!([fences.next(500), fences.next(500), fences.next(7)], [Fence(500), Fence(501), Fence(502)]);
    }

    #[test]
    fn only_a_plausible_fence_raises_the_source() {
        let fences = Fences::default();
        fences.raise(Fence(900));
        fences.raise(Fence(PLAUSIBLE + 1));
        assert_eq!(fences.next(1), Fence(901));
    }
}
