#!/usr/bin/env bash
# Sets up what is missing, then runs a job through spark-submit, or the tests.
#
#   ./submit.sh [spark-submit options] JOB [job options]
#   ./submit.sh test [pytest options]
#   ./submit.sh pack ARCHIVE.tar.gz      the Python environment, for a cluster's --archives
#
# With LEAKGAUGE_SPARK=3.5 it installs Spark 3.5 in place of Spark 4.1.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
venv=$root/.venv
jdk=$root/.jdk
pins=$root/conf/constraints${LEAKGAUGE_SPARK:+-spark$LEAKGAUGE_SPARK}.txt

fail() {
    echo "error: $*" >&2
    exit 2
}

java_fits() {
    [[ $("$1" -version 2>&1) =~ version\ \"(17|21)[.\"] ]]
}

set_up_java() {
    local client home
    if [[ -n ${JAVA_HOME:-} ]] && java_fits "$JAVA_HOME/bin/java"; then return; fi
    unset JAVA_HOME
    if java_fits java; then return; fi
    home=$jdk/lib/jvm
    if ! java_fits "$home/bin/java"; then
        client=$(type -P micromamba mamba conda | head -n 1) || true
        [[ -n $client ]] || fail "Spark needs Java 17 or 21. Install it, such as with: sudo apt-get install openjdk-17-jre-headless"
        echo "Installing OpenJDK 17 in $jdk (once)" >&2
        rm -rf "$jdk"
        "$client" create --yes --quiet --prefix "$jdk" --override-channels --channel conda-forge openjdk=17 >&2 ||
            fail "$client could not install Java. Install Java 17 or 21, and set JAVA_HOME."
    fi
    export JAVA_HOME=$home
}

find_python() {
    local name
    for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    fail "leakgauge needs Python 3.11 or later. Install it, or name it in the variable PYTHON."
}

# The stamp changes when the pins do, or when the checkout has moved.
set_up_python() {
    local extras=$1 stamp=$venv/leakgauge$1.stamp wanted python
    [[ -f $pins ]] || fail "LEAKGAUGE_SPARK can be 3.5, or unset for Spark 4.1"
    wanted=$(cat "$root/pyproject.toml" "$pins" <(echo "$root") | cksum)
    if [[ -x $venv/bin/python && $(cat "$stamp" 2>/dev/null) == "$wanted" ]]; then return; fi
    echo "Installing the Python packages in $venv (once; it takes a few minutes)" >&2
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv" >&2 || fail "could not make $venv. On Debian or Ubuntu: sudo apt-get install python3-venv"
    fi
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --constraint "conf/${pins##*/}" --editable ".$extras") >&2 ||
        fail "pip could not install the packages; its message is above."
    echo "$wanted" | tee "$venv/leakgauge.stamp" >"$stamp"
}

case ${1:-} in
test)
    set_up_java
    set_up_python "[dev]"
    cd "$root"
    exec "$venv/bin/python" -m pytest "${@:2}"
    ;;
pack)
    [[ $# == 2 ]] || fail "usage: ./submit.sh pack ARCHIVE.tar.gz"
    set_up_python ""
    exec "$venv/bin/python" -P -m leakgauge.runs.packing "$2"
    ;;
*)
    set_up_java
    set_up_python ""
    exec "$venv/bin/python" -P -m leakgauge "$@"
    ;;
esac
