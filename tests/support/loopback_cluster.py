"""A Dask cluster on the loopback interface, whose scheduler and workers are processes that a test can kill."""

import asyncio
import logging
import multiprocessing
import sys

import distributed

import foldwise
from foldwise.estimators.precompilation import select_kernels

LOOPBACK_OPTIONS = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


def _run_server(create_server, address_pipe):
    async def serve():
        async with create_server() as server:
            address_pipe.send(server.address)
            await server.finished()

    logging.disable(logging.ERROR)
    asyncio.run(serve())


def _run_scheduler(address_pipe):
    _run_server(lambda: distributed.Scheduler(port=0, dashboard=False, **LOOPBACK_OPTIONS), address_pipe)


def _run_worker(address_pipe, scheduler_address, version_suffix):
    foldwise.__version__ += version_suffix
    _run_server(lambda: distributed.Worker(scheduler_address, nthreads=1, **LOOPBACK_OPTIONS), address_pipe)


def _get_process_context():
    """Return a context whose processes start with foldwise and its kernels loaded, which saves seconds per worker."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["forkserver_preload", __name__])
    return context


class LoopbackCluster:
    """A scheduler and a connected client. It has no workers until `add_workers` is called."""

    def __init__(self):
        for kernel in select_kernels(has_network=True):  # Fill the cache, so that no other process compiles.
            kernel.load_code()
        self._processes = []
        self.scheduler_process, address_pipe = self._start_process(_run_scheduler)
        self.address = address_pipe.recv()
        self.client = distributed.Client(self.address, set_as_default=False)

    def _start_process(self, target, *arguments):
        context = _get_process_context()
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=target, args=(sender, *arguments))
        process.start()
        sender.close()
        self._processes.append(process)
        return process, receiver

    def add_workers(self, worker_count=1, version_suffix=""):
        """Start single-threaded workers, wait until they have joined, and return their processes by address."""
        workers = [self._start_process(_run_worker, self.address, version_suffix) for _ in range(worker_count)]
        return {address_pipe.recv(): process for process, address_pipe in workers}

    def close(self):
        """Close the client and kill every process. A second call has no effect."""
        try:
            self.client.close(timeout=5)
        finally:
            while self._processes:
                process = self._processes.pop()
                process.kill()
                process.join()
