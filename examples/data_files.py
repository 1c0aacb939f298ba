"""Train from a Minari dataset, .npz, HDF5 or folders of frames: python data_files.py SOURCE"""

import sys

import statemetric as sm

buffer = sm.load_buffer(sys.argv[1])
print(sm.overlap(buffer)["advice"])
sm.train_encoder(buffer, steps=50).save("encoder")
