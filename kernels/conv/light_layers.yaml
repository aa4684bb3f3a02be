# The grouped, depthwise and narrow layers that `conv2d_light` times. The form is that of layers.yaml, and a mapping at
# the end of a layer gives its other sizes. The batches and the images' sizes are ours.

ResNeXt-50, with 32 groups of 4 channels in its first stage:
  source: facebookresearch/ResNeXt 833a384 models/resnext.lua
  layers:
    - [64, 56, 128, 128, 3, 1, { groups: 32 }]
    - [64, 56, 256, 256, 3, 2, { groups: 32 }]
    - [64, 28, 256, 256, 3, 1, { groups: 32 }]
    - [64, 14, 512, 512, 3, 1, { groups: 32 }]
    - [64, 7, 1024, 1024, 3, 1, { groups: 32 }]
    - [1, 14, 512, 512, 3, 1, { groups: 32 }]
RegNetY-3.2GF, X-3.2GF, Y-8GF, Y-16GF and Y-32GF, whose groups have 24, 48, 56, 112 and 232 channels:
  source: pytorch/vision 07a929e torchvision/models/regnet.py
  layers:
    - [64, 28, 216, 216, 3, 1, { groups: 9 }]
    - [64, 14, 432, 432, 3, 1, { groups: 9 }]
    - [64, 56, 448, 448, 3, 2, { groups: 8 }]
    - [64, 14, 896, 896, 3, 1, { groups: 16 }]
    - [64, 14, 1232, 1232, 3, 1, { groups: 11 }]
    - [32, 28, 696, 696, 3, 1, { groups: 3 }]
ConvNeXt-T:
  source: facebookresearch/ConvNeXt 06f7b05 models/convnext.py
  layers:
    - [64, 56, 96, 96, 7, 1, { groups: 96 }]
    - [64, 14, 384, 384, 7, 1, { groups: 384 }]
    - [1, 7, 768, 768, 7, 1, { groups: 768 }]
MobileNetV2:
  source: pytorch/vision 0256d65 torchvision/models/mobilenetv2.py
  layers:
    - [64, 112, 96, 96, 3, 2, { groups: 96 }]
    - [128, 28, 144, 144, 3, 1, { groups: 144 }]
    - [128, 7, 960, 960, 3, 1, { groups: 960 }]
MobileNetV3-Large, whose last stage may be dilated:
  source: pytorch/vision 01380ca torchvision/models/mobilenetv3.py
  layers:
    - [128, 56, 72, 72, 5, 2, { groups: 72 }]
    - [128, 28, 120, 120, 5, 1, { groups: 120 }]
    - [8, 32, 960, 960, 5, 1, { groups: 960, dilation_h: 2, dilation_w: 2, padding_h: 4, padding_w: 4 }]
ShuffleNetV2:
  source: pytorch/vision 0248e36 torchvision/models/shufflenetv2.py
  layers:
    - [128, 28, 58, 58, 3, 1, { groups: 58 }]
The Conformer of Wav2Vec2, whose convolutions are 1-D:
  source: huggingface/transformers v5.17.0 src/transformers/models/wav2vec2_conformer/configuration_wav2vec2_conformer.py
  layers:
    - [16, 500, 768, 768, 31, 1, { groups: 768, height: 1, filter_h: 1, padding_h: 0 }]
YOLOv8n and YOLOv8s, for an image of 640 x 640:
  source: ultralytics/ultralytics 023641f ultralytics/cfg/models/v8/yolov8.yaml
  layers:
    - [16, 320, 16, 32, 3, 2]
    - [16, 160, 16, 16, 3, 1]
    - [16, 160, 32, 64, 3, 2]
    - [16, 160, 32, 32, 3, 1]
    - [1, 320, 32, 64, 3, 2]
