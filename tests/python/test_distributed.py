import copy
import os

import torch
from helpers import close, shake, small_network
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

import treadle.torch


def train(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    torch.manual_seed(0)
    stock = shake(small_network())
    ours = treadle.torch.optimize(copy.deepcopy(stock))
    torch.manual_seed(rank + 1)
    x, target = torch.randn(4, 4, 8, 8), torch.randn(4, 16)
    found = []
    for model in (ours, stock):
        shared = DistributedDataParallel(model)
        (shared(x) - target).square().mean().backward()
        found.append(torch.cat([parameter.grad.flatten() for parameter in model.parameters()]))
    torch.save(found, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


def test_two_processes_get_pytorchs_gradients(tmp_path):
    torch.multiprocessing.spawn(train, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first[0], second[0])
    close(*first)
