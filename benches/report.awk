# Prints each section's figures as a Markdown table, with its target and whether that holds.

function table(title, target, columns,    rule) {
	printf "\n### %s\n\nTarget: %s.\n\n| %s |\n", title, target, columns
	rule = columns
	gsub(/[^|]+/, "---", rule)
	print "|" rule "|"
}

function verdict(holds) {
	held += holds
	missed += !holds
	return holds ? "holds" : "**missed**"
}

function number(value) { return sprintf(value >= 99.5 || value == int(value) ? "%.0f" : value >= 9.95 ? "%.1f" : "%.2f", value) }
function percent(part, whole) { return sprintf("%.0f%%", 100 * part / whole) }

# The median, then the least and the greatest.
function spread(who, metric) {
	return number(median(who, metric)) " (" number(quantile(who, metric, 0)) "–" number(quantile(who, metric, 1)) ")"
}

function counts(who, job) {
	return has(who, "own/" job) ? sprintf("%.0f (%.0f)", median(who, "own/" job), median(who, "total/" job)) : "–"
}

function instructions(    w, t, job, ours, stock) {
	table("Instructions a message" (section == "quick" ? ", simulated NIC" : ""),
	      "at most 40% of stock 1.17, and no more than it with the driver counted in (in brackets)",
	      "Workload | rustverbs | stock 1.17 | stock 2.6 | raw verbs | Of 1.17 | Result")
	for (t = 1; t <= 2; t++)
		for (w = 1; w <= workloads; w++) {
			job = workload[w] "/" threading[t]
			ours = median("rustverbs", "own/" job)
			stock = median("stock-1.17", "own/" job)
			print "| " job, counts("rustverbs", job), counts("stock-1.17", job), counts("stock-2.6", job),
			      counts("raw", job), percent(ours, stock),
			      verdict(ours <= 0.4 * stock && median("rustverbs", "total/" job) <= median("stock-1.17", "total/" job)) " |"
		}
}

function added_time(    w, t, metric, floor, ours, stock) {
	table("Nanoseconds a message, simulated NIC", "add to raw verbs at most half of what the better stock release adds",
	      "Workload | rustverbs | stock 1.17 | stock 2.6 | raw verbs | Added, ours and stock's | Result")
	for (t = 1; t <= 2; t++)
		for (w = 1; w <= 2; w++) {
			metric = "ns/" workload[w] "/" threading[t]
			floor = median("raw", metric)
			ours = median("rustverbs", metric) - floor
			stock = min(median("stock-1.17", metric), median("stock-2.6", metric)) - floor
			print "| " substr(metric, 4), spread("rustverbs", metric), spread("stock-1.17", metric),
			      spread("stock-2.6", metric), spread("raw", metric),
			      sprintf("%.0f, %.0f", ours, stock), verdict(ours <= stock / 2) " |"
		}
}

function device_row(name, metric, limit) {
	print "| " name, number(median("rustverbs", metric)), number(median("stock-1.17", metric)),
	      number(median("stock-2.6", metric)), number(median("raw", metric)),
	      verdict(median("rustverbs", metric) <= limit) " |"
}

function device_work() {
	table("Device work for 32 messages, simulated NIC", "at most one completion in 16 injects, and one doorbell a window",
	      "Count | rustverbs | stock 1.17 | stock 2.6 | raw verbs | Result")
	device_row("send completions, `fi_inject`", "completions/inject/domain", 2)
	device_row("doorbells, `FI_MORE`", "doorbells/more/domain", 1)
}

function chaining(    who, i, plain, chained) {
	table("Nanoseconds a message with `FI_MORE`", "none; the gain is reported", "Contender | `fi_send` | `FI_MORE` | Gain")
	split("rustverbs stock-1.17 stock-2.6 raw", who)
	plain = "ns/window/domain"
	chained = "ns/more/domain"
	for (i = 1; i <= 4; i++)
		print "| " who[i], spread(who[i], plain), spread(who[i], chained),
		      sprintf("%.2f times", median(who[i], plain) / median(who[i], chained)) " |"
}

function threads(    metric, ours) {
	table("Two threads' rate over one's, `FI_THREAD_SAFE`, simulated NIC", "at least 1.8, or within 10% of raw verbs",
	      "rustverbs | stock 1.17 | stock 2.6 | raw verbs | Result")
	metric = "speedup/window/safe"
	ours = median("rustverbs", metric)
	print "| " spread("rustverbs", metric), spread("stock-1.17", metric), spread("stock-2.6", metric), spread("raw", metric),
	      (median("raw", metric) < 1.5 ? "no verdict: two processors were not free" : verdict(ours >= 1.8 || ours >= 0.9 * median("raw", metric))) " |"
}

function extra(named, plain, level) {
	return median("rustverbs", "own/" named "/" level "/10") - median("rustverbs", "own/" plain "/" level "/10")
}

function source_row(name, named, plain, limit,    domain, safe) {
	domain = extra(named, plain, "domain")
	safe = extra(named, plain, "safe")
	print "| " name, sprintf("%.1f", domain), sprintf("%.1f", safe), limit, verdict(max(domain, safe) <= limit) " |"
}

