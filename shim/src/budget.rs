//! Rate limits.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy)]
pub struct Rate {
    pub burst: u32,
    pub per_minute: f64,
}

/// A token bucket that starts full.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    spent: f64,
    at: Timestamp,
}

impl Budget {
    pub fn take(&mut self, rate: Rate, now: Timestamp) -> bool {
        let minutes = now.duration_since(self.at).as_secs_f64().max(0.0) / 60.0;
        self.spent = (self.spent - minutes * rate.per_minute).max(0.0);
        self.at = now;
        let allowed = self.spent + 1.0 <= f64::from(rate.burst);
        self.spent += f64::from(u8::from(allowed));
        allowed
    }
}
