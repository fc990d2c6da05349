import pytest
import sklearn.ensemble  # noqa: F401  (it loads the OpenMP library that is to be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="module")
def one_openmp_thread():
    """Boosted trees on small tables only spin in more threads, and badly so on a busy machine."""
    with threadpool_limits(1, user_api="openmp"):
        yield
