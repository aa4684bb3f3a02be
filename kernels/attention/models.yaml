# The attention layers of public models. `source` is where a layer's heads, window and fixed lengths are
# from: a GitHub repository, a commit or release, and a path. The batches, and the lengths that a model
# leaves open, are our choice.
#
# A shape is [batch, queries, keys], with a mapping of any further sizes after those. Its list says which
# problem times it. `padded` is also timed packed, on the same tokens. masks.py has the patterns.

# Language
Llama 3 8B:
  source: pytorch/torchtune bd2a0fc torchtune/models/llama3/_model_builders.py
  layer: { heads: 32, kv_heads: 8, head_size: 128, causal: true }
  plain: [[1, 512, 512], [1, 2048, 2048], [1, 8192, 8192]]
  padded: [[8, 2048, 2048]]
  masked: [[2, 4096, 4096, { pattern: documents, span: 1024 }]]
Llama 3 70B:
  source: pytorch/torchtune bd2a0fc torchtune/models/llama3/_model_builders.py
  layer: { heads: 64, kv_heads: 8, head_size: 128, causal: true }
  plain: [[1, 4096, 4096]]
Llama 3.2 1B:
  source: pytorch/torchtune bd2a0fc torchtune/models/llama3_2/_model_builders.py
  layer: { heads: 32, kv_heads: 8, head_size: 64, causal: true }
  plain: [[4, 2048, 2048]]
Qwen2 0.5B:
  source: pytorch/torchtune bd2a0fc torchtune/models/qwen2/_model_builders.py
  layer: { heads: 14, kv_heads: 2, head_size: 64, causal: true }
  plain: [[8, 1024, 1024]]
  padded: [[16, 1024, 1024]]
Qwen2 7B:
  source: pytorch/torchtune bd2a0fc torchtune/models/qwen2/_model_builders.py
  layer: { heads: 28, kv_heads: 4, head_size: 128, causal: true }
  # A chunk of a long prompt.
  plain: [[1, 1024, 8192]]
Qwen3 0.6B:
  source: pytorch/torchtune bd2a0fc torchtune/models/qwen3/_model_builders.py
  layer: { heads: 16, kv_heads: 8, head_size: 128, causal: true }
  plain: [[4, 3000, 3000]]
  padded: [[32, 512, 512]]
Mistral 7B:
  source: huggingface/transformers v5.17.0 src/transformers/models/mistral
  layer: { heads: 32, kv_heads: 8, head_size: 128, causal: true }
  windowed: [[1, 8192, 8192, { window: 4096 }]]
  windowed_decoding: [[16, 1, 16384, { window: 4096 }]]
Phi-3 mini:
  source: huggingface/transformers v5.17.0 src/transformers/models/phi3
  layer: { heads: 32, head_size: 96, causal: true }
  plain: [[1, 4096, 4096]]
GPT-2:
  source: huggingface/transformers v5.17.0 src/transformers/models/gpt2
  layer: { heads: 12, head_size: 64, causal: true }
  plain: [[16, 1024, 1024]]
GPT-OSS:
  source: huggingface/transformers v5.17.0 src/transformers/models/gpt_oss
  layer: { heads: 64, kv_heads: 8, head_size: 64, causal: true }
  sinks: [[1, 4096, 4096]]
DeepSeek-V3:
  source: huggingface/transformers v5.17.0 src/transformers/models/deepseek_v3
  layer: { heads: 128, head_size: 192, v_head_size: 128, causal: true }
  plain: [[1, 2048, 2048]]
Gemma 2B:
  source: &gemma google/gemma_pytorch 014acb7 gemma/config.py
  layer: { heads: 8, kv_heads: 1, head_size: 256, causal: true }
  plain: [[4, 2048, 2048]]
Gemma 7B:
  source: *gemma
  layer: { heads: 16, head_size: 256, causal: true }
  plain: [[1, 4096, 4096]]
Gemma 2 2B:
  source: *gemma
  layer: { heads: 8, kv_heads: 4, head_size: 256, causal: true }
  capped: [[8, 1024, 1024], [1, 8192, 8192]]
Gemma 2 9B:
  source: *gemma
  layer: { heads: 16, kv_heads: 8, head_size: 256, causal: true }
  capped: [[1, 4096, 4096]]
Gemma 2 27B:
  source: *gemma
  layer: { heads: 32, kv_heads: 16, head_size: 128, causal: true }
  capped: [[4, 1024, 1024], [1, 4096, 4096]]
Gemma 3 4B:
  # An image's 256 tokens, and their mask, are from Transformers' src/transformers/models/gemma3.
  source: *gemma
  layer: { heads: 8, kv_heads: 4, head_size: 256, causal: true }
  windowed: [[2, 4096, 4096, { window: 1024 }]]
  masked: [[2, 4096, 4096, { pattern: images, span: 256 }]]
Gemma 3 27B:
  source: *gemma
  layer: { heads: 32, kv_heads: 16, head_size: 128, causal: true }
  windowed: [[1, 8192, 8192, { window: 1024 }]]
