//! Runs the C suite and the examples on the release library over the simulated NIC.
//! Needs no root, device or guest.

mod support;

use std::env;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use support::{LIBRARY, ROOT, run};

const SUITE: &str = "target/tests/api";
/// `SIMNIC_ADDR` in `simnic.h`.
const ADDRESS: &str = "127.0.10.1";

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, |n| n.get().min(8))
}

static BUILT: LazyLock<()> = LazyLock::new(|| {
    for directory in ["tests/simnic", "tests", "examples"] {
        run(Command::new("make").args(["-s", "-j", &cores().to_string(), "-C", directory]));
    }
});

/// A command with the simulated NIC beneath it, and none of the caller's fabric settings.
fn simulated(program: &str) -> Command {
    LazyLock::force(&BUILT);
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let prefixes = ["FI_", "SIMNIC_", "RUSTVERBS_TEST_"];
        if prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
        .env("LD_PRELOAD", Path::new(ROOT).join("target/simnic/libsimnic.so"))
        .env("FI_PROVIDER_PATH", LIBRARY.parent().expect("the library is in a directory"));
    command
}

/// Runs one suite at a time, since each fills the machine, and prints its closing line.
fn suite(command: &mut Command) {
    // Cases mostly wait, except under valgrind.
    let jobs = if command.get_program() == SUITE { (3 * cores()).min(16) } else { cores() };
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let output = run(command.args(["--jobs", &jobs.to_string()]));
    let closing = output.lines().last().unwrap_or_default();
    assert!(closing.contains(" passed, 0 failed"), "{output}");
    println!("{closing}");
}

#[test]
fn whole_suite_on_roce_v2() {
    suite(&mut simulated(SUITE));
}

macro_rules! profiles {
    ($($test:ident: $profile:literal,)*) => {$(
        #[test]
        fn $test() {
            suite(simulated(SUITE).env("SIMNIC_PROFILE", $profile).arg("--light"));
        }
    )*};
}

profiles! {
    suite_on_roce_v1: "roce-v1",
    suite_on_infiniband_without_grh: "ib",
    suite_on_infiniband_with_grh: "ib-grh",
    suite_on_two_ports: "two-ports",
    suite_without_inline_data: "no-inline",
    suite_with_one_sge: "one-sge",
    suite_on_bnxt_re: "bnxt_re",
    suite_on_cxgb4: "cxgb4",
    suite_on_hfi1: "hfi1",
    suite_on_irdma: "irdma",
    suite_on_irdma_in_roce_mode: "irdma,roce-v2",
    suite_on_mlx5: "mlx5",
    suite_on_qedr: "qedr",
    suite_on_siw: "siw",
}

#[test]
fn simulated_nic_keeps_its_own_rules() {
    LazyLock::force(&BUILT);
    let output = run(Command::new("make").args(["-s", "-C", "tests/simnic", "check"]));
    assert!(output.ends_with(" passed, 0 failed\n"), "{output}");
}

/// A simulated NIC that only our provider could use would prove little.
#[test]
fn stock_provider_passes_the_basic_transfers() {
    for profile in ["roce-v2", "ib"] {
        suite(
            simulated(SUITE)
                .envs([("FI_PROVIDER", "verbs"), ("SIMNIC_PROFILE", profile)])
                .arg("--basic"),
        );
    }
}

/// A sample, unless `RUSTVERBS_VALGRIND_EVERY` is 1, as in `make fabtests`.
#[test]
fn suite_under_valgrind() {
    let every = env::var("RUSTVERBS_VALGRIND_EVERY").unwrap_or("4".into());
    suite(simulated("valgrind").args([
        "--quiet",
        "--error-exitcode=99",
        "--leak-check=full",
        "--show-leak-kinds=definite",
        "--errors-for-leak-kinds=definite",
        "--fair-sched=yes",
        "--suppressions=tests/valgrind.supp",
        SUITE,
        "--light",
        "--every",
        &every,
    ]));
}

#[test]
fn examples_name_their_senders() {
    for profile in ["roce-v2", "ib,no-inline"] {
        let free = TcpListener::bind("127.0.0.1:0").and_then(|socket| socket.local_addr());
        let port = free.expect("a free port").port().to_string();
        let output = run(simulated("examples/check")
            .env("SIMNIC_PROFILE", profile)
            .env("FI_RUSTVERBS_DGRAM_NAME_SERVER_PORT", port)
            .arg(ADDRESS));
        assert!(output.ends_with("6 passed, 0 failed\n"), "{output}");
    }
}
