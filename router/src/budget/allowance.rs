//! One router's part of a day's cap: what it has reserved, and what it has spent or promised.

/// A router reserves this part of the cap at a time, which bounds what a restart leaves unspent.
const SLICE: f64 = 0.01;

#[derive(Debug, Default)]
pub(crate) struct Allowance {
    /// The number of the UTC day, counted from 1970.
    day: u64,
    cap_usd: f64,
    /// Reserved dollars that are not spent or held. Negative if an upstream charged more than was
    /// held.
    left_usd: f64,
}

/// A call's worst case, set aside until its real cost is known.
#[derive(Debug)]
pub(crate) struct Hold {
    day: u64,
    cap_usd: f64,
    usd: f64,
}

impl Allowance {
    /// Sets `usd` aside. The error is the amount that must be reserved first.
    pub(crate) fn hold(&mut self, usd: f64, cap_usd: f64, day: u64) -> Result<Hold, f64> {
        self.follow(cap_usd, day);
        if usd > self.left_usd {
            return Err(usd - self.left_usd);
        }
        self.left_usd -= usd;
        Ok(Hold { day, cap_usd, usd })
    }

    pub(crate) fn add(&mut self, usd: f64, cap_usd: f64, day: u64) {
        self.follow(cap_usd, day);
        self.left_usd += usd;
    }

    pub(crate) fn settle(&mut self, hold: Hold, spent_usd: f64) {
        let unspent = hold.usd - spent_usd;
        if unspent < 0.0 || hold.day == self.day && hold.cap_usd <= self.cap_usd {
            self.left_usd += unspent;
        }
    }

    /// Moves to a new day or cap. Money reserved for another day or under a higher cap is dropped,
    /// but a debt is kept.
    fn follow(&mut self, cap_usd: f64, day: u64) {
        if day != self.day || cap_usd < self.cap_usd {
            self.left_usd = self.left_usd.min(0.0);
        }
        (self.day, self.cap_usd) = (day, cap_usd);
    }
}

/// How much a router may reserve when it lacks `lacking_usd` and the fleet has reserved
/// `reserved_usd`. It gets a little extra, to save trips to the store. `None` if the cap has too
/// little left.
pub(crate) fn slice(lacking_usd: f64, reserved_usd: f64, cap_usd: f64) -> Option<f64> {
    let free = cap_usd - reserved_usd;
    (free >= lacking_usd).then(|| (lacking_usd + cap_usd * SLICE).min(free))
}

#[cfg(test)]
mod tests;
