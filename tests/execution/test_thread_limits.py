from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from foldwise.execution.thread_limits import limit_blas_threads, limit_native_threads


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_blas_limit_is_applied_and_restored_by_any_thread():
    def get_limited_counts():
        with limit_native_threads():
            return get_blas_thread_counts()

    get_limited_counts()  # This loads all libraries.
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as executor:
        original_counts = get_blas_thread_counts()
        with limit_blas_threads():
            assert get_blas_thread_counts() == {1}
        assert executor.submit(get_limited_counts).result() == {1}
        assert get_blas_thread_counts() == original_counts
