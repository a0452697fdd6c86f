# Gathers lines of "CONTENDER METRIC VALUE" from each section's file, sorted for their medians.

FNR == 1 {
	file = FILENAME
	gsub(/.*\/|\.txt$/, "", file)
	measured[file]
}

{
	key = file SUBSEP $1 SUBSEP $2
	for (at = ++samples[key]; at > 1 && sample[key, at - 1] > $3 + 0; at--)
		sample[key, at] = sample[key, at - 1]
	sample[key, at] = $3 + 0
}

# The sample at a fraction of the way from least to greatest, in the current section.
function quantile(who, metric, fraction,    key, position, below) {
	key = section SUBSEP who SUBSEP metric
	if (!(key in samples)) {
		print "no " metric " of " who " in " section >"/dev/stderr"
		exit 1
	}
	position = 1 + fraction * (samples[key] - 1)
	below = int(position)
	return sample[key, below] + (position - below) * (sample[key, below + 1] - sample[key, below])
}

function has(who, metric) { return (section, who, metric) in samples }
function median(who, metric) { return quantile(who, metric, 0.5) }
function range(who, metric) { return quantile(who, metric, 1) - quantile(who, metric, 0) }
function min(a, b) { return a < b ? a : b }
function max(a, b) { return a > b ? a : b }

BEGIN {
	workloads = split("single window inject dgram idle", workload)
	tagged_workloads = split("single window inject unexpected large deep idle", tagged_workload)
	split("domain safe", threading)
}
