# shellcheck shell=bash disable=SC2154 # benches/run sets root, preload and profiles
# What each section of benches/run executes. Each prints lines of "CONTENDER METRIC VALUE".

bench=$root/target/bench/bench
providers=(rustverbs stock-1.17 stock-2.6)
contenders=("${providers[@]}" raw)
five_workloads=({single,window,inject,dgram,idle}/{domain,safe})

# as CONTENDER COMMAND...: CONTENDER is rustverbs, stock or raw, with a release unless it is 1.17.
as() {
	local release=1.17 settings=(FI_PROVIDER="verbs${layer:-}")
	[[ $1 != *-* ]] || release=${1#*-}
	[[ $1 != rustverbs* ]] ||
		settings=(FI_PROVIDER="rustverbs${layer:-}" FI_PROVIDER_PATH="$root/target/release")
	# No name server: nothing here resolves a service, and it would listen on every interface.
	"${launch:-command}" "$root/ci/libfabric" "$release" env -u FI_PROVIDER_PATH LD_PRELOAD="$preload" \
		FI_VERBS_DGRAM_USE_NAME_SERVER=0 "${settings[@]}" "${@:2}"
}

# bench_as CONTENDER MEASURE JOB...: runs the program, under ${tool[@]} if that is set.
bench_as() {
	local raw=()
	[[ $1 != raw ]] || raw=(--raw)
	as "$1" timeout 500 "${tool[@]}" "$bench" "${raw[@]}" "${@:2}" | sed "s/^/$1 /"
}

# count CONTENDER JOB...
count() {
	local dumps=$profiles/$1 dump job
	# valgrind has no userfaultfd, and says so at length.
	local tool=(env FI_MR_CACHE_MONITOR=disabled valgrind -q --tool=callgrind --instr-atstart=no --compress-strings=no
		--callgrind-out-file="$dumps/dump")
	mkdir -p "$dumps"
	bench_as "$1" instructions "${@:2}"
	for dump in "$dumps"/dump.*; do
		awk -f "$root/benches/callgrind.awk" "$dump" | sed "s/^/$1 /"
		job=$(awk '/Client Request:/ { print $5 }' "$dump")
		mv "$dump" "$dumps/${job//\//-}"
	done
	rm "$dumps/dump"
}

# interleave RUNS 'CONTENDER...' COMMAND [ARGUMENT...]: the contenders take turns.
interleave() {
	local run contender
	for ((run = 0; run < ${BENCH_RUNS:-$1}; run++)); do
		for contender in $2; do
			"$3" "$contender" "${@:4}"
		done
	done
}

section_instructions() { BENCH_RUNS=1 interleave 1 "${contenders[*]}" count "${five_workloads[@]}"; }

section_quick() { BENCH_RUNS=1 interleave 1 'rustverbs stock-1.17' count "${five_workloads[@]}"; }

section_time() { interleave 9 "${contenders[*]}" bench_as time {single,window}/{domain,safe}; }

section_threads() { interleave 21 "${contenders[*]}" bench_as threads window/safe; }

section_more() { interleave 15 "${contenders[*]}" bench_as time {window,more}/domain; }

section_device() { BENCH_RUNS=1 interleave 1 "${contenders[*]}" bench_as device {inject,more}/domain; }

section_sources() { count rustverbs {shared,fromconn,shared-from,dgram,dgram-from}/{domain,safe}/10; }

section_scale() {
	local job
	count rustverbs {fromconn,shared-from}/domain/{10,10000} dgram-from/domain/{10,100000}
	BENCH_RUNS=1 interleave 1 "${providers[*]}" count shared/domain/{10,10000} dgram/domain/{10,100000}
	# A process for each, so that none finds memory that another left free.
	for job in shared/domain/{1000,10000} dgram/domain/{10000,100000}; do
		interleave 3 "${providers[*]}" bench_as peers "$job"
	done
}

first_getinfo() {
	local before
	before=$(dmesg 2>/dev/null | wc -l) || before=
	bench_as "$1" getinfo single/safe
	# Reading the kernel log may take a privilege that the user lacks.
	[[ -z $before ]] || echo "$1 log-lines $(($(dmesg | wc -l) - before))"
}

section_getinfo() {
	local both='rustverbs stock-1.17 rustverbs-2.6 stock-2.6'
	# The first turn brings the libraries into the page cache.
	BENCH_RUNS=1 interleave 1 "$both" first_getinfo >/dev/null
	interleave 7 "$both" first_getinfo
}

# fabtest CONTENDER NAME COMMAND...: prints microseconds a transfer for each size.
fabtest() {
	local address=$fabtest_address port=$((fabtest_port++)) server
	launch='exec' as "$1" timeout 60 "${@:3}" -s "$address" -B "$port" >/dev/null &
	server=$!
	until [[ $(rdma resource show cm_id state LISTEN) == *":$port "* ]]; do
		kill -0 "$server" 2>/dev/null || die "the server of $2 on $1 did not start"
		sleep 0.2
	done
	as "$1" timeout 60 "${@:3}" -s "$address" -P "$port" "$address" |
		awk -v key="$1 us/$2" '/^[0-9]/ { print key "/" $1, $(NF - 1) }' || kill "$server"
	wait "$server" || die "$2 failed on $1"
}

fabtests_as() {
	local sizes options
	for sizes in '-S l:8,4096 -I 2000 -w 200' '-S l:65536,1048576 -I 16 -w 4'; do
		read -ra options <<<"$sizes -W 16"
		fabtest "$1" msg-latency fi_msg_pingpong "${options[@]}"
		fabtest "$1" msg-stream fi_msg_bw "${options[@]}"
		fabtest "$1" rma-stream fi_rma_bw -e msg -o write "${options[@]}"
		# Stock needs the smaller universe to fit rxm's CQ in Soft-RoCE; both get it.
		layer=';ofi_rxm' FI_UNIVERSE_SIZE=16 fabtest "$1" rxm-latency fi_rdm_tagged_pingpong "${options[@]}"
		layer=';ofi_rxm' FI_UNIVERSE_SIZE=16 fabtest "$1" rxm-stream fi_rdm_tagged_bw "${options[@]}"
	done
}

# fabtests 2.1 does not run on libfabric 1.17.
section_fabtests() {
	local fabtest_port=20000 fabtest_address
	fabtest_address=$(as stock-1.17 fi_info -t FI_EP_MSG -a FI_SOCKADDR_IN -v |
		sed -n 's|.*src_addr: fi_sockaddr_in://\(.*\):.*|\1|p' | sed -n 1p)
	interleave 5 'rustverbs-2.6 stock-2.6' fabtests_as
}
