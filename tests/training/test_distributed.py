"""DDP, `group` and DTensor, on one pair of gloo processes that every check in ranks.py shares."""

import multiprocessing

import pytest
import torch.distributed

if not torch.distributed.is_available():
    pytest.skip("this torch has no torch.distributed", allow_module_level=True)

from tests.training import ranks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def connections(tmp_path_factory):
    context, store = multiprocessing.get_context("spawn"), tmp_path_factory.mktemp("gloo") / "store"
    pipes = [context.Pipe() for _ in range(ranks.RANKS)]
    processes = [
        context.Process(target=ranks.serve, args=(rank, store, theirs), daemon=True)
        for rank, (_, theirs) in enumerate(pipes)
    ]
    for process, (_, theirs) in zip(processes, pipes, strict=True):
        process.start()
        theirs.close()  # So that a rank's death ends the wait for its answer.
    yield [ours for ours, _ in pipes]
    for process in processes:
        process.kill()
        process.join()


@pytest.mark.parametrize("name", ranks.CHECKS)
def test_on_two_ranks(connections, name):
    for connection in connections:
        connection.send(name)
    failures = [connection.recv() for connection in connections]
    assert not any(failures), "\n".join(filter(None, failures))
