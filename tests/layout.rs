//! Every structure in `src/ffi/sys` has the size, alignment and field offsets that the C compiler
//! gives it. A Rust program is generated that prints what rustc chose, as C assertions.

#[expect(dead_code, reason = "the release library is not needed here")]
mod support;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use support::{ROOT, run};

const HEADERS: &str = "rdma/fabric rdma/fi_atomic rdma/fi_cm rdma/fi_collective rdma/fi_domain \
    rdma/fi_endpoint rdma/fi_eq rdma/fi_rma rdma/fi_tagged rdma/providers/fi_prov \
    infiniband/verbs infiniband/ib rdma/rdma_cma stddef";

/// Later releases of libfabric and rdma-core append to these.
const GROWING: [&str; 5] =
    ["fi_cq_err_entry", "fi_domain_attr", "fi_mr_attr", "fi_ops_av", "ibv_port_attr"];

const PRELUDE: &str = r#"
    fn check(c: &str, relation: &str, rust: usize) {
        println!("_Static_assert({c} {relation} {rust}, \"{c} is {rust} in Rust\");");
    }
    fn size_of_field<T, F>(_: fn(&T) -> *const F) -> usize { size_of::<F>() }
"#;

struct Record<'a> {
    /// `struct` or `union`.
    kind: &'a str,
    name: &'a str,
    /// Names, and the first line of each type.
    fields: Vec<(&'a str, &'a str)>,
}

/// The records in bindgen's output, as rustfmt lays it out.
fn records(source: &str) -> Vec<Record<'_>> {
    let mut lines = source.lines();
    let mut records = Vec::new();
    while let Some(line) = lines.next() {
        if let ["pub", kind @ ("struct" | "union"), name, "{"] =
            line.split(' ').collect::<Vec<_>>()[..]
        {
            let body = lines.by_ref().take_while(|line| *line != "}");
            let fields = body.filter_map(|line| line.strip_prefix("    pub ")?.split_once(':'));
            let fields = fields.map(|(name, ty)| (name, ty.trim().trim_end_matches(','))).collect();
            records.push(Record { kind, name, fields });
        }
    }
    records
}

/// Adds the checks of `record`'s fields. It lies within the C type `outer`, at the offset that the
/// Rust expression `base` gives, and C names its fields with `path` in front.
fn check_fields(
    program: &mut String,
    all: &[Record<'_>],
    record: &Record<'_>,
    (outer, path, base): (&str, &str, &str),
) {
    let name = record.name;
    for &(field, ty) in record.fields.iter().filter(|(field, _)| *field != "bindgen_union_field") {
        let offset = format!("{base} + std::mem::offset_of!({name}, {field})");
        // bindgen appends an underscore to a name that Rust reserves.
        let member = format!("{path}{}", field.strip_suffix('_').unwrap_or(field));
        if let Some(nested) =
            all.iter().find(|nested| nested.name == ty && ty.contains("__bindgen"))
        {
            let path = if field.starts_with("__bindgen") { path.into() } else { member + "." };
            check_fields(program, all, nested, (outer, &path, &offset));
            continue;
        }
        writeln!(program, r#"check("offsetof({outer}, {member})", "==", {offset});"#).unwrap();
        if !ty.starts_with("__") {
            let size =
                format!("size_of_field(|record: &{name}| unsafe {{ &raw const record.{field} }})");
            writeln!(program, r#"check("sizeof((({outer} *)0)->{member})", "==", {size});"#)
                .unwrap();
        }
    }
}

fn program(sys: &Path) -> String {
    let source = ["fabric.rs", "verbs.rs"].map(|file| fs::read_to_string(sys.join(file)).unwrap());
    let source = source.concat();
    let all = records(&source);
    let mut program = format!("#![allow(warnings)] #[path = {:?}] mod sys;\n", sys.join("mod.rs"));
    writeln!(program, "use sys::*; {PRELUDE} fn main() {{").unwrap();
    // One with no public field is opaque, and an unnamed one is checked where it is used.
    for record in all.iter().filter(|r| !r.fields.is_empty() && !r.name.contains("__bindgen")) {
        let (name, outer) = (record.name, format!("{} {}", record.kind, record.name));
        let relation = if GROWING.contains(&name) { ">=" } else { "==" };
        writeln!(program, r#"check("sizeof({outer})", "{relation}", size_of::<{name}>());"#)
            .unwrap();
        writeln!(program, r#"check("_Alignof({outer})", "==", align_of::<{name}>());"#).unwrap();
        check_fields(&mut program, &all, record, (&outer, "", "0"));
    }
    program + "}"
}

#[test]
fn bindings_have_the_c_compilers_layout() {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("layout");
    fs::create_dir_all(scratch.join("src")).unwrap();
    let manifest =
        "[package]\nname = 'layout'\nedition = '2024'\n[workspace]\n[dependencies]\nlibc = '0.2'";
    fs::write(scratch.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(ROOT).join("Cargo.lock"), scratch.join("Cargo.lock")).unwrap();
    fs::write(scratch.join("src/main.rs"), program(&Path::new(ROOT).join("src/ffi/sys"))).unwrap();
    let assertions = run(Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--offline", "--manifest-path"])
        .arg(scratch.join("Cargo.toml"))
        .env("CARGO_TARGET_DIR", scratch.join("target")));
    for expected in ["sizeof(struct fi_info)", "offsetof(struct ibv_send_wr, wr.ud.remote_qkey)"] {
        assert!(assertions.contains(expected), "{expected} went unchecked");
    }

    let includes: String =
        HEADERS.split(' ').map(|name| format!("#include <{name}.h>\n")).collect();
    fs::write(scratch.join("layout.c"), includes + &assertions).unwrap();
    run(Command::new("cc").args(["-std=gnu11", "-fsyntax-only"]).arg(scratch.join("layout.c")));
}
