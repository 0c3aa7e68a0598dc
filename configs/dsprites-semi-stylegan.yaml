# Semi-StyleGAN's small model on 64-pixel dSprites-like images, 1% of them labelled.
# It needs an accelerator, and has not been trained to its end. docs/images.md describes the keys.
method:
  name: semi-stylegan
  labelled: 0.01
  phase_steps: [4688, 4688, 9375, 18750]  # 600,000 images each
  batch_sizes: [128, 128, 64]
data:
  source: dsprites
  resolution: 64
train:
  steps: 200000
  batch_size: 32
  checkpoint_every: 10000
