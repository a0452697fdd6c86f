//! Builds the release library, and runs the commands that test it from outside.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The library that ships. `cargo test` itself builds no `cdylib`.
pub static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(ROOT).join("target");
    run(Command::new(env!("CARGO")).args(["build", "--release", "--target-dir"]).arg(&target));
    target.join("release/librustverbs_fi.so")
});

/// Returns the command's standard output, or panics with all that it printed.
pub fn run(command: &mut Command) -> String {
    let output = command
        .current_dir(ROOT)
        .output()
        .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}
