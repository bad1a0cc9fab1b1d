"""A script that installs a package: `python conda_forge.py SPEC STAGING DESTINATION`.

It fills STAGING with a tree that will work once renamed to DESTINATION. It runs in a process of its own because
rattler's threads outlive the call: they panic on Ctrl-C, and would make the run unsafe to fork.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(spec: str, staging: Path, destination: Path) -> None:
    downloads = staging.with_name("downloads")
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        staging,
        alternative_target_prefix=destination,
        cache_dir=downloads / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors share no narrower base
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    # Those threads can also crash the interpreter's orderly shutdown, which would turn a success into a failure.
    os._exit(0)
