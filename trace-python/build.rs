fn main() {
    // See `src/thread_exit.rs`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,--wrap=rust_eh_personality");
}
