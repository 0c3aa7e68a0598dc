# Editing the light and colours of Isaac3D at 512 pixels: set data.source to its folder.
# It needs an accelerator, and has not been trained to its end. docs/images.md describes the keys.
# The batches are StyleGAN's for 8 GPUs, so share them with train.data_parallel=8. 25 million images in all.
method:
  name: semi-stylegan-fine
  labelled: 0.01
  factors: [light_intensity, object_colour, wall_colour]
  coarse: 64
  width: 512
  noise: 512
  mapping: [512, 512, 512, 512, 512, 512, 512, 512]
  phase_steps: [18750, 18750, 18750]  # 600,000 images each
  batch_sizes: [32, 32]
data:
  resolution: 512
train:
  steps: 780000
  batch_size: 32
  checkpoint_every: 10000
