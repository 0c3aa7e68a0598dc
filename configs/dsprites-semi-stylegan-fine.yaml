# Semi-StyleGAN-fine, which recolours a given dSprites-like image; 1% are labelled.
# It needs an accelerator, and has not been trained to its end. docs/images.md describes the keys.
method:
  name: semi-stylegan-fine
  labelled: 0.01
  factors: [colour]
  coarse: 16
  phase_steps: [9375, 18750]  # 600,000 images each
  batch_sizes: [64]
data:
  source: dsprites
  resolution: 64
  factor_sizes: [3, 6, 40, 16, 16]
  colours: 6
train:
  steps: 100000
  batch_size: 32
  checkpoint_every: 10000
