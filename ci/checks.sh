# shellcheck shell=bash
# Reporting for the test scripts. Every check is a line, "ok NAME", "FAIL NAME"
# or "skip NAME: REASON"; the outermost script counts those lines and closes on the total.

passed=0 failed=0 skipped=0 failures=() omissions=()

# check NAME COMMAND...: one check, whose output is shown only if it fails.
check() {
	local name=$1 log
	shift
	log=$(mktemp)
	# As a job, because errexit is off inside a condition.
	"$@" >"$log" 2>&1 &
	if wait $!; then
		echo "ok $name"
	else
		echo "FAIL $name"
		tail -n 60 "$log" | sed 's/^/    /'
	fi
	rm "$log"
}

# leave_out NAME REASON: checks that need a tool which this machine lacks. Continuous
# integration must run them all, so there it is a failure.
leave_out() {
	local ci=${CI:-}
	if [[ ${ci,,} == true || $ci == 1 ]]; then echo "FAIL $1: left out under CI=$ci: $2"; else echo "skip $1: left out: $2"; fi
}

outermost() { [[ -z ${RUSTVERBS_IN_STAGE:-} ]]; }
heading() { ! outermost || echo "== $*"; }

# stage TITLE COMMAND...: runs a command that prints checks, and counts them.
# One that fails without naming a check, or names none, counts as a failure.
stage() {
	local title=$1 start=$SECONDS log status=0 good bad skips
	local side='^((server|client): )?'
	shift
	log=$(mktemp)
	heading "$title"
	(RUSTVERBS_IN_STAGE=1 "$@" 2>&1 | sed -uE "/${side}[0-9]+ passed, [0-9]+ failed/d" | tee "$log") &
	wait $! || status=$?
	good=$(grep -cE "${side}ok |^test .* \.\.\. ok$" "$log") || true
	skips=$(grep -cE "${side}skip " "$log") || true
	mapfile -t -O "${#omissions[@]}" omissions < <(sed -nE "s/${side}skip (.*): left out:/\3:/p" "$log")
	mapfile -t bad < <(grep -E "${side}FAIL |^test .* \.\.\. (FAILED|ignored)" "$log")
	if ((${#bad[@]} == 0 && (status != 0 || good + skips == 0))); then
		bad=("FAIL $title: status $status after $good checks")
		echo "${bad[0]}"
	fi
	passed=$((passed + good)) failed=$((failed + ${#bad[@]})) skipped=$((skipped + skips))
	failures+=("${bad[@]/#/$title: }")
	heading "$title: $good ok, ${#bad[@]} not, $skips skipped, $((SECONDS - start)) s"
	rm "$log"
}

close_on_total() {
	if outermost && ((${#omissions[@]})); then printf '%s\n' "== Left out" "${omissions[@]}"; fi
	if outermost && ((failed)); then printf '%s\n' "== Failures" "${failures[@]}"; fi
	echo "$passed passed, $failed failed$( ((skipped == 0)) || echo ", $skipped skipped")"
	((failed == 0))
}
