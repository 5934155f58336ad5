# shellcheck shell=bash
# A testbed of a script's own, which ends with it.

# own_testbed HOSTS starts one, and names it for the tests.
own_testbed() {
  [ "$(id -u)" = 0 ] || die "this needs root, for the test hosts"
  export MPIYARN_TOOLS=$TOOLS MPIYARN_TESTBED=/var/tmp/mpiyarn-${0##*/}-$$
  trap '"$ROOT/scripts/testbed" down' EXIT
  "$ROOT/scripts/testbed" up "$@"
}
