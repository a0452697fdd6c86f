//! The fast path runs outside the panic guard, where a panic would abort the program. This reads
//! the release library's machine code, and finds that no such entry point can reach one.

mod support;

use std::collections::{BTreeSet, HashMap};
use std::process::Command;
use support::{LIBRARY, run};

/// Modules of `abi::ops`, and their entry points that have no guard. An RDM endpoint's read is not
/// here: it guards most of its work within one function, which this search cannot see into.
const FAST_PATH: [(&str, &[&str]); 6] = [
    ("msg", &["send", "senddata", "sendv", "sendmsg", "inject", "injectdata"]),
    ("rma", &["read", "readv", "readmsg", "write", "writev", "writemsg", "writedata", "inject"]),
    ("recv", &["recv"]),
    ("cq", &["read", "readfrom", "readfromconn"]),
    ("rdm::msg", &["recv", "recvv", "recvmsg", "send", "sendv", "sendmsg", "senddata", "inject"]),
    ("rdm::msg", &["trecv", "trecvv", "trecvmsg", "tsend", "tsendv", "tsendmsg", "tinject"]),
];

/// Only a function that catches panics calls this.
const CATCH: &str = "std::panicking::catch_unwind::cleanup";

struct Function {
    name: String,
    /// The addresses that it calls or jumps to directly.
    targets: BTreeSet<u64>,
}

/// The library's functions, by address. Each instance of a generic one is there.
struct Code(HashMap<u64, Function>);

impl Code {
    fn disassemble() -> Self {
        let options = ["--disassemble", "--demangle", "--no-show-raw-insn"];
        let listing = run(Command::new("objdump").args(options).arg(&*LIBRARY));
        let address = |text: &str| u64::from_str_radix(text, 16).ok();
        let function = |block: &str| {
            let mut lines = block.lines();
            let (start, name) = lines.next()?.strip_suffix(">:")?.split_once(" <")?;
            let targets = lines
                .filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                    [_, op, target, ..] if op == "call" || op.starts_with('j') => address(target),
                    _ => None,
                })
                .collect();
            Some((address(start)?, Function { name: name.to_owned(), targets }))
        };
        Self(listing.split("\n\n").filter_map(function).collect())
    }

    fn callees(&self, function: &Function) -> impl Iterator<Item = (u64, &Function)> {
        function.targets.iter().filter_map(|&target| Some((target, self.0.get(&target)?)))
    }

    fn is_guarded(&self, function: &Function) -> bool {
        self.callees(function).any(|(_, callee)| callee.name == CATCH)
    }

    /// A chain of calls from a function to a panic, with no guard on the way.
    fn way_to_panic(&self, function: &Function, seen: &mut BTreeSet<u64>) -> Option<String> {
        if function.name.starts_with("core::panicking::") || function.name.contains("alloc_error") {
            return Some(function.name.clone());
        }
        let is_rdm_twin = function.name.contains("::rdm::") && function.name.ends_with("::general");
        self.callees(function)
            .filter(|(_, callee)| !self.is_guarded(callee))
            // An RDM call's general twin only calls guarded code, but has a stop for unwinding.
            .filter(|(_, callee)| !(is_rdm_twin && callee.name.ends_with("panic_cannot_unwind")))
            .find_map(|(at, callee)| seen.insert(at).then(|| self.way_to_panic(callee, seen))?)
            .map(|rest| format!("{} -> {rest}", function.name))
    }
}

#[test]
fn fast_path_cannot_panic() {
    let code = Code::disassemble();
    let way_to_panic = |function| code.way_to_panic(function, &mut BTreeSet::new());
    let mut ours = code.0.values().filter(|function| function.name.starts_with("rustverbs_fi::"));
    assert!(ours.any(|function| way_to_panic(function).is_some()), "the search finds no panic");

    let mut faults = BTreeSet::new();
    for (module, entries) in FAST_PATH {
        for entry in entries {
            let name = format!("rustverbs_fi::abi::ops::{module}::{entry}");
            let instances: Vec<_> = code.0.values().filter(|each| each.name == name).collect();
            assert!(!instances.is_empty(), "the library has no function {name}");
            faults.extend(instances.into_iter().filter_map(way_to_panic));
        }
    }
    assert!(faults.is_empty(), "the fast path can panic: {faults:#?}");
}
