# The layers that are timed. Each is batch, side, channels, filters, the filter's side and the stride, and is padded
# by half its filter. The batches are ours, and the rest follows from the GitHub file that `source` names.

ResNet-50:
  source: pytorch/vision 054e54c torchvision/models/resnet.py
  layers:
    - [256, 224, 3, 64, 7, 2]
    - [256, 56, 64, 64, 3, 1]
    - [256, 56, 128, 128, 3, 2]
    - [256, 28, 128, 128, 3, 1]
    - [256, 28, 256, 256, 3, 2]
    - [256, 14, 256, 256, 3, 1]
    - [256, 14, 256, 1024, 1, 1]
    - [256, 7, 512, 512, 3, 1]
Stable Diffusion XL's U-Net and decoder, for an image of 1024 x 1024:
  source: Stability-AI/generative-models 3df5c81 configs/inference/sd_xl_base.yaml
  layers:
    - [8, 128, 320, 320, 3, 1]
    - [8, 64, 640, 640, 3, 1]
    - [8, 32, 1280, 1280, 3, 1]
    - [1, 256, 512, 512, 3, 1]
    - [1, 512, 256, 256, 3, 1]
    - [1, 1024, 128, 128, 3, 1]
