//! Sets the run-time search path, so that tests and examples load libtorch without `LD_LIBRARY_PATH`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let directory = std::env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys exports libtorch's library directory");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{directory}");
}
