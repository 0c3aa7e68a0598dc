# Video FAVAE (Listing 2) at the published settings: set data.source to the folder of Sprites sheets.
# Beta is the published 15 divided by 128; see docs/favae.md. It needs an accelerator; for a CPU see small-sprites.
method:
  name: video-favae
  beta: 0.1172
  capacity: [17, 0.031, 0.08]
  capacity_steps: 4000
  input_noise: 0.5
data:
  design: favae
  holdout: 0
