//! The pages are embedded by a macro, which cannot tell Cargo what it has read.

fn main() {
    println!("cargo::rerun-if-changed=ui/dist");
}
