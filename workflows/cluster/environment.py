"""Environment variables for the processes that compute."""

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# Without these, glibc returns each block's arrays to the operating system, and every block incurs page faults.
MALLOC_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": str(1 << 27), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
WORKER_ENVIRONMENT = SINGLE_THREAD_ENVIRONMENT | MALLOC_ENVIRONMENT
