# shellcheck shell=bash
# What the scripts in ci/ share: locations, messages and the download cache.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${RUSTVERBS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rustverbs}
# The one directory in which a guest's writes outlive the guest.
export RUSTVERBS_RESULTS=$root/target/results

say() { printf '%s\n' "$*" >&2; }

die() {
	say "${0##*/}: $*"
	exit 1
}

# Prints the calling script's opening comment.
usage() {
	sed -n '2,/^[^#]/s/^# \?//p' "$0" >&2
	exit 2
}

in_guest() { [[ -n ${RUSTVERBS_GUEST:-} ]]; }

# cached NAME ACTIVITY COMMAND...
# Fills $cache/NAME by running COMMAND in it, unless an earlier run finished
# that. Checkouts share the cache, hence the lock.
cached() {
	local dir=$cache/$1 activity=$2
	shift 2
	[[ ! -e $dir/.complete ]] || return 0
	! in_guest || die "$dir is missing and a guest cannot download: run this once on the host"
	mkdir -p "$cache"
	# errexit is off inside a condition, so the job's status comes from wait.
	(
		flock 9
		[[ ! -e $dir/.complete ]] || exit 0
		say "$activity (once; kept in $dir)"
		rm -rf "$dir"
		mkdir "$dir"
		cd "$dir" || exit
		"$@" >"$dir.log" 2>&1 9>&-
		touch .complete
	) 9>"$dir.lock" &
	wait $! || {
		tail -n 30 "$dir.log" >&2
		die "failed: $activity; the whole log is $dir.log"
	}
}

conda_command() { command -v micromamba mamba conda | sed -n 1p || true; }

# lacks_conda NAME: succeeds, saying why, if $cache/NAME is not there and cannot be fetched.
lacks_conda() {
	[[ ! -e $cache/$1/.complete && -z $(conda_command) ]] &&
		echo "it comes from conda-forge; to run it, put micromamba, mamba or conda on the PATH"
}

# conda_install PACKAGE...: makes ./env from conda-forge's packages.
conda_install() {
	local conda
	conda=$(conda_command)
	[[ -n $conda ]] || die "conda-forge's $* needs micromamba, mamba or conda on the PATH"
	"$conda" create -y -q -p "$PWD/env" --override-channels -c conda-forge "$@"
}

# Stock verbs searches the kernel's symbols for GPU support whenever libfabric
# starts, which costs an emulated guest 0.7 s in every process.
hide_kernel_symbols() { ! in_guest || mount --bind /dev/null /proc/kallsyms; }
