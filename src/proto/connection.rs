//! The life of one connection, as a machine that takes inputs and returns what to do.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing has been asked for yet.
    Idle,
    /// The endpoint was opened from a request that has not been accepted yet.
    Requested,
    ResolvingAddress,
    ResolvingRoute,
    Connecting,
    Accepting,
    Connected,
    /// The program has shut the connection down, and the peer has not answered yet.
    Closing,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    AddressResolved,
    RouteResolved,
    /// The peer accepted, and waits for our QP.
    Response,
    Established,
    /// A rejection, a time-out, a step that failed, or the loss of the device.
    Failed,
    /// The QP has moved to the error state.
    TransferFailed,
    Disconnected,
    /// `fi_shutdown`.
    Shutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    ResolveRoute,
    SendRequest,
    /// Ready the QP and confirm. Success is the input `Established`.
    Establish,
    /// Flush the QP, and tell the peer.
    HangUp,
    ReportConnected,
    ReportShutdown,
    ReportError,
}

impl State {
    /// Whether only an event from rdma_cm leads on from here.
    pub fn awaits_answer(self) -> bool {
        !matches!(self, Self::Idle | Self::Requested | Self::Connected | Self::Ended)
    }

    /// The next state and the actions that lead there. An input that is out of place, as late
    /// events are, changes nothing.
    pub fn step(self, input: Input) -> (Self, &'static [Action]) {
        use {Action::*, Input::*, State::*};
        match (self, input) {
            (ResolvingAddress, AddressResolved) => (ResolvingRoute, &[ResolveRoute]),
            (ResolvingRoute, RouteResolved) => (Connecting, &[SendRequest]),
            (Connecting, Response) => (Connecting, &[Establish]),
            (Connecting | Accepting, Established) => (Connected, &[ReportConnected]),

            // Traffic can overtake the last step of the handshake, so this connection was up.
            (Accepting, TransferFailed | Disconnected) => {
                (Ended, &[ReportConnected, HangUp, ReportShutdown])
            }
            (Connected, Failed | TransferFailed | Disconnected) => {
                (Ended, &[HangUp, ReportShutdown])
            }
            (Connected, Shutdown) => (Closing, &[HangUp]),
            (Closing, Failed | Disconnected) => (Ended, &[ReportShutdown]),
            (Closing | Ended, _) => (self, &[]),

            (_, Failed | TransferFailed | Disconnected) => (Ended, &[HangUp, ReportError]),
            (_, Shutdown) => (Ended, &[HangUp]),
            _ => (self, &[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::{Action::*, Input::*, State::*, *};

    fn run(mut state: State, inputs: &[Input]) -> (State, Vec<Action>) {
        let mut actions = Vec::new();
        for &input in inputs {
            let (next, more) = state.step(input);
            state = next;
            actions.extend(more);
        }
        (state, actions)
    }

    #[test]
    fn an_active_side_resolves_connects_and_establishes() {
        assert_eq!(
            run(ResolvingAddress, &[AddressResolved, RouteResolved, Response, Established]),
            (Connected, vec![ResolveRoute, SendRequest, Establish, ReportConnected])
        );
    }

    #[test]
    fn a_failed_transfer_and_a_disconnect_give_one_shutdown() {
        let expected = (Ended, vec![HangUp, ReportShutdown]);
        assert_eq!(run(Connected, &[TransferFailed, Disconnected]), expected);
        assert_eq!(run(Connected, &[Shutdown, TransferFailed, Disconnected]), expected);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn reports_come_once_and_in_order(
            start in select(&[Idle, Requested, ResolvingAddress, Connecting, Accepting][..]),
            inputs in vec(select(&[
                AddressResolved, RouteResolved, Response, Established,
                Failed, TransferFailed, Disconnected, Shutdown,
            ][..]), 0..12),
        ) {
            let (state, mut actions) = run(start, &inputs);
            let hang_ups = actions.iter().filter(|&&action| action == HangUp).count();
            prop_assert_eq!(hang_ups, usize::from(matches!(state, Closing | Ended)));
            actions.retain(|action| matches!(action, ReportConnected | ReportShutdown | ReportError));
            prop_assert!(matches!(
                actions[..],
                [] | [ReportError] | [ReportConnected] | [ReportConnected, ReportShutdown]
            ));
        }
    }
}