function sources() {
	table("Instructions an entry above `fi_cq_read`, simulated NIC", "at most the limit", "Call | domain | safe | Limit | Result")
	source_row("`readfromconn`", "fromconn", "shared", 15)
	source_row("`fi_cq_readfrom`, DGRAM", "dgram-from", "dgram", 60)
	source_row("`fi_cq_readfrom`, MSG", "shared-from", "shared", 60)
}

function from_to(who, small, large) {
	return has(who, small) ? number(median(who, small)) " → " number(median(who, large)) : "–"
}

# Holds if the large case costs at most growth times the small one and, if asked, no more than stock.
function scale_row(name, job, few, many, growth, against_stock,    small, large, ours) {
	small = job "/domain/" few
	large = job "/domain/" many
	ours = median("rustverbs", large)
	print "| " name, few " → " many, from_to("rustverbs", small, large), from_to("stock-1.17", small, large),
	      from_to("stock-2.6", small, large),
	      verdict(ours <= growth * median("rustverbs", small) &&
		      (!against_stock || ours <= min(median("stock-1.17", large), median("stock-2.6", large)))) " |"
}

function cost_rows(peer, job, few, many) {
	scale_row("set-up ns, each " peer, "setup-ns/" job, few, many, 2, job ~ /^dgram/)
	scale_row("heap bytes, each " peer, "heap/" job, few, many, 2, 1)
	scale_row("resident bytes, each " peer, "resident/" job, few, many, 2, 1)
}

function scale() {
	table("Many peers, simulated NIC",
	      "instructions a message within 10%; time and memory linear (each peer costs at most twice as much among ten times as many); no more memory than stock, nor time for an AV entry",
	      "Measure | Peers | rustverbs | stock 1.17 | stock 2.6 | Result")
	scale_row("instructions, connections", "own/shared", 10, 10000, 1.1, 0)
	scale_row("the same, `readfromconn`", "own/fromconn", 10, 10000, 1.1, 0)
	scale_row("the same, `fi_cq_readfrom`", "own/shared-from", 10, 10000, 1.1, 0)
	scale_row("instructions, AV entries", "own/dgram", 10, 100000, 1.1, 0)
	scale_row("the same, `fi_cq_readfrom`", "own/dgram-from", 10, 100000, 1.1, 0)
	cost_rows("connection", "shared", 1000, 10000)
	cost_rows("AV entry on a host of its own", "dgram", 10000, 100000)
	cost_rows("AV entry, 32 to a host", "dgram-ranks", 10000, 100000)
}

# The run's noise is the wider of the two contenders' ranges.
function race_row(name, ours, stock, metric) {
	print "| " name, spread(ours, metric), spread(stock, metric),
	      verdict(median(ours, metric) - median(stock, metric) <= max(range(ours, metric), range(stock, metric))) " |"
}

function fabtests(    test, size, t, s) {
	table("Microseconds a transfer in fabtests, libfabric 2.6", "never behind stock by more than the run's noise",
	      "Test and bytes | rustverbs | stock | Result")
	split("msg-latency msg-stream rma-stream tagged-latency tagged-stream", test)
	split("8 4k 64k 1m 4m", size)
	for (t = 1; t in test; t++)
		for (s = 1; s in size; s++)
			race_row(test[t] " " size[s], "rustverbs-2.6", test[t] ~ /^tagged/ ? "stock+rxm-2.6" : "stock-2.6", "us/" test[t] "/" size[s])
}

function getinfo(    metric, lines, stock) {
	table("The first `fi_getinfo`", "no slower than stock's, and nothing in the kernel log", "Measure | rustverbs | stock | Result")
	metric = "getinfo-ms/single/safe"
	race_row("milliseconds, libfabric 1.17", "rustverbs", "stock-1.17", metric)
	race_row("milliseconds, libfabric 2.6", "rustverbs-2.6", "stock-2.6", metric)
	# libfabric 1.17 starts stock's probing whichever provider is asked for.
	if (has("rustverbs-2.6", "log-lines")) {
		lines = quantile("rustverbs-2.6", "log-lines", 1)
		stock = quantile("stock-2.6", "log-lines", 1)
		print "| " "kernel log lines, libfabric 2.6", lines, stock, verdict(!lines) " |"
	}
}

END {
	OFS = " | "
	sections = split(order, name)
	for (n = 1; n <= sections; n++) {
		if (!((section = name[n]) in measured)) print "\nNot measured: " section "."
		else if (section == "instructions" || section == "quick") instructions()
		else if (section == "time") added_time()
		else if (section == "device") device_work()
		else if (section == "more") chaining()
		else if (section == "threads") threads()
		else if (section == "sources") sources()
		else if (section == "scale") scale()
		else if (section == "fabtests") fabtests()
		else if (section == "tagged") tagged()
		else if (section == "quick-tagged") quick_tagged()
		else if (section == "tagged-scale") tagged_scale()
		else if (section == "memory") memory()
		else if (section == "registration") registration()
		else if (section == "thresholds") thresholds()
		else if (section == "copies") copies()
		else if (section == "mpi") mpi()
		else getinfo()
	}
	printf "\n%d targets hold, %d missed\n", held, missed
}
