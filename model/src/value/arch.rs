//! The architecture of a VM or a node.

use super::keyword;

keyword! {
    #[derive(Default)]
    Arch, "architecture" {
        #[default]
        Amd64 = "amd64" | "x86_64" | "x64",
        Arm64 = "arm64" | "aarch64",
    }
}
