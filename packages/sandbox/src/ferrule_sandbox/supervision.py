"""For an executor that starts or supervises workers itself, as it must where there is no `fork`."""

from ferrule_sandbox.guest.confinement import FILE_DETAILS, FILES, NETWORK, PROCESSES, SIGNALS
from ferrule_sandbox.guest.links import link_to
from ferrule_sandbox.guest.process.parallelism import pool_variables
from ferrule_sandbox.guest.process.scratch import Quota
from ferrule_sandbox.guest.process.tree import death_report
from ferrule_sandbox.guest.wire import CHUNK_BYTES, LineBuffer, pack, unpack, verb_of

__all__ = [
    "CHUNK_BYTES",
    "FILES",
    "FILE_DETAILS",
    "NETWORK",
    "PROCESSES",
    "SIGNALS",
    "LineBuffer",
    "Quota",
    "death_report",
    "link_to",
    "pack",
    "pool_variables",
    "unpack",
    "verb_of",
]
