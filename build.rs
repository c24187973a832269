//! Adds libtorch's directory to the rpath, so that the binary runs without `LD_LIBRARY_PATH`.

// See the build dependencies in `Cargo.toml`.
use indexmap as _;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let libtorch_directory = std::env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys must set DEP_TCH_LIBTORCH_LIB");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{libtorch_directory}");
}
