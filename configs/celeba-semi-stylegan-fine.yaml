# Editing fine attributes of CelebA at 256 pixels: set data.source to its folder.
# It needs an accelerator, and has not been trained to its end. docs/images.md describes the keys.
# The batches are StyleGAN's for 8 GPUs, so share them with train.data_parallel=8. 25 million images in all.
method:
  name: semi-stylegan-fine
  labelled: 0.01
  factors: [Black_Hair, Blond_Hair, Brown_Hair, Gray_Hair, Heavy_Makeup, Pale_Skin]  # our choice
  coarse: 64
  width: 512
  noise: 512
  mapping: [512, 512, 512, 512, 512, 512, 512, 512]
  phase_steps: [18750, 18750]  # 600,000 images each
  batch_sizes: [32]
data:
  resolution: 256
train:
  steps: 780000
  batch_size: 32
  checkpoint_every: 10000
