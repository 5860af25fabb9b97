//! Prefills a Llama model in chunks with candle, and prints a digest of every chunk's logits.
//! Nothing here knows about tracing.

use std::path::PathBuf;

use anyhow::{Context, Result};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use sha2::{Digest, Sha256};

const PROMPT_TOKENS: usize = 512;
const CHUNK_TOKENS: usize = 128;

fn main() -> Result<()> {
    let folder: PathBuf = std::env::args_os().nth(1).context("usage: candle-llama MODEL_FOLDER")?.into();
    let read =
        |name| std::fs::read(folder.join(name)).with_context(|| format!("reading {name} in {folder:?}"));
    let config = serde_json::from_slice::<LlamaConfig>(&read("config.json")?)?.into_config(false);
    let device = Device::cuda_if_available(0)?;
    let weights = VarBuilder::from_buffered_safetensors(read("model.safetensors")?, DType::F32, &device)?;
    let model = Llama::load(weights, &config)?;
    let mut cache = Cache::new(true, DType::F32, &config, &device)?;

    let prompt: Vec<u32> = (0..PROMPT_TOKENS).map(|at| (at * 7919 % config.vocab_size) as u32).collect();
    let decode_step: &[u32] = &[1];
    let mut prefix = 0;
    for tokens in prompt.chunks(CHUNK_TOKENS).chain([decode_step]) {
        let logits = model.forward(&Tensor::new(tokens, &device)?.unsqueeze(0)?, prefix, &mut cache)?;
        let bytes: Vec<u8> =
            logits.flatten_all()?.to_vec1::<f32>()?.iter().flat_map(|x| x.to_le_bytes()).collect();
        let digest: String = Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        println!("prefix {prefix:3} new {:3} logits {digest}", tokens.len());
        prefix += tokens.len();
    }
    Ok(())
}
