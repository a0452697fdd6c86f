//! The names that stock endpoints register with a listener, and how ours get into stock's listener.

use super::{ANY, Name, NameRequest, Service};
use crate::base::error::{Error, Result};

const MAX_NAMES: usize = 4096;

/// Oldest first.
#[derive(Default)]
pub struct Table(Vec<Name>);

impl Table {
    pub fn find(&self, service: Service) -> Option<Name> {
        self.0.iter().copied().find(|name| service == ANY || service == name.service)
    }

    /// Stock registers endpoints that have no service too. Its own listener drops those unless its
    /// table is empty, and this listener always has a name.
    pub fn add(&mut self, name: Name) {
        let is_new = name.service != ANY && self.find(name.service).is_none();
        if is_new && self.0.len() < MAX_NAMES && self.0.try_reserve(1).is_ok() {
            self.0.push(name);
        }
    }

    pub fn delete(&mut self, name: Name) {
        self.0.retain(|listed| *listed != name);
    }
}

/// Puts a request to a listener, ours or stock's. Only a query has a result.
pub trait Ask: FnMut(NameRequest) -> Result<Option<Name>> {}

impl<F: FnMut(NameRequest) -> Result<Option<Name>>> Ask for F {}

/// Checks that no stock endpoint has a service which the caller is about to own.
pub fn make_way(service: Service, mut ask: impl Ask) -> Result<()> {
    let Some(found) = ask(NameRequest::Query(service))? else { return Ok(()) };
    // Stock leaves the service out of its address, so one that has it is of an owner that died.
    // On stock's listener, a name with no service answers for all, and lets no other in.
    if found.addr.service == 0 && ask(NameRequest::Query(ANY))?.is_none_or(|any| any.service != ANY)
    {
        return Err(Error::ADDRINUSE);
    }
    ask(NameRequest::Delete(found)).map(drop)
}

/// Makes the listener answer with `name`, whose service the caller owns.
pub fn register(name: Name, mut ask: impl Ask) -> Result<()> {
    match ask(NameRequest::Query(name.service))? {
        Some(found) if found == name => return Ok(()),
        Some(found) => _ = ask(NameRequest::Delete(found))?,
        None => {}
    }
    ask(NameRequest::Add(name))?;
    if ask(NameRequest::Query(name.service))? == Some(name) { Ok(()) } else { Err(Error::NOSPC) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::addr::UdAddr;

    fn ours(service: u16, qpn: u32) -> Name {
        Name::of(UdAddr { service, qpn, ..UdAddr::default() })
    }

    fn stocks(service: Service, qpn: u32) -> Name {
        Name { service, ..ours(0, qpn) }
    }

    fn asking(table: &mut Table) -> impl Ask {
        |request| {
            match request {
                NameRequest::Query(service) => return Ok(table.find(service)),
                NameRequest::Add(name) => table.add(name),
                NameRequest::Delete(name) => table.delete(name),
            }
            Ok(None)
        }
    }

    #[test]
    fn the_first_name_stays_until_it_is_deleted_exactly() {
        let mut table = Table::default();
        for name in [stocks(ANY, 1), stocks(9, 2), stocks(9, 3), stocks(7, 4)] {
            table.add(name);
        }
        table.delete(stocks(9, 3));
        assert_eq!([9, ANY].map(|service| table.find(service)), [Some(stocks(9, 2)); 2]);
        table.delete(stocks(9, 2));
        assert_eq!([9, ANY].map(|service| table.find(service)), [None, Some(stocks(7, 4))]);
    }

    #[test]
    fn an_owner_replaces_its_predecessor_but_not_a_stock_endpoint() {
        let mut table = Table(vec![ours(1, 10), stocks(2, 20)]);
        assert_eq!(make_way(2, asking(&mut table)), Err(Error::ADDRINUSE));
        assert_eq!(make_way(1, asking(&mut table)), Ok(()));
        assert_eq!(register(ours(1, 11), asking(&mut table)), Ok(()));
        assert_eq!(table.0, [stocks(2, 20), ours(1, 11)]);
    }
}
