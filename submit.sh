#!/usr/bin/env bash
# Sets up what is missing, then runs a job through spark-submit, or the tests.
#
#   ./submit.sh [spark-submit options] JOB [job options]
#   ./submit.sh test [pytest options]
#   ./submit.sh pack ARCHIVE.tar.gz      the Python environment, for a cluster's --archives
#
# With LEAKGAUGE_SPARK=3.5 or 4.0 it installs that Spark in place of Spark 4.1.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")" && pwd)
venv=$root/.venv
jdk=$root/.jdk
archived=$venv/classes.stamp
spark=${LEAKGAUGE_SPARK:-4.1}
pins=$root/conf/constraints-spark$spark.txt
if [[ $spark == 4.1 ]]; then pins=$root/conf/constraints.txt; fi

fail() {
    echo "error: $*" >&2
    exit 2
}

# The versions of Java for the Spark that will run, which is SPARK_HOME's if that is set.
java_versions() {
    if [[ -n ${SPARK_HOME:-} ]]; then
        compgen -G "$SPARK_HOME/jars/spark-core_*-3.*.jar" >/dev/null
    else
        [[ $spark == 3.5 ]]
    fi && echo "11 or 17" || echo "17 or 21"
}

java_fits() {
    [[ $("$1" -version 2>&1) =~ version\ \"([0-9]+) && " $(java_versions) " == *" ${BASH_REMATCH[1]} "* ]]
}

# Spark takes the JAVA_HOME that the site's spark-env.sh sets, whatever we choose.
site_names_java() {
    local script=${SPARK_CONF_DIR:-${SPARK_HOME:-$venv}/conf}/spark-env.sh
    [[ -f $script ]] && JAVA_HOME='' bash -c '. "$0"; [[ -n $JAVA_HOME ]]' "$script" </dev/null &>/dev/null
}

set_up_java() {
    local client home
    if [[ -n ${JAVA_HOME:-} ]] && java_fits "$JAVA_HOME/bin/java"; then return; fi
    unset JAVA_HOME
    if java_fits java; then return; fi
    home=$jdk/lib/jvm
    if ! java_fits "$home/bin/java"; then
        if site_names_java; then return; fi
        client=$(type -P micromamba mamba conda | head -n 1) || true
        [[ -n $client ]] || fail "Spark needs Java $(java_versions). Install it, such as with: sudo apt-get install openjdk-17-jre-headless, and set JAVA_HOME if you have another Java."
        echo "Installing OpenJDK 17 in $jdk (once)" >&2
        rm -rf "$jdk"
        "$client" create --yes --quiet --prefix "$jdk" --override-channels --channel conda-forge openjdk=17 >&2 ||
            fail "$client could not install Java. Install Java $(java_versions), and set JAVA_HOME."
    fi
    export JAVA_HOME=$home
}

# Spark 3.5 is pinned with numpy 1, which Python 3.13 does not have.
python_fits() {
    local newest=99
    if [[ $spark == 3.5 ]]; then newest=12; fi
    "$1" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $newest))" 2>/dev/null
}

find_python() {
    local name wanted="3.11 or later"
    for name in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if python_fits "$name"; then
            echo "$name"
            return
        fi
    done
    if [[ $spark == 3.5 ]]; then wanted="3.11 or 3.12 for Spark 3.5"; fi
    fail "leakgauge needs Python $wanted. Install it, or name it in the variable PYTHON."
}

# The stamp changes when the pins do, or when the checkout has moved.
set_up_python() {
    local extras=$1 stamp=$venv/leakgauge$1.stamp wanted python more=
    [[ -f $pins ]] || fail "LEAKGAUGE_SPARK can be 3.5 or 4.0, or unset for Spark 4.1"
    wanted=$(cat "$root/pyproject.toml" "$pins" <(echo "$root") | cksum)
    if [[ -x $venv/bin/python && $(cat "$stamp" 2>/dev/null) == "$wanted" ]]; then return; fi
    echo "Installing the Python packages in $venv (once; it takes a few minutes)" >&2
    if ! python_fits "$venv/bin/python" || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        "$python" -m venv --clear "$venv" >&2 || fail "could not make $venv. On Debian or Ubuntu: sudo apt-get install python3-venv"
    fi
    if [[ $spark == 3.5 ]]; then more=setuptools; fi # it has the distutils that Python 3.12 dropped
    rm -f "$venv"/leakgauge*.stamp
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --constraint "conf/${pins##*/}" --editable ".$extras" $more) >&2 ||
        fail "pip could not install the packages; its message is above."
    rm -f "$archived"
    echo "$wanted" | tee "$venv/leakgauge.stamp" >"$stamp"
}

# Tried once for each installation, since jobs also run without the archive.
archive_classes() {
    if [[ -e $archived ]] || ! touch "$archived" 2>/dev/null; then return; fi
    "$venv/bin/python" -P -m leakgauge.runs.class_archive
}

case ${1:-} in
test)
    set_up_java
    set_up_python "[dev]"
    archive_classes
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
    archive_classes
    export LEAKGAUGE_PROGRAM=$0 # for the next command that a report suggests
    # The benchmarks lie outside the package. Their launcher is the same command, with one more job.
    if [[ " $* " == *" benchmark "* || ${1:--h} =~ ^(-h|--help)$ ]]; then
        PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$venv/bin/python" -P -m benchmarks "$@"
    fi
    exec "$venv/bin/python" -P -m leakgauge "$@"
    ;;
esac
