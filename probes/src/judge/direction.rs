//! A network can fail one way only, so most things are known of each direction.

/// As seen from one node, or one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Inbound,
    Outbound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BothWays<T> {
    /// Of the probes that others send to it.
    pub inbound: T,
    /// Of those that it sends.
    pub outbound: T,
}

impl<T: Copy> BothWays<T> {
    pub fn get(&self, direction: Direction) -> T {
        match direction {
            Direction::Inbound => self.inbound,
            Direction::Outbound => self.outbound,
        }
    }

    pub fn get_mut(&mut self, direction: Direction) -> &mut T {
        match direction {
            Direction::Inbound => &mut self.inbound,
            Direction::Outbound => &mut self.outbound,
        }
    }

    pub fn either(&self, holds: impl Fn(T) -> bool) -> bool {
        holds(self.inbound) || holds(self.outbound)
    }

    pub fn map<U>(&self, change: impl Fn(T) -> U) -> BothWays<U> {
        BothWays {
            inbound: change(self.inbound),
            outbound: change(self.outbound),
        }
    }
}
