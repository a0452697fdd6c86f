//! Getting one connection between two endpoints: whose request wins, and when to dial again.

use std::cmp::Ordering;
use std::time::Duration;

/// Nothing is sent before `Open`, so until then another attempt can take over what is queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Between attempts.
    Waiting,
    Dialling,
    /// Each has the peer's nonce.
    Accepting(u32),
    Open(u32),
    /// It has failed or been shut down, and its last completions are being collected.
    Ended,
}

/// What to do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Accept it, in place of the attempt that was under way.
    TakeOver,
    /// Accept it as a new connection, and end the one that the peer has forgotten, if any.
    Replace,
    /// Accept it as the other half of the endpoint's connection to itself.
    Loopback,
    Duplicate,
}

/// Judges a request by the state of the connection to its sender. `order` compares the sender's
/// name with ours.
pub fn judge(state: Option<State>, order: Ordering, nonce: u32) -> Verdict {
    match state {
        _ if order.is_eq() => Verdict::Loopback,
        Some(State::Dialling) if order.is_lt() => Verdict::Duplicate,
        Some(State::Accepting(known) | State::Open(known)) if known == nonce && nonce != 0 => {
            Verdict::Duplicate
        }
        Some(State::Waiting | State::Dialling | State::Accepting(_)) => Verdict::TakeOver,
        Some(State::Open(_) | State::Ended) | None => Verdict::Replace,
    }
}

/// Why an attempt came to nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    /// The peer's endpoint said no, or this one cannot dial.
    Refused,
    /// The peer is dialling too, or has yet to notice that the last connection ended.
    Duplicate,
    /// Nothing listens, which may be a restart, or nothing answered, which may be a busy rxm.
    Unanswered,
    /// There is no route to the host. Finding that out takes seconds.
    Unreachable,
}

/// The attempts that a connection has left.
#[derive(Clone, Copy, Debug, Default)]
pub struct Redial {
    attempts: u32,
    spent: u32,
}

impl Redial {
    const ALLOWANCE: u32 = 120;
    const FIRST_PAUSE: Duration = Duration::from_millis(10);

