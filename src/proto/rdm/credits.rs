//! ofi_rxm's credits, for devices on which a send that finds no receive ends the connection.
//!
//! A credit is one receive at the peer. Each end starts with one, and spends its last only on a
//! packet of credits, so that two ends that are both short can still grant each other more.

#[derive(Clone, Copy, Debug)]
pub struct Credits {
    held: u64,
    /// Receives that the peer has not heard of.
    owed: u32,
    /// Credits go out in batches of this many. It is above one, as a batch costs a receive itself.
    batch: u32,
}

impl Credits {
    /// With fewer receives than this, a peer could wait for a batch that never fills.
    pub const MIN_RECEIVES: u32 = 6;

    /// For a connection on which `receives` have been posted.
    pub fn new(receives: u32) -> Self {
        Self { held: 1, owed: receives - 1, batch: receives / 2 }
    }

    pub fn can_send(&self) -> bool {
        self.held > 1
    }

    pub fn spend(&mut self) {
        self.held -= 1;
    }

    pub fn gain(&mut self, count: u64) {
        self.held = self.held.saturating_add(count);
    }

    pub fn reposted(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// How many to grant, if it is time and there is a credit to do it with.
    pub fn due(&self) -> Option<u64> {
        (self.owed >= self.batch && self.held > 0).then_some(self.owed.into())
    }

    /// What was due has been sent, which [`Self::spend`] accounts for.
    pub fn granted(&mut self) {
        self.owed = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    struct End {
        credits: Credits,
        receives: u32,
        unsent: u32,
        /// The credits in each packet that has taken one of its receives.
        arrived: VecDeque<u64>,
    }

    /// Has one end take a packet or send one, and says whether it could.
    fn step(ends: &mut [End; 2], who: bool, read: bool) -> bool {
        let [own, other] = ends.get_disjoint_mut([usize::from(who), usize::from(!who)]).unwrap();
        if read {
            let Some(count) = own.arrived.pop_front() else { return false };
            own.credits.reposted();
            own.credits.gain(count);
            return true;
        }
        match own.credits.due() {
            Some(count) => (other.arrived.push_back(count), own.credits.granted()),
            None if own.unsent > 0 && own.credits.can_send() => {
                (other.arrived.push_back(0), own.unsent -= 1)
            }
            None => return false,
        };
        own.credits.spend();
        assert!(other.arrived.len() <= other.receives as usize, "a send found no receive");
        true
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_send_finds_a_receive_and_traffic_comes_to_rest(
            sizes in prop::array::uniform2((Credits::MIN_RECEIVES..20, 0..200_u32)),
            schedule in vec((any::<bool>(), any::<bool>(), 1..12), 0..200),
        ) {
            let mut ends = sizes.map(|(receives, unsent)| {
                End { credits: Credits::new(receives), receives, unsent, arrived: VecDeque::new() }
            });
            for (who, read, times) in schedule {
                (0..times).for_each(|_| _ = step(&mut ends, who, read));
            }
            let moves = [(false, false), (false, true), (true, false), (true, true)];
            let rested = (0..5_000).any(|_| !moves.iter().any(|&(who, read)| step(&mut ends, who, read)));
            prop_assert!(rested);
            prop_assert_eq!(ends.map(|end| end.unsent), [0, 0]);
        }
    }
}
