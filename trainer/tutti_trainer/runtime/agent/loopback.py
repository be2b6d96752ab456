"""torchrun, with a rendezvous that stays on this machine when all nodes are here.

PyTorch's store has no authentication, and listens on every address whatever host it is given. But stores of one
process share their server, so this opens that first. Go runs this file alone too (internal/target/local).
"""

import socket
import sys
from typing import Any

_LOOPBACK = "127.0.0.1"


def main(arguments: list[str]) -> None:
    from torch.distributed import run

    # The server lives as long as this reference.
    _store = _listen(run.parse_args(arguments))
    run.main(arguments)


def _listen(options: Any) -> object:
    from torch.distributed import TCPStore

    is_static = options.rdzv_backend == "static" and not options.standalone and not options.rdzv_endpoint
    if not is_static or options.node_rank != 0 or options.master_addr != _LOOPBACK or not options.master_port:
        return None
    listener = socket.create_server((_LOOPBACK, options.master_port), backlog=socket.SOMAXCONN)
    return TCPStore(
        _LOOPBACK,
        options.master_port,
        is_master=True,
        wait_for_workers=False,
        multi_tenant=True,
        master_listen_fd=listener.detach(),
    )


if __name__ == "__main__":
    main(sys.argv[1:])