BERT base:
  source: huggingface/transformers v5.17.0 src/transformers/models/bert
  layer: { heads: 12, head_size: 64 }
  plain: [[64, 128, 128], [32, 512, 512]]
  padded: [[64, 512, 512]]
  masked: [[64, 512, 512, { pattern: padding, mask_queries: 1 }]]
ModernBERT base:
  source: huggingface/transformers v5.17.0 src/transformers/models/modernbert
  layer: { heads: 12, head_size: 64 }
  plain: [[1, 8192, 8192]]
  two_sided: [[4, 4096, 4096, { window: 65, ahead: 64 }]]
T5 small:
  source: huggingface/transformers v5.17.0 src/transformers/models/t5
  layer: { heads: 8, head_size: 64 }
  biased: [[32, 512, 512, { pattern: dense, mask_batch: 1 }]]

# Vision
ViT-B/16:
  source: huggingface/transformers v5.17.0 src/transformers/models/vit
  layer: { heads: 12, head_size: 64 }
  plain: [[128, 197, 197]]
CLIP's text encoder:
  source: huggingface/transformers v5.17.0 src/transformers/models/clip
  layer: { heads: 8, head_size: 64, causal: true }
  plain: [[256, 77, 77]]
DINOv2 base:
  source: huggingface/transformers v5.17.0 src/transformers/models/dinov2
  layer: { heads: 12, head_size: 64 }
  plain: [[64, 257, 257]]
VideoMAE base:
  source: huggingface/transformers v5.17.0 src/transformers/models/videomae
  layer: { heads: 12, head_size: 64 }
  plain: [[8, 1568, 1568]]
Pixtral's encoder:
  source: huggingface/transformers v5.17.0 src/transformers/models/pixtral
  layer: { heads: 16, head_size: 64 }
  plain: [[1, 4096, 4096]]
Qwen2.5-VL's encoder:
  # Its heads are those of src/transformers/models/qwen2_vl. A window is 8 x 8 patches.
  source: huggingface/transformers v5.17.0 src/transformers/models/qwen2_5_vl
  layer: { heads: 16, head_size: 80 }
  masked: [[1, 4096, 4096, { pattern: windows, span: 64 }]]
PaliGemma's decoder:
  source: huggingface/transformers v5.17.0 src/transformers/models/paligemma
  layer: { heads: 8, kv_heads: 1, head_size: 256, causal: true }
  # The prefix is an image's 256 tokens and a prompt.
  masked: [[16, 1024, 1024, { pattern: prefix, span: 300 }]]

# Speech and audio
Whisper large:
  source: &whisper k2-fsa/sherpa-onnx scripts/whisper/model-info.md
  layer: { heads: 20, head_size: 64 }
  # The encoder, and the decoder's cross-attention.
  plain: [[8, 1500, 1500], [8, 448, 1500]]
Whisper large's decoder:
  source: *whisper
  layer: { heads: 20, head_size: 64, causal: true }
  plain: [[16, 448, 448]]
wav2vec 2.0 base:
  source: huggingface/transformers v5.17.0 src/transformers/models/wav2vec2
  layer: { heads: 12, head_size: 64 }
  # 15 and 30 seconds.
  plain: [[16, 749, 749]]
  padded: [[16, 1499, 1499]]
Mimi:
  source: huggingface/transformers v5.17.0 src/transformers/models/mimi
  layer: { heads: 8, head_size: 64, causal: true }
  windowed: [[16, 1500, 1500, { window: 250 }]]

# Diffusion
Stable Diffusion's UNet:
  source: huggingface/diffusers 58eb52c src/diffusers/models/unets/unet_2d_condition.py
  layer: { heads: 8, head_size: 40 }
  plain: [[2, 4096, 4096]]
SDXL at 640 channels:
  source: &sdxl Stability-AI/generative-models 0ad7de9 configs/inference/sd_xl_base.yaml
  layer: { heads: 10, head_size: 64 }
  # Cross-attention, on CLIP's tokens.
  plain: [[8, 4096, 77]]
SDXL at 1,280 channels:
  source: *sdxl
  layer: { heads: 20, head_size: 64 }
  plain: [[2, 1024, 1024]]
DiT-XL/2:
  source: huggingface/diffusers 58eb52c src/diffusers/models/transformers/dit_transformer_2d.py
  layer: { heads: 16, head_size: 72 }
  plain: [[32, 256, 256]]
FLUX.1:
  source: huggingface/diffusers 58eb52c src/diffusers/models/transformers/transformer_flux.py
  layer: { heads: 24, head_size: 128 }
  # 4,096 tokens of the image and 512 of the text.
  plain: [[1, 4608, 4608]]
Wan:
  source: huggingface/diffusers 58eb52c src/diffusers/models/transformers/transformer_wan.py
  layer: { heads: 40, head_size: 128 }
  # Cross-attention, from five latent frames of 480 x 832 pixels.
  plain: [[1, 7800, 512]]
