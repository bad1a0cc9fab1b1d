"""The ways in which a command can fail. Each message names the cause and the remedy."""


class VeilsumError(Exception):
    """The base of every error that Veilsum raises on purpose."""


class InputError(VeilsumError):
    """An option, charter, task or data set cannot be used. Exit status 2."""


class ServiceError(VeilsumError):
    """The chain, IPFS, a download or a program that we need is unavailable. Exit status 1."""


class RunError(VeilsumError):
    """The federation stopped before its job was done. Exit status 1."""
