#!/bin/sh
# Checks the models with spin in the folder $1: each must pass whole, and fail with any one part taken out.
set -eu
models=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
cd "$1"

check() {
    spin -a $3 "$models/$2.pml"
    ${CC:-cc} -O1 -w -DSAFETY -DCOLLAPSE -o pan pan.c
    ./pan -m100000 -w26 > report || true
    echo "$2 $3: $(grep -o 'errors: [0-9]*' report), $(grep -o '[0-9.e+]* states, stored' report)"
    if [ "$1" = passes ]; then
        grep -q 'errors: 0' report && ! grep -qiE 'not completed|too small' report
    else
        grep -qE '^pan:1: (assertion violated|invalid end state)' report
    fi || { cat report; exit 1; }
}

check passes steps ""
for flag in NO_SLOT_ACK NO_OUTBOX_ACK NO_LOAN_ACK NEVER_AHEAD; do
    check fails steps -D$flag
done
check passes commit ""
check fails commit -DNO_COMMIT
check passes trays ""
check fails trays -DNO_SWAP
check passes requests ""
for flag in NO_CLAIM NO_TURNS NO_THREAD NO_WAKE; do
    check fails requests -D$flag
done
check passes requests -DTHREADLESS
check fails requests "-DTHREADLESS -DOWN_QUEUE"
