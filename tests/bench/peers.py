"""Times one run of a Python peer, and prints the seconds and the size of its answer."""

import importlib
import sys
import time
from collections.abc import Callable


def psutil_scan(name: str, value: str) -> Callable[[], int]:
    """Finds a job as tools do without the tracker."""
    psutil = importlib.import_module("psutil")

    def scan() -> int:
        found = 0
        for process in psutil.process_iter():
            try:
                found += process.environ().get(name) == value
            except psutil.Error:
                continue
        return found

    return scan


def pocketshell_panes(mount: str, *pids: str) -> Callable[[], int]:
    """Counts the panes in which pocketshell finds an assistant."""
    agents = importlib.import_module("pocketshell.cgroup_agents")
    panes = [{"pane_id": pid, "pane_pid": int(pid)} for pid in pids]

    def classify() -> int:
        results = agents.kind_for_panes(panes, cgroup_mount=mount)
        return sum(result["agent_kind"] == "codex" for result in results)

    return classify


def main() -> None:
    peer, *arguments = sys.argv[1:]
    work = (
        psutil_scan(*arguments) if peer == "psutil" else pocketshell_panes(*arguments)
    )
    work()
    began = time.perf_counter()
    found = work()
    print(time.perf_counter() - began, found)


if __name__ == "__main__":
    main()
