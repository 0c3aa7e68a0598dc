# Speech FAVAE (Listing 3) on 80 log-mel features: set data.source to a folder of sound files.
# Beta and capacity are the published ones for TIMIT, with beta divided by 128; see docs/favae.md.
method:
  name: favae
  beta: 0.0391
  capacity: [19, 12, 7]
  capacity_steps: 4000
