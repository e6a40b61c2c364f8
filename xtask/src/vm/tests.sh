#!/bin/sh
# The task of the machine that runs the kernel tests.
set -eu

export TRACKER_TEST_SLOWDOWN="${TRACKER_TEST_SLOWDOWN:-8}"
export CI=true TRACKER_BIN=/usr/bin/tracker TRACKER_FIXTURE_BIN=/usr/bin/fixture
busybox dmesg | grep -o 'Dynamic Preempt: .*' || true
status=0
# promtool judges a text, which no kernel changes.
TRACKER_TEST_KERNEL=$(cat /filters) e2e --color=never --test-threads=2 --skip=promtool \
    ${TRACKER_TEST_LONG:+--nocapture} || status=$?
if busybox dmesg | grep -B 1 -A 20 'WARNING: CPU'; then
    echo "the kernel has warned, which is a panic on a host with panic_on_warn"
    status=1
fi
exit "$status"
