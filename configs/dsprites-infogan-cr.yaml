# InfoGAN-CR at its authors' dSprites settings, on 64-pixel dSprites-like images.
# It needs an accelerator, and has not been trained to its end. docs/images.md describes the keys.
# For the 8x wider network, set method.widths=[256,256,512,512].
method:
  name: infogan-cr
  contrast_from: 288000
data:
  source: dsprites
  resolution: 64
train:
  steps: 322560
  batch_size: 64
  checkpoint_every: 25000
