#!/usr/bin/env bash
# Entry point of the archive that `make bundle` creates: runs the engine's tests on the GPU, then the benchmarks.
# Needs Python with PyTorch 2.11. DEVICE=cpu runs it without a GPU. NODES lists the node counts of the graphs.
set -euo pipefail
cd "$(dirname "$0")"

python=${PYTHON:-python3}
device=${DEVICE:-cuda}
LD_LIBRARY_PATH="$("$python" -c 'import torch; print(torch.__path__[0])')/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
export LD_LIBRARY_PATH

# Prints a query that trains on device $1.
print_fit_sql() {
    echo "SELECT count(*) FROM dsagc_cluster((SELECT value AS src, value % 2 AS dst FROM range(40)), NULL, 2, device => '$1');"
}

./graphcluster doctor --rates
# Check that the device is usable after training on the CPU in the same process.
./graphcluster sql "$(print_fit_sql cpu) $(print_fit_sql "$device")"
if [[ $device != cpu ]]; then
    output=$(PYTORCH_CUDA_ALLOC_CONF=per_process_memory_fraction:0.000001 \
        ./graphcluster sql "$(print_fit_sql "$device")" 2>&1 || true)
    [[ $output == *"ran out of memory"* && $output != *panicked* ]] \
        || { echo "Expected an out-of-memory error without a panic, actual output: $output" >&2; exit 1; }
fi
if [[ $device == cpu ]]; then ./engine-tests; else ./engine-tests --include-ignored; fi

data_directory=$(mktemp -d)
trap 'rm -r "$data_directory"' EXIT
for node_count in ${NODES:-100000 1000000}; do
    "$python" synthesize.py --bin ./graphcluster --nodes "$node_count" "$data_directory/$node_count"
done
"$python" agreement.py --bin ./graphcluster --device "$device" "$data_directory"
"$python" speed.py --bin ./graphcluster --device "$device" "$data_directory"
