# The report's tables for RDM endpoints.

function own(who, job) { return median(who, "own/" job) }

function tagged(    w, t, job) {
	table("Instructions a tagged message", "below UCX; the figure in brackets has the driver counted in",
	      "Workload | rustverbs | UCX | `rustverbs;ofi_rxm` | `verbs;ofi_rxm` 1.17 | 2.6 | Of UCX | Result")
	for (t = 1; t <= 2; t++)
		for (w = 1; w <= tagged_workloads; w++) {
			job = "tagged-" tagged_workload[w] "/" threading[t]
			print "| " substr(job, 8), counts("rustverbs", job), counts("ucx", job), counts("rustverbs+rxm", job),
			      counts("stock+rxm-1.17", job), counts("stock+rxm-2.6", job),
			      percent(own("rustverbs", job), own("ucx", job)), verdict(own("rustverbs", job) < own("ucx", job)) " |"
		}
}

function quick_tagged(    w, job) {
	table("Instructions a tagged message, simulated NIC", "none; UCX does not run on it", "Workload | domain | safe")
	for (w = 1; w <= tagged_workloads; w++) {
		job = "tagged-" tagged_workload[w]
		print "| " tagged_workload[w], number(own("rustverbs", job "/domain")), number(own("rustverbs", job "/safe")) " |"
	}
}

function growth_row(name, job, few, many, growth,    small, large) {
	small = job "/domain/" few
	large = job "/domain/" many
	print "| " name, few " → " many, from_to("rustverbs", small, large),
	      verdict(median("rustverbs", large) <= growth * median("rustverbs", small)) " |"
}

function tagged_scale(    bytes) {
	table("An RDM endpoint with many peers or tags, simulated NIC",
	      "instructions a message within 10%; time and memory linear; at most 100 bytes for an address",
	      "Measure | Count | rustverbs | Result")
	growth_row("instructions at the one endpoint, connected peers", "own/tagged-peers", 10, 10000, 1.1)
	growth_row("instructions, posted receives", "own/tagged-deep", 1, 100000, 1.1)
	growth_row("instructions, unexpected messages", "own/tagged-backlog", 1, 100000, 1.1)
	growth_row("set-up ns, each peer", "setup-ns/tagged-peers", 1000, 10000, 2)
	growth_row("heap bytes, both ends of each connection", "heap/tagged-peers", 1000, 10000, 2)
	bytes = median("rustverbs", "address-resident/tagged-single/domain/100000")
	print "| resident bytes, each address that is only in the AV", 100000, number(bytes), verdict(bytes <= 100) " |"
}

function kib(who, metric) { return median(who, metric "/tagged-single/domain/16") / 1024 }

function memory_row(name, metric, limit) {
	print "| " name, number(kib("rustverbs", metric)), number(kib("ucx", metric)), number(kib("rustverbs+rxm", metric)),
	      number(kib("stock+rxm-1.17", metric)), number(kib("stock+rxm-2.6", metric)),
	      verdict(kib("rustverbs", metric) <= limit) " |"
}

function memory() {
	table("Resident KiB", "at most 8 MiB for an endpoint with one peer, and 64 KiB for each further one; the aim is 16",
	      "Measure | rustverbs | UCX | `rustverbs;ofi_rxm` | `verbs;ofi_rxm` 1.17 | 2.6 | Result")
	memory_row("an endpoint with one peer, and its libraries", "first-resident", 8192)
	memory_row("each further idle peer", "resident", 64)
}

function registration(    metric, size) {
	table("Nanoseconds for `fi_mr_reg` and `fi_close` of a fresh 256 KiB", "no slower than stock with its cache off",
	      "Beside | rustverbs | stock | Result")
	race_row("1.17", "rustverbs", "stock+uncached-1.17", "register-ns/single/domain")
	race_row("2.6", "rustverbs", "stock+uncached-2.6", "register-ns/single/domain")
	table("Nanoseconds a large message from one unregistered buffer", "none; this is what a registration cache would save",
	      "Bytes | rustverbs | `rustverbs;ofi_rxm` | `verbs;ofi_rxm` | the same, cache off")
	for (size = 262144; size <= 1048576; size *= 4) {
		metric = "ns/tagged-unregistered/domain/" size
		print "| " size, spread("rustverbs", metric), spread("rustverbs+rxm", metric), spread("stock+rxm-1.17", metric),
		      spread("stock+rxm+uncached-1.17", metric) " |"
	}
}

function thresholds(    i, size, change, job) {
	split("68 16384 131072", size)
	split("inline, or from a send buffer;one packet, or segments;segments, or registered and read", change, ";")
	job = "ns/tagged-unregistered/domain/"
	table("Nanoseconds a message at each threshold", "none; a threshold is too high if one more byte is clearly faster",
	      "Choice | Bytes | At that size | One byte more")
	for (i = 1; i in size; i++)
		print "| " change[i], size[i], spread("rustverbs", job size[i]), spread("rustverbs", job (size[i] + 1)) " |"
}

function copies_row(buffers, workload, size,    job, slower) {
	job = "-ns/tagged-" workload "/domain/" size
	slower = max(median("rustverbs", "sender" job), median("rustverbs", "receiver" job))
	print "| " buffers, size, spread("rustverbs", "sender" job), spread("rustverbs", "receiver" job), spread("rustverbs", "memcpy" job),
	      spread("rustverbs", "bare" job), number(8 * 1048576 / slower), verdict(slower <= 1.5 * median("rustverbs", "memcpy" job)) " |"
}

function copies(    size) {
	table("Nanoseconds for each MiB from an unregistered buffer, simulated NIC", "at most 1.5 copies a side",
	      "Buffers | Bytes | Sender | Receiver | `memcpy` | The sender's copy with no provider | Gbit/s that one core could fill, estimated | Result")
	for (size = 65536; size <= 1048576; size *= 4)
		copies_row("reused", "unregistered", size)
	for (size = 65536; size <= 1048576; size *= 4)
		copies_row("in no cache", "cold", size)
}

function mpi(    test, size, t, s, metric) {
	split("latency stream", test)
	split("8 4096 65536 1048576 4194304", size)
	table("Microseconds a message under Open MPI", "never behind stock by more than the run's noise",
	      "Test and bytes | rustverbs | `verbs;ofi_rxm` | Result")
	for (t = 1; t in test; t++)
		for (s = 1; s in size; s++)
			race_row(test[t] " " size[s], "openmpi+rustverbs", "openmpi+stock", "us/" test[t] "/" size[s])
	table("Microseconds a message under MPICH", "none; MPICH asks for delivery completion, which stock reports early",
	      "Test and bytes | rustverbs | `verbs;ofi_rxm`")
	for (t = 1; t in test; t++)
		for (s = 1; s in size; s++) {
			metric = "us/" test[t] "/" size[s]
			print "| " test[t] " " size[s], spread("mpich+rustverbs", metric), spread("mpich+stock", metric) " |"
		}
}
