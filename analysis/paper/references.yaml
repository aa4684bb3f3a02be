roofline:
  type: article
  title: "Roofline: An Insightful Visual Performance Model for Multicore Architectures"
  author: ["Williams, Samuel", "Waterman, Andrew", "Patterson, David"]
  date: 2009
  parent: { type: periodical, title: Communications of the ACM, volume: 52, issue: 4 }
hopper:
  type: article
  title: Dissecting the NVIDIA Hopper Architecture through Microbenchmarking and Multiple Level Analysis
  author: ["Luo, Weile", "Fan, Ruibo", "Li, Zeyu", "Du, Dayou", "Liu, Hongyuan", "Wang, Qiang", "Chu, Xiaowen"]
  date: 2025
  parent: { type: periodical, title: "arXiv:2501.12084" }
models:
  type: article
  title: Accurate Models of NVIDIA Tensor Cores
  author: ["Khattak, Faizan A.", "Mikaitis, Mantas"]
  date: 2025
  parent: { type: periodical, title: "arXiv:2512.07004" }
streamk:
  type: article
  title: "Stream-K: Work-centric Parallel Decomposition for Dense Matrix-Matrix Multiplication on the GPU"
  author: ["Osama, Muhammad", "Merrill, Duane", "Cecka, Cris", "Garland, Michael", "Owens, John D."]
  date: 2023
  parent: { type: proceedings, title: PPoPP }
dakkak:
  type: article
  title: Accelerating Reduction and Scan Using Tensor Core Units
  author: ["Dakkak, Abdul", "Li, Cheng", "Xiong, Jinjun", "Gelado, Isaac", "Hwu, Wen-mei"]
  date: 2019
  parent: { type: proceedings, title: International Conference on Supercomputing }
lookback:
  type: report
  title: Single-pass Parallel Prefix Scan with Decoupled Look-back
  author: ["Merrill, Duane", "Garland, Michael"]
  date: 2016
  publisher: NVIDIA
  serial-number: NVR-2016-002
kernelbench:
  type: article
  title: "KernelBench: Can LLMs Write Efficient GPU Kernels?"
  author: ["Ouyang, Anne", "Guo, Simon", "Arora, Simran", "Zhang, Alex L.", "Hu, William", "Ré, Christopher", "Mirhoseini, Azalia"]
  date: 2025
  parent: { type: periodical, title: "arXiv:2502.10517" }
cuda-l1:
  type: web
  title: "CUDA-L1: Improving CUDA Optimization via Contrastive Reinforcement Learning. Code and results, at 51e8356"
  author: ["Li, Xiaoya", "Sun, Xiaofei", "Wang, Albert", "Li, Jiwei", "Shum, Chris"]
  date: 2025
  url: https://github.com/deepreinforce-ai/CUDA-L1
kernelbench-m:
  type: article
  title: "Measuring the Checker: Mutation Analysis for GPU-Kernel Benchmark Oracles"
  author: ["Du, Mingzhe", "Luu, Anh Tuan", "Huang, Dong", "Ng, See-Kiong"]
  date: 2026
  parent: { type: periodical, title: "arXiv:2609.22220" }
verified:
  type: web
  title: "KernelBench-Verified: Do LLM-Generated Kernels Actually Beat PyTorch?"
  author: ["Zhang, Yunxiang", "Yu, Ping", "Wang, Jianyu", "Fan, Max", "Reed, Julian", "Mirhoseini, Azalia", "Su, Will"]
  date: 2026
  url: https://github.com/facebookresearch/kernel_bench_verified
sol: { type: web, title: SOL-ExecBench, author: NVIDIA, date: 2026, url: "https://github.com/NVIDIA/SOL-ExecBench" }
pygpubench: { type: web, title: PyGPUBench, url: "https://github.com/gpu-mode/pygpubench" }
flash:
  type: article
  title: "FlashAttention-3: Fast and Accurate Attention with Asynchrony and Low-precision"
  author: ["Shah, Jay", "Bikshandi, Ganesh", "Zhang, Ying", "Thakkar, Vijay", "Ramani, Pradeep", "Dao, Tri"]
  date: 2024
  parent: { type: periodical, title: "arXiv:2407.08608" }
deepgemm:
  type: web
  title: "DeepGEMM: Clean and Efficient FP8 GEMM Kernels with Fine-grained Scaling"
  author: ["Zhao, Chenggang", "Zhao, Liang", "Li, Jiashi", "Xu, Zhean"]
  date: 2025
  url: https://github.com/deepseek-ai/DeepGEMM
cutlass: { type: web, title: CUTLASS, author: NVIDIA, url: "https://github.com/NVIDIA/cutlass" }
nvbench: { type: web, title: nvbench, author: NVIDIA, url: "https://github.com/NVIDIA/nvbench" }
ert: { type: web, title: "CS Roofline Toolkit, as mirrored", url: "https://github.com/uo-cdux/ert-mirror" }
flash4:
  type: web
  title: "FlashAttention, flash_attn/cute/softmax.py"
  url: https://github.com/Dao-AILab/flash-attention
