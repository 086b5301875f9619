"""Each process prints the sum of all ranks."""

import os

import torch
from torch import distributed

distributed.init_process_group("gloo")
distributed.all_reduce(total := torch.tensor(distributed.get_rank()))
os.write(1, f"result {os.environ['SLURMD_NODENAME']} {total.item()}\n".encode())
distributed.destroy_process_group()
