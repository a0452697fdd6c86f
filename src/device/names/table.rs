//! The names that a listener serves, and how a name is put into any listener's table.

use crate::base::error::{Error, Result};
use crate::proto::addr::UdAddr;
use crate::proto::names::{ANY, Name, NameRequest, Service};

pub const MAX_NAMES: usize = 4096;

impl Name {
    pub fn of(addr: UdAddr) -> Self {
        Self { service: addr.service.into(), addr }
    }

    /// Stock leaves the service out of the address that it registers.
    fn is_rustverbs(&self) -> bool {
        self.addr.service != 0
    }
}

struct Entry {
    name: Name,
    /// Its service had an owner when it was added, and it lasts only as long as that.
    owned: bool,
}

/// Oldest first. `has_owner` tells whether a live process owns a service.
pub struct Table<F> {
    entries: Vec<Entry>,
    has_owner: F,
}

impl<F: Fn(u16) -> bool> Table<F> {
    pub fn new(has_owner: F) -> Self {
        Self { entries: Vec::new(), has_owner }
    }

    /// Only a query has a result: the protocol does not acknowledge a change.
    pub fn apply(&mut self, request: NameRequest) -> Option<Name> {
        match request {
            NameRequest::Query(service) => return self.find(service),
            NameRequest::Add(name) => self.add(name),
            NameRequest::Delete(name) => self.entries.retain(|entry| entry.name != name),
        }
        None
    }

    fn find(&mut self, service: Service) -> Option<Name> {
        let matches = |entry: &Entry| service == ANY || service == entry.name.service;
        loop {
            let index = self.entries.iter().position(matches)?;
            if self.entries[index].is_live(&self.has_owner) {
                return Some(self.entries[index].name);
            }
            self.entries.remove(index);
        }
    }

    /// Stock registers endpoints that have no service too. Its own listener drops those unless
    /// its table is empty, which this one never is for long.
    fn add(&mut self, name: Name) {
        if name.service == ANY || self.find(name.service).is_some() {
            return;
        }
        if self.entries.len() == MAX_NAMES {
            self.entries.retain(|entry| entry.is_live(&self.has_owner));
        }
        if self.entries.len() < MAX_NAMES {
            let owned = name.is_rustverbs() && (self.has_owner)(name.addr.service);
            self.entries.push(Entry { name, owned });
        }
    }
}

impl Entry {
    fn is_live(&self, has_owner: impl Fn(u16) -> bool) -> bool {
        !self.owned || has_owner(self.name.addr.service)
    }
}

/// Makes the listener behind `ask`, ours or stock's, serve a name whose service the caller owns.
pub fn publish(name: Name, mut ask: impl FnMut(NameRequest) -> Result<Option<Name>>) -> Result<()> {
    match ask(NameRequest::Query(name.service))? {
        Some(found) if found == name => return Ok(()),
        // The service is the caller's, so whoever left this has died.
        Some(found) if found.is_rustverbs() => ask(NameRequest::Delete(found))?,
        Some(_) => match ask(NameRequest::Query(ANY))? {
            // On stock's listener a name with no service answers for all, and lets no other in.
            Some(found) if found.service == ANY => ask(NameRequest::Delete(found))?,
            _ => return Err(Error::ADDRINUSE),
        },
        None => None,
    };
    ask(NameRequest::Add(name))?;
    match ask(NameRequest::Query(name.service))? {
        Some(found) if found == name => Ok(()),
        Some(_) => Err(Error::ADDRINUSE),
        None => Err(Error::NOSPC),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn ours(service: u16, qpn: u32) -> Name {
        Name::of(UdAddr { service, qpn, ..UdAddr::default() })
    }

    fn stocks(service: Service, qpn: u32) -> Name {
        Name { service, ..ours(0, qpn) }
    }

    fn publish_in(table: &mut Table<impl Fn(u16) -> bool>, name: Name) -> Result<()> {
        publish(name, |request| Ok(table.apply(request)))
    }

    #[test]
    fn the_first_name_stays_until_it_is_deleted_exactly() {
        let mut table = Table::new(|_| false);
        for name in [stocks(ANY, 1), stocks(9, 2), stocks(9, 3), stocks(7, 4)] {
            table.apply(NameRequest::Add(name));
        }
        table.apply(NameRequest::Delete(stocks(9, 3)));
        assert_eq!(table.find(9), Some(stocks(9, 2)));
        assert_eq!(table.find(ANY), Some(stocks(9, 2)));
        table.apply(NameRequest::Delete(stocks(9, 2)));
        assert_eq!(table.find(9), None);
        assert_eq!(table.find(ANY), Some(stocks(7, 4)));
    }

    #[test]
    fn a_name_dies_with_its_owner() {
        let dead = Cell::new(0);
        let mut table = Table::new(|service| service != dead.get());
        assert_eq!(publish_in(&mut table, ours(1, 10)), Ok(()));
        assert_eq!(publish_in(&mut table, ours(2, 20)), Ok(()));
        dead.set(1);
        assert_eq!(table.find(ANY), Some(ours(2, 20)));
        assert_eq!(table.find(1), None);
    }

    #[test]
    fn an_owner_replaces_its_predecessor_but_not_a_stock_endpoint() {
        let mut table = Table::new(|_| true);
        table.add(ours(1, 10));
        table.add(stocks(2, 20));
        assert_eq!(publish_in(&mut table, ours(1, 11)), Ok(()));
        assert_eq!(publish_in(&mut table, ours(2, 21)), Err(Error::ADDRINUSE));
        assert_eq!((table.find(1), table.find(2)), (Some(ours(1, 11)), Some(stocks(2, 20))));
    }

    #[test]
    fn a_full_table_takes_a_name_only_in_place_of_a_dead_one() {
        let dead = Cell::new(0);
        let mut table = Table::new(|service| service != dead.get());
        (1..=MAX_NAMES as u16).for_each(|service| table.add(ours(service, 1)));
        assert_eq!(publish_in(&mut table, ours(u16::MAX, 1)), Err(Error::NOSPC));
        dead.set(100);
        assert_eq!(publish_in(&mut table, ours(u16::MAX, 1)), Ok(()));
    }
}
