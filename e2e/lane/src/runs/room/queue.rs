//! Who holds room, who waits for it, and whose turn it is. Nothing here waits, or looks at a cluster.

use std::collections::{BTreeMap, BTreeSet};

/// A test, or whatever else holds room until it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holder {
    /// A test that uses the harness, by its connection.
    Session(u64),
    /// One behind the gateway proxy.
    Scope(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    /// Room for so many at once, until the holder leaves.
    Reservation(usize),
    /// Room for the sandbox with this name.
    Sandbox(String),
}

#[derive(Clone, Debug)]
pub struct Ask {
    pub holder: Holder,
    pub test: String,
    pub need: Need,
    /// Whether the holder can give nothing back while this waits. A script with several workers can.
    pub is_sequential: bool,
}

#[derive(Clone, Default)]
struct Holding {
    reserved: usize,
    /// A name is there twice while a second create of it is under way.
    sandboxes: Vec<String>,
}

impl Holding {
    fn size(&self) -> usize {
        self.reserved.max(self.sandboxes.len())
    }

    fn remove(&mut self, name: &str) -> bool {
        self.sandboxes.iter().position(|held| held == name).map(|at| self.sandboxes.remove(at)).is_some()
    }

    fn with(mut self, need: &Need) -> Self {
        match need {
            Need::Reservation(count) => self.reserved = *count,
            Need::Sandbox(name) => self.sandboxes.push(name.clone()),
        }
        self
    }
}

pub type Ticket = u64;

#[derive(Default)]
pub struct Queue {
    holdings: BTreeMap<Holder, Holding>,
    waiting: BTreeMap<Ticket, Ask>,
    issued: Ticket,
}

impl Queue {
    pub fn enter(&mut self, ask: Ask) -> Ticket {
        self.issued += 1;
        self.waiting.insert(self.issued, ask);
        self.issued
    }

    pub fn withdraw(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
    }

    pub fn waiting(&self) -> &BTreeMap<Ticket, Ask> {
        &self.waiting
    }

    pub fn held(&self) -> usize {
        self.holdings.values().map(Holding::size).sum()
    }

    pub fn held_by(&self, holder: Holder) -> usize {
        self.holdings.get(&holder).map_or(0, Holding::size)
    }

    pub fn sandboxes(&self) -> BTreeSet<String> {
        self.holdings.values().flat_map(|holding| holding.sandboxes.clone()).collect()
    }

    fn after(&self, ask: &Ask) -> Holding {
        self.holdings.get(&ask.holder).cloned().unwrap_or_default().with(&ask.need)
    }

    /// How much the holder would have in all.
    pub fn total_for(&self, ask: &Ask) -> usize {
        self.after(ask).size()
    }

    /// Grants `ticket` if it is its turn and the run may have `capacity` in all.
    ///
    /// Tests that are under way go first, because they cannot give their room back before they get more. The others go
    /// in the order in which they came, and none overtakes one that needs more.
    pub fn grant(&mut self, ticket: Ticket, capacity: usize) -> bool {
        let (held, is_under_way) = (self.held(), |ask: &Ask| ask.is_sequential && self.held_by(ask.holder) > 0);
        let fits = |ask: &Ask| match self.total_for(ask).saturating_sub(self.held_by(ask.holder)) {
            0 => true,
            more => held + more <= capacity,
        };
        let Some(ask) = self.waiting.get(&ticket).filter(|ask| fits(ask)) else { return false };
        let is_ahead = |(other, theirs): (&Ticket, &Ask)| match is_under_way(ask) {
            true => *other < ticket && is_under_way(theirs) && fits(theirs),
            false => *other < ticket || is_under_way(theirs),
        };
        if self.waiting.iter().any(is_ahead) {
            return false;
        }
        let (holder, holding) = (ask.holder, self.after(ask));
        self.holdings.insert(holder, holding);
        self.waiting.remove(&ticket).is_some()
    }

