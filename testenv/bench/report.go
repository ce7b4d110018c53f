package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
)

// referencePeer is compared with each build even where another peer is better.
const referencePeer = "nginx"

// A column has one cell for each workload, computed from the rounds of every proxy.
type column struct {
	title      string
	formatCell func(roundsByProxy) string
}

// A table has a row for each measured workload that includesRow accepts.
type table struct {
	caption     string
	includesRow func(workload) bool
	columns     []column
}

// writeReport writes the Markdown tables of docs/benchmarks.md, and the conditions of the run.
func (b *bench) writeReport(out io.Writer, measurements results) error {
	var sections []string
	for _, t := range b.getTables() {
		if text := b.formatTable(measurements, t); text != "" {
			sections = append(sections, t.caption+"\n", text)
		}
	}
	_, err := io.WriteString(out, strings.Join(append(sections, b.formatConditions()), "\n"))
	return err
}

func (b *bench) getTables() []table {
	includeAll := func(workload) bool { return true }
	hasRate := func(w workload) bool { return w.Rate > 0 }
	hasNoRate := func(w workload) bool { return w.Rate == 0 }
	processes := b.getProxies(roleBuild, roleRelay, rolePeer)
	tables := []table{
		{"CPU time in microseconds:", includeAll, getMedianColumns(processes, getCPUMetric)},
		{"Work per CPU second, as a ratio:", includeAll, b.getEfficiencyColumns()},
		{"Requests or messages a second:", hasNoRate, append(getMedianColumns(b.selectedProxies, getRateMetric), b.getRateRatioColumns()...)},
		{"Latency in milliseconds at the 99th percentile:", hasRate, append(getMedianColumns(b.selectedProxies, getP99Metric), b.getP99DifferenceColumns()...)},
	}
	if len(b.ProxyCPU) > 1 {
		tables = append(tables, table{"Cores in use, and busy threads:", includeAll, getUtilizationColumns(processes)})
	}
	return tables
}

// formatTable omits the columns that have no value. It returns an empty string if none remains.
func (b *bench) formatTable(measurements results, t table) string {
	included := slices.DeleteFunc(b.getWorkloads(), func(w workload) bool { return measurements[w.name] == nil || !t.includesRow(w) })
	header, rows := []string{"Workload"}, make([][]string, len(included))
	for i, w := range included {
		rows[i] = []string{w.title}
	}
	for _, c := range t.columns {
		if slices.ContainsFunc(included, func(w workload) bool { return c.formatCell(measurements[w.name]) != noValue }) {
			header = append(header, c.title)
			for i, w := range included {
				rows[i] = append(rows[i], c.formatCell(measurements[w.name]))
			}
		}
	}
	if len(header) == 1 {
		return ""
	}
	return formatMarkdownTable(header, rows)
}

func getMedianColumns(programs []program, getMetric metric) (columns []column) {
	for _, p := range programs {
		columns = append(columns, column{p.title, func(rounds roundsByProxy) string {
			if len(rounds[p.name]) == 0 {
				return noValue
			}
			return formatNumber(getMedianMetric(getMetric, rounds[p.name]))
		}})
	}
	return columns
}

func getUtilizationColumns(programs []program) (columns []column) {
	for _, p := range programs {
		columns = append(columns, column{p.title, func(rounds roundsByProxy) string {
			if own := rounds[p.name]; len(own) > 0 {
				return fmt.Sprintf("%.2f (%.0f)", getMedianMetric(getUtilizationMetric, own), getMedianMetric(getBusyThreadMetric, own))
			}
			return noValue
		}})
	}
	return columns
}

// getEfficiencyColumns compares each build with the best peer, and then the first binary with
// referencePeer and with each baseline.
func (b *bench) getEfficiencyColumns() []column {
	columns := []column{{"Best peer", func(rounds roundsByProxy) string {
		return cmp.Or(b.findBestPeer(rounds).title, noValue)
	}}}
	subjects, baselines := b.splitBuilds()
	for _, p := range subjects {
		columns = append(columns, column{p.title + " to best peer", func(rounds roundsByProxy) string {
			return formatQuartiles(computeRatios(getEfficiencyMetric, rounds[p.name], rounds[b.findBestPeer(rounds).name]))
		}})
	}
	for _, other := range slices.Concat(filterByName(b.selectedProxies, []string{referencePeer}), baselines) {
		for _, p := range subjects {
			columns = append(columns, newRatioColumn(getEfficiencyMetric, p, other))
		}
	}
	return columns
}

func newRatioColumn(getMetric metric, p, other program) column {
	return column{p.title + " to " + other.title, func(rounds roundsByProxy) string {
		return formatMedian("%.2f", computeRatios(getMetric, rounds[p.name], rounds[other.name]))
	}}
}

func (b *bench) getRateRatioColumns() (columns []column) {
	subjects, _ := b.splitBuilds()
	for _, reference := range filterByName(b.selectedProxies, []string{referencePeer}) {
		for _, p := range subjects {
			columns = append(columns, newRatioColumn(getRateMetric, p, reference))
		}
	}
	return columns
}

func (b *bench) getP99DifferenceColumns() (columns []column) {
	subjects, _ := b.splitBuilds()
	for _, p := range subjects {
		columns = append(columns, column{p.title + " minus " + referencePeer, func(rounds roundsByProxy) string {
			return formatMedian("%+.2f", computeDifferences(getP99Metric, rounds[p.name], rounds[referencePeer]))
		}})
	}
	return columns
}

// splitBuilds separates the builds that are compared with the peers from those that are only their baselines.
func (b *bench) splitBuilds() (subjects, baselines []program) {
	for _, p := range b.getProxies(roleBuild) {
		if p.isBaseline {
			baselines = append(baselines, p)
		} else {
			subjects = append(subjects, p)
		}
	}
	return subjects, baselines
}

// findBestPeer returns the peer that uses the least CPU time over all rounds, or the zero program if no
// peer was measured.
// Selecting the best peer of each round would bias the ratio in favor of the peers.
func (b *bench) findBestPeer(rounds roundsByProxy) program {
	measured := slices.DeleteFunc(b.getProxies(rolePeer), func(p program) bool { return len(rounds[p.name]) == 0 })
	if len(measured) == 0 {
		return program{}
	}
	return slices.MinFunc(measured, func(p, q program) int {
		return cmp.Compare(computeMedian(computeRatios(getCPUMetric, rounds[p.name], rounds[q.name])), 1)
	})
}

func (b *bench) formatConditions() string {
	var versions []string
	for _, p := range b.getProxies(roleBuild, rolePeer) {
		versions = append(versions, p.title+" "+p.getVersion())
	}
	return fmt.Sprintf("Medians of %d rounds of %v on %s, with the proxy on CPU %v and the load on CPU %v.\n%s.\n",
		b.Rounds, b.Duration, getProcessorName(), b.ProxyCPU, b.LoadCPU, strings.Join(versions, ", "))
}
