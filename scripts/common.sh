# For the scripts that build a variant of the package and test it, with no GPU.
python=${PYTHON:-.venv/bin/python}

# Into build/NAME. It compiles only the files whose flags no earlier build had.
build_variant() {
    rm -rf "build/$1" # setuptools would leave the modules that have since gone
    "$python" setup.py --quiet build --build-lib "build/$1" | sed "/^compiling /d"
}

# NAME, and then pytest's arguments. -P keeps the checkout off the path, and --capture=sys lets a
# sanitizer's report through. The BLAS's threads would only compete with the workers, and they
# synchronize in ways that ThreadSanitizer cannot see.
test_variant() {
    PYTHONPATH=$PWD/build/$1 OPENBLAS_NUM_THREADS=1 "$python" -P -m pytest --quiet -rfE \
        --capture=sys --numprocesses="$(nproc)" --dist=worksteal "${@:2}"
}

# Python itself leaks at exit, and some tests ask for more memory than there is, or fork.
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:report_thread_leaks=0:atexit_sleep_ms=0