    /// How long to wait before the next attempt, or `None` to give up.
    pub fn after(&mut self, setback: Setback) -> Option<Duration> {
        self.spent += match setback {
            Setback::Refused => Self::ALLOWANCE,
            Setback::Unreachable => Self::ALLOWANCE / 3,
            Setback::Unanswered => Self::ALLOWANCE / 8,
            Setback::Duplicate => 1,
        };
        self.attempts += 1;
        let pause = Self::FIRST_PAUSE * (1 << (self.attempts - 1).min(7));
        (self.spent < Self::ALLOWANCE).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_setback_has_its_number_of_attempts() {
        let pauses = |setback| {
            let mut redial = Redial::default();
            std::iter::from_fn(|| redial.after(setback)).collect::<Vec<_>>()
        };
        assert_eq!(pauses(Setback::Refused).len(), 0);
        assert_eq!(pauses(Setback::Unreachable).len(), 2);
        assert_eq!(pauses(Setback::Unanswered).iter().sum::<Duration>().as_millis(), 1270);
        assert!(pauses(Setback::Duplicate).iter().sum::<Duration>().as_secs() > 120);
    }

    /// rdma_cm's messages, each with the attempt that it belongs to.
    #[derive(Clone, Copy, Debug)]
    enum Message {
        Request(u32, u32),
        Accept(u32, u32),
        Ready(u32),
        /// A rejection or a disconnection.
        End(u32),
    }

    #[derive(Clone, Copy, Debug)]
    struct Link {
        state: State,
        attempt: u32,
        nonce: u32,
    }

    /// Two endpoints, of which the second has the higher name.
    #[derive(Default)]
    struct Network {
        links: [Option<Link>; 2],
        inboxes: [VecDeque<Message>; 2],
        numbers: u32,
        /// Connections that were lost after they had opened.
        losses: u32,
    }

    impl Network {
        fn fresh(&mut self) -> Link {
            self.numbers += 1;
            Link { state: State::Waiting, attempt: 0, nonce: self.numbers }
        }

        /// A first send, or the end of a pause.
        fn dial(&mut self, who: usize) {
            let fresh = self.fresh();
            let link = self.links[who].get_or_insert(fresh);
            if link.state == State::Waiting {
                (link.state, link.attempt) = (State::Dialling, fresh.nonce);
                self.inboxes[1 - who].push_back(Message::Request(link.attempt, link.nonce));
            }
        }

        fn deliver(&mut self, who: usize) -> bool {
            let Some(message) = self.inboxes[who].pop_front() else { return false };
            let fresh = self.fresh();
            let (link, out) = (&mut self.links[who], &mut self.inboxes[1 - who]);
            match (message, link.as_mut()) {
                (Message::Request(attempt, nonce), _) => {
                    let verdict = judge(link.map(|link| link.state), (1 - who).cmp(&who), nonce);
                    if verdict == Verdict::Duplicate {
                        out.push_back(Message::End(attempt));
                        return true;
                    }
                    out.extend(link.map(|old| Message::End(old.attempt)));
                    self.losses += u32::from(verdict == Verdict::Replace && link.is_some());
                    let own = link.filter(|_| verdict == Verdict::TakeOver).unwrap_or(fresh).nonce;
                    *link = Some(Link { state: State::Accepting(nonce), attempt, nonce: own });
                    out.push_back(Message::Accept(attempt, own));
                }
                (Message::Accept(attempt, nonce), Some(own)) if own.attempt == attempt => {
                    own.state = State::Open(nonce);
                    out.push_back(Message::Ready(attempt));
                }
                (Message::Accept(attempt, _), _) => out.push_back(Message::End(attempt)),
                (Message::Ready(attempt), Some(own)) if own.attempt == attempt => {
                    let State::Accepting(nonce) = own.state else { panic!("{own:?}") };
                    own.state = State::Open(nonce);
                }
                (Message::End(attempt), Some(own)) if own.attempt == attempt => match own.state {
                    State::Open(_) => (*link, self.losses) = (None, self.losses + 1),
                    _ => (own.state, own.attempt) = (State::Waiting, 0),
                },
                _ => {}
            }
            true
        }

        /// Both ends send until nothing more happens. Says whether they share one connection.
        fn settle(&mut self) -> bool {
            for _ in 0..4 {
                (0..2).for_each(|who| self.dial(who));
                while self.deliver(0) | self.deliver(1) {}
            }
            let [Some(low), Some(high)] = self.links else { return false };
            let open = (State::Open(high.nonce), State::Open(low.nonce));
            low.attempt == high.attempt && (low.state, high.state) == open
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn crossing_requests_give_one_connection_and_lose_none(steps in vec((0..2_usize, 0..3), 0..40)) {
            let mut network = Network::default();
            for (who, step) in steps {
                if step == 0 { network.dial(who) } else { _ = network.deliver(who) }
            }
            prop_assert!(network.settle());
            prop_assert_eq!(network.losses, 0);
        }

        #[test]
        fn a_peer_that_disconnects_or_restarts_is_reached_again(steps in vec((0..2_usize, 0..8), 0..60)) {
            let mut network = Network::default();
            for (who, step) in steps {
                match step {
                    0 | 1 => network.dial(who),
                    2 => {
                        let old = network.links[who].take();
                        network.inboxes[1 - who].extend(old.map(|old| Message::End(old.attempt)));
                    }
                    // Its host restarts, so that the other end hears nothing.
                    3 if matches!(network.links[1 - who], Some(Link { state: State::Open(_), .. })) => {
                        network.links[who] = None;
                    }
                    _ => _ = network.deliver(who),
                }
            }
            prop_assert!(network.settle());
        }
    }
}
