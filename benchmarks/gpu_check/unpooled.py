"""A pytest plugin for the sanitizer, which cannot see an overrun inside CuPy's memory pool."""


def pytest_configure():
    import cupy

    cupy.cuda.set_allocator(None)