    /// If every holder is waiting and none can go on, the latest of their tickets.
    pub fn deadlocked(&self, capacity: usize) -> Option<Ticket> {
        let ticket_of =
            |holder: &Holder| self.waiting.iter().rfind(|(_, ask)| ask.holder == *holder && ask.is_sequential);
        let holders = self.holdings.iter().filter(|(_, holding)| holding.size() > 0);
        let waits = holders.map(|(holder, _)| ticket_of(holder)).collect::<Option<Vec<_>>>()?;
        let is_stuck =
            |ask: &Ask| self.held() - self.held_by(ask.holder) + self.total_for(ask) > capacity.max(self.held());
        waits.iter().all(|(_, ask)| is_stuck(ask)).then(|| waits.iter().map(|(ticket, _)| **ticket).max())?
    }

    /// Gives back the room of the sandbox with this name, whoever has it unless `holder` says, and ends any wait for it.
    pub fn give(&mut self, holder: Option<Holder>, name: &str) {
        let is_meant = |other: &Holder| holder.is_none_or(|holder| holder == *other);
        self.waiting.retain(|_, ask| !is_meant(&ask.holder) || ask.need != Need::Sandbox(name.into()));
        self.holdings.iter_mut().filter(|(other, _)| is_meant(other)).any(|(_, holding)| holding.remove(name));
    }

    pub fn rename(&mut self, holder: Holder, from: &str, to: &str) {
        if let Some(holding) = self.holdings.get_mut(&holder)
            && holding.remove(from)
        {
            holding.sandboxes.push(to.into());
        }
    }

    pub fn leave(&mut self, holder: Holder) {
        self.holdings.remove(&holder);
        self.waiting.retain(|_, ask| ask.holder != holder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Test {
        holder: Holder,
        /// What it has yet to ask for, last first.
        needs: Vec<Need>,
        ticket: Option<Ticket>,
        has_reserved: bool,
    }

    /// Tests take one step each, at random. Some are killed, and the one that a deadlock picks fails.
    #[test]
    fn nobody_starves_and_the_room_is_never_exceeded() {
        for seed in 0..1500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (capacity, mut queue, all_reserve) = (rng.usize(1..6), Queue::default(), rng.bool());
            let test = |number| {
                let (count, has_reserved) = (rng.usize(1..=capacity), all_reserve || rng.bool());
                let sandboxes = (0..count).map(|at| Need::Sandbox(format!("{number}-{at}")));
                let needs = sandboxes.chain(has_reserved.then_some(Need::Reservation(count))).collect();
                Test { holder: Holder::Session(number), needs, ticket: None, has_reserved }
            };
            let mut tests = Vec::from_iter((0..12).map(test));
            for _ in 0..20_000 {
                let Some(at) = rng.choice(0..tests.len()) else { break };
                let (test, is_killed) = (&mut tests[at], rng.u8(..50) == 0);
                let has_ended = match test.ticket {
                    Some(ticket) => {
                        let is_new = queue.held_by(test.holder) == 0;
                        if queue.grant(ticket, capacity) {
                            assert!(
                                !is_new || queue.waiting().keys().all(|other| *other > ticket),
                                "seed {seed}: it overtook"
                            );
                            test.ticket = None;
                        }
                        let fails = queue.deadlocked(capacity) == Some(ticket);
                        assert!(!fails || !test.has_reserved, "seed {seed}: a test with a reservation has failed");
                        fails
                    }
                    None => {
                        let ask = |need| Ask { holder: test.holder, test: String::new(), need, is_sequential: true };
                        test.ticket = test.needs.pop().map(|need| queue.enter(ask(need)));
                        test.ticket.is_none()
                    }
                };
                if has_ended || is_killed {
                    queue.leave(tests.swap_remove(at).holder);
                }
                assert!(queue.held() <= capacity, "seed {seed}");
            }
            assert_eq!((tests.len(), queue.held(), queue.waiting().len()), (0, 0, 0), "seed {seed}");
        }
    }
}
