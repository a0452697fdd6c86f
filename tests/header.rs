//! The extension header matches its Rust source, and is clean as C99 and as C++.

use std::process::Command;
use std::{env, fs};

const HEADER: &str = "include/rdma/fi_ext_rustverbs.h";
const SOURCE: &str = "src/abi/ops/extension.rs";

/// A `#define` for each C string constant, since cbindgen passes over those.
fn string_constants() -> String {
    let source = fs::read_to_string(SOURCE).unwrap();
    source
        .lines()
        .filter_map(|line| line.strip_prefix("pub const ")?.split_once(": &CStr = c"))
        .map(|(name, literal)| format!("\n#define {name} {}", literal.trim_end_matches(';')))
        .collect()
}

#[test]
fn header_is_current() {
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file("ci/header.toml").unwrap())
        .with_after_include(string_constants())
        .with_src(SOURCE)
        .generate()
        .unwrap()
        .write(&mut generated);
    if env::var_os("RUSTVERBS_WRITE_HEADER").is_some() {
        fs::write(HEADER, &generated).unwrap();
    }
    assert!(fs::read(HEADER).unwrap() == generated, "{HEADER} is stale: run `make header`");
}

/// Compiles the header with nothing before it, and twice over to try its guard.
fn assert_clean(compiler: &str, language: &str, standard: &str) {
    let output = Command::new(compiler)
        .args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", standard])
        .args(["-include", HEADER, "-include", HEADER, "-x", language, "/dev/null"])
        .output()
        .unwrap_or_else(|error| panic!("cannot run {compiler}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn header_is_clean_c99() {
    assert_clean("cc", "c", "-std=c99");
}

#[test]
fn header_is_clean_cpp() {
    assert_clean("c++", "c++", "-std=c++11");
}
