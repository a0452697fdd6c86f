//! Puts one request to a listener, within a bounded time.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::proto::names::{Flaw, MAX_LEN, Name, NameRequest, Reply};

/// Longer than a listener keeps silent clients, so that a crowd of them fails no request.
const TIMEOUT: Duration = Duration::from_secs(3);
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// Asks the first of a host's addresses that takes a connection, waiting up to `grace` for a listener
/// to start. When this returns, the listener has dealt with the request.
pub fn ask(host: &[SocketAddr], request: NameRequest, grace: Duration) -> io::Result<Option<Name>> {
    let start = Instant::now();
    let deadline = start + TIMEOUT;
    loop {
        match connect(host, deadline).and_then(|stream| exchange(stream, request, deadline)) {
            Err(error) if is_turned_away(&error) => {}
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused && start.elapsed() < grace => {}
            result => return result,
        }
        sleep(BUSY_PAUSE);
    }
}

fn is_turned_away(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(io::Error::from_raw_os_error(libc::ETIMEDOUT)) } else { Ok(left) }
}

fn connect(host: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let mut failure = ErrorKind::AddrNotAvailable.into();
    for (tried, addr) in host.iter().enumerate() {
        // An address that never answers must leave time for the others.
        let share = time_left(deadline)? / (host.len() - tried) as u32;
        match TcpStream::connect_timeout(addr, share) {
            Ok(stream) => return Ok(stream),
            Err(error) if is_turned_away(&error) => return Err(error),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn exchange(
    mut stream: TcpStream,
    request: NameRequest,
    deadline: Instant,
) -> io::Result<Option<Name>> {
    // A new connection has room for a request, and std sends with MSG_NOSIGNAL.
    stream.write_all(&request.encode())?;
    let (mut bytes, mut len) = ([0; MAX_LEN], 0);
    loop {
        stream.set_read_timeout(Some(time_left(deadline)?))?;
        match stream.read(&mut bytes[len..]) {
            Ok(0) if matches!(request, NameRequest::Query(_)) => {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            Ok(0) => return Ok(None),
            Ok(count) => len += count,
            Err(error) if super::is_transient(&error) => {}
            Err(error) => return Err(error),
        }
        match Reply::decode(&bytes[..len]) {
            Ok(Reply(name)) => return Ok(name),
            Err(Flaw::Incomplete) => {}
            Err(Flaw::Malformed) => return Err(io::Error::from_raw_os_error(libc::EPROTO)),
        }
    }
}
