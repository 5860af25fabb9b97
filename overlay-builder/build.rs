fn main() {
    // `include_dir!` does not notice a file that is added.
    for folder in ["recipes", "runtime", "macros"] {
        println!("cargo::rerun-if-changed=embedded/{folder}/");
    }
}
