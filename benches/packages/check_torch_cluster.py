"""Compare torch-cluster's nearest neighbours with the table of all distances."""

from typing import Any

import torch
import torch_cluster


def check(arguments: Any, device: Any) -> int:
    torch.manual_seed(0)
    points, queries = (torch.randn(count, 3, device=device, dtype=torch.float64) for count in (200, 20))
    found = torch_cluster.knn(points, queries, 5)[1].view(20, 5)
    wanted = torch.cdist(queries, points).topk(5, largest=False).indices
    torch.testing.assert_close(found.sort().values, wanted.sort().values)
    return 1
