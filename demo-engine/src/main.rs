use clap::Parser;

/// Prefills two prompts on two ranks, and prints a digest of the output. Set PREFILL_TRACE=1 to trace it.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    options: demo_engine::Options,
}

fn main() -> anyhow::Result<()> {
    demo_engine::run(&Arguments::parse().options)
}
