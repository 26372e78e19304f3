import mxnet as mx
import pytest

# Tests in the styles of both releases share this process, and would get the warnings that are meant for one program.
mx.set_defaults("1.9")


@pytest.fixture(autouse=True)
def no_error_goes_unseen():
    """An error that waits on a result which nobody read fails the test that made it, and not a later one."""
    yield
    mx.nd.waitall()
