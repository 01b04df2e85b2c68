# shellcheck shell=bash
# Functions for the scripts in this directory, which test runtime versions from conda-forge:
#
#	. "$(dirname "$0")/common.sh"
#	matrix_add SYSPROFD_PYTHONS python3.12 python=3.12
#	matrix_run test_python.py "$@"
#
# They need root, micromamba and a build: build/bin, or the directory in SYSPROFD_BIN.
# Installations are kept in SYSPROFD_MATRIX_DIR.
set -euo pipefail

matrix_source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
matrix_dir=${SYSPROFD_MATRIX_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/sysprofd/matrix}

# matrix_add VARIABLE NAME PACKAGE...
# Install the PACKAGEs in the prefix NAME, unless it already exists, and append that prefix to the
# exported, colon-separated VARIABLE.
matrix_add() {
	local variable=$1 prefix=$matrix_dir/$2
	shift 2
	if [ ! -s "$prefix/conda-meta/history" ]; then
		echo "installing $* in $prefix" >&2
		micromamba create --quiet --yes --prefix "$prefix" \
			--override-channels --channel conda-forge "$@"
	fi
	export "$variable=${!variable:+${!variable}:}$prefix"
}

# matrix_run FILE [PYTEST_ARGUMENT...]
# Run one file of tests/e2e.
matrix_run() {
	local file=$matrix_source/tests/e2e/$1
	shift
	PYTHONDONTWRITEBYTECODE=1 /usr/bin/python3 -m pytest -p no:cacheprovider "$file" "$@"
}
